"""Write the statement of each kind of mined task: what the agent is asked to do."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from miners import code, inline, messages
from miners.layout import Role
from miners.manifests import text_at
from miners.tree import Tree
from skillbench.diffs import opcodes
from skillbench.outline import definitions, split_lines
from skillbench.tasks.trees import Trees
from skillbench.text import clip, fenced, one_line, printable

# In characters. Reading the prompt is most of a trial's cost, so each part is kept short.
MAX_MESSAGE = 1500
MAX_TEST_CODE = 1800
MAX_OUTPUT = 1200
MAX_COMPARED = 2_000_000
MAX_IDS = 6
MAX_SYMBOLS = 40
MAX_EXAMPLES = 3  # of test functions, and of their output

_ANSWER = (
    "End with a line that starts with `FAULT:`. After it, name the one faulty place as "
    "`path:line`, counting lines in the new file, or as `path:function`. If the change is "
    "harmless, put `none` there."
)


def without_the_fix(message: str, trees: Trees) -> str:
    """`message`, with any code that it quotes from the true fix cut out."""
    added, old_code = [], []
    for path in trees.fix:
        old, new = text_at(trees.before, path), text_at(trees.after, path)
        if trees.layout.role(path) is Role.SOURCE and len(old) + len(new) < MAX_COMPARED:
            added += code.added_lines(path, old, new)
            old_code += code.lines(path, old)
    return messages.without_quotations(message, added, "\n".join(old_code))


def with_tests(message: str, failures: Mapping[str, str], trees: Trees) -> str:
    """For a `fix` task: the commit's message, then the failing tests and their output."""
    parts = [_message(message) or "Make the failing tests pass."]
    parts.append("These tests fail, and should pass:\n" + _bullets(list(failures), MAX_IDS))
    if shown := _examples((source_of(test, trees.before) for test in failures), MAX_TEST_CODE):
        parts.append(fenced(shown, "python"))
    elif shown := _examples(new_test_code(trees), MAX_TEST_CODE):
        parts.append("The tests' new lines:\n" + fenced(shown))
    if output := describe_failures(failures):
        parts.append("Their output:\n" + fenced(output))
    return "\n\n".join(parts) + "\n"


def with_symbols(message: str, symbols: list[str]) -> str:
    """For a `fix` task whose tests are hidden: the message, then the new names that they use."""
    parts = [_message(message)]
    if symbols:
        parts.append("The change must provide these names:\n" + _bullets(symbols, MAX_SYMBOLS))
    return "\n\n".join(parts) + "\n"


def asking_for_a_test(message: str, symbols: list[str]) -> str:
    parts = ["Write a test for a change that has not been made yet:", _message(message)]
    if symbols:
        parts.append("The change will provide these names:\n" + _bullets(symbols, MAX_SYMBOLS))
    parts.append(
        "Your test must fail on the code as it is now, and pass once the change is made. "
        "Do not make the change itself: only test files, and files in the tests' folder, count."
    )
    return "\n\n".join(parts) + "\n"


def asking_for_a_review(diff: str) -> str:
    request = "Review this change. It is meant to keep the code's behaviour, and may or may not."
    return f"{request}\n\n{fenced(printable(diff), 'diff')}\n\n{_ANSWER}\n"


def asking_for_a_structure(message: str, present: list[str], absent: list[str]) -> str:
    parts = [_message(message) or "Refactor the code."]
    parts.append(
        "Keep the behaviour, and let these do the work:\n" + _bullets(present, MAX_SYMBOLS)
    )
    if absent:
        parts.append("These must be gone:\n" + _bullets(absent, MAX_SYMBOLS))
    return "\n\n".join(parts) + "\n"


def describe_failures(failures: Mapping[str, str]) -> str:
    """The output of a few tests. Of a parametrized test, only the first case is shown."""
    firsts: dict[str, str] = {}
    for test_id, text in failures.items():
        firsts.setdefault(test_id.partition("[")[0], text)
    return _examples(firsts.values(), MAX_OUTPUT)


def _message(message: str) -> str:
    return clip(printable(message), MAX_MESSAGE)


def _bullets(items: list[str], limit: int) -> str:
    lines = [f"- {one_line(item, 300)}" for item in items[:limit]]
    if len(items) > limit:
        lines.append(f"- and {len(items) - limit} more")
    return "\n".join(lines)


def _examples(texts: Iterable[str], limit: int) -> str:
    """The first text, clipped if need be, and those after it that fit whole."""
    chosen: list[str] = []
    for text in filter(None, texts):
        if len(chosen) == MAX_EXAMPLES:
            break
        if text not in chosen and (not chosen or sum(map(len, [*chosen, text])) <= limit):
            chosen.append(text)
    return "\n\n".join(clip(text, limit) for text in chosen)


def new_test_code(trees: Trees) -> Iterator[str]:
    """What the commit added to each test file, for tests that have no Python function to show."""
    for path, blob in trees.after.items():
        is_test = trees.layout.role(path) is Role.TEST
        if blob == trees.parent.get(path) or not (is_test or inline.has_inline_tests(path)):
            continue
        old, new = (
            side.read() if side and is_test else inline.split(path, side)[1]
            for side in (trees.parent.get(path), blob)
        )
        if b"\0" not in new and len(old) + len(new) < MAX_COMPARED:
            yield _added_lines(old.decode(errors="replace"), new.decode(errors="replace"))


def _added_lines(old: str, new: str) -> str:
    lines = new.splitlines()
    steps = opcodes(old.splitlines(), lines)
    added = (line for tag, _, _, a, b in steps if tag != "equal" for line in lines[a:b])
    return printable("\n".join(added).strip("\n"))


def source_of(test_id: str, tree: Tree) -> str:
    """A test's function, or nothing if it is generated or inherited."""
    path, _, name = test_id.partition("::")
    functions = _functions(tree[path].text()) if path in tree and path.endswith(".py") else {}
    return functions.get(name.partition("[")[0].replace("::", "."), "")


@lru_cache(maxsize=8)
def _functions(text: str) -> dict[str, str]:
    lines = split_lines(text)
    return {
        found.name: printable(textwrap.dedent("\n".join(lines[n] for n in found.lines)))
        for found in definitions(text)
    }
