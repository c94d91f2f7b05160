"""Write what an agent is told about a mined task."""

import textwrap
from collections.abc import Iterable, Mapping
from functools import lru_cache

from miners.tree import Tree
from skillbench.outline import definitions, split_lines
from skillbench.text import clip, fenced, one_line, printable

# In characters. Reading the prompt is most of a trial's cost, so each part is kept short.
MAX_MESSAGE = 1500
MAX_TEST_CODE = 1800
MAX_OUTPUT = 1200
MAX_IDS = 6
MAX_SYMBOLS = 40
MAX_EXAMPLES = 3  # of test functions, and of their output


def with_tests(message: str, failures: Mapping[str, str], tree: Tree) -> str:
    """The message, then the failing tests and their output."""
    parts = [_message(message) or "Make the failing tests pass."]
    parts.append("These tests fail, and should pass:\n" + _bullets(list(failures), MAX_IDS))
    if code := _examples((source_of(test_id, tree) for test_id in failures), MAX_TEST_CODE):
        parts.append(fenced(code, "python"))
    if output := describe_failures(failures):
        parts.append("Their output:\n" + fenced(output))
    return "\n\n".join(parts) + "\n"


def with_symbols(message: str, symbols: list[str]) -> str:
    """The message, then the new names that the hidden tests rely on."""
    parts = [_message(message)]
    if symbols:
        parts.append("The change must provide these names:\n" + _bullets(symbols, MAX_SYMBOLS))
    return "\n\n".join(parts) + "\n"


def describe_failures(failures: Mapping[str, str]) -> str:
    """A few tests' output. One parameter of a test stands for the rest."""
    firsts: dict[str, str] = {}
    for test_id, text in failures.items():
        firsts.setdefault(test_id.partition("[")[0], text)
    return _examples(firsts.values(), MAX_OUTPUT)


def _message(message: str) -> str:
    return clip(printable(message), MAX_MESSAGE)


def _bullets(items: list[str], limit: int) -> str:
    lines = [f"- {one_line(item, 300)}" for item in items[:limit]]
    return "\n".join(lines + ([f"- and {len(items) - limit} more"] if items[limit:] else []))


def _examples(texts: Iterable[str], limit: int) -> str:
    """The first text, clipped if need be, and those after it that fit whole."""
    chosen: list[str] = []
    for text in filter(None, texts):
        if len(chosen) == MAX_EXAMPLES:
            break
        if text not in chosen and (not chosen or sum(map(len, [*chosen, text])) <= limit):
            chosen.append(text)
    return "\n\n".join(clip(text, limit) for text in chosen)


def source_of(test_id: str, tree: Tree) -> str:
    """A test's function, or nothing if it is generated or inherited."""
    path, _, name = test_id.partition("::")
    functions = _functions(tree[path].text()) if path in tree else {}
    return functions.get(name.partition("[")[0].replace("::", "."), "")


@lru_cache(maxsize=8)
def _functions(text: str) -> dict[str, str]:
    lines = split_lines(text)
    return {
        found.name: printable(textwrap.dedent("\n".join(lines[n] for n in found.lines)))
        for found in definitions(text)
    }
