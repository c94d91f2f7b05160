"""How the `edit` agent does a `test` task: it asks for one new test file."""

import posixpath
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from miners import inline
from miners.languages import language_of
from miners.layout import Role
from miners.tree import Blob, Changes
from skillbench.agents.edit.draft import Draft
from skillbench.agents.edit.replies import UNREADABLE, CodeBlock, Edit, EditError
from skillbench.outline import Import, body_of, bound_names, undefined_names
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import fenced

EXAMPLE_LINES = 25


def request_for_a_test(task: MinedTask, trees: Trees) -> str:
    neighbour = _neighbour(task, trees)
    if _is_inline(neighbour, trees):
        return f"Write one `#[cfg(test)] mod new_tests` to add to {neighbour}, in one code block."
    example = ""
    if neighbour in trees.visible:
        start = "\n".join(trees.visible[neighbour].text().splitlines()[:EXAMPLE_LINES])
        example = f"An existing test file, {neighbour}, starts like this:\n{fenced(start)}\n\n"
    path = _new_path(neighbour)
    return f"{example}Write the new test file {path}, with its imports, in one code block."


def as_test_file(edits: Sequence[Edit], task: MinedTask, trees: Trees) -> Changes:
    """Save the reply's code block that is most like a test. The others may quote the source."""
    blocks = [edit.text for edit in edits if isinstance(edit, CodeBlock)]
    if patches := [edit for edit in edits if not isinstance(edit, CodeBlock)]:
        draft = Draft(trees.visible, {}, [_new_path(_neighbour(task, trees))])
        with suppress(EditError) if blocks else nullcontext():
            draft.patch(patches)
            # Beside a block, a patch that adds no file is an unwanted fix for the source.
            if not blocks or draft.changes.keys() - trees.visible.keys():
                return draft.changes
    if not blocks:
        raise EditError(UNREADABLE, "The reply holds no code block.")
    code = max(reversed(blocks), key=lambda text: sum(map(text.lower().count, ("test", "assert"))))
    imports = (text for text in blocks if all(isinstance(n, Import) for n in body_of(text)))
    code = "".join(text for text in imports if _binds(text) & undefined_names(code)) + code
    neighbour = _neighbour(task, trees)
    if _is_inline(neighbour, trees):
        old = trees.visible[neighbour].read() if neighbour in trees.visible else b""
        return {neighbour: Blob.of(old + b"\n" + code.encode())}
    return {_new_path(neighbour): Blob.of(code.encode())}


def _binds(text: str) -> set[str]:
    return {name for node in body_of(text) for name in bound_names(node)}


def _neighbour(task: MinedTask, trees: Trees) -> str:
    """The test file to put the new one beside, so that it has the same fixtures."""
    options = [*task.origin.tests, *(test.partition("::")[0] for test in task.tests.fail_to_pass)]
    return min(
        [*options, *trees.layout.test_modules],
        key=lambda path: (
            language_of(path) != task.environment.language,
            not (trees.layout.is_test_module(path) or inline.has_inline_tests(path)),
        ),
    )


def _is_inline(path: str, trees: Trees) -> bool:
    """Whether this is a source file that holds its own tests, as Rust's do."""
    return inline.has_inline_tests(path) and trees.layout.role(path) is not Role.TEST


def _new_path(neighbour: str) -> str:
    """A path that the test runner will find, because it has the same form as `neighbour`."""
    folder, name = posixpath.split(neighbour)
    stem, suffix = posixpath.splitext(name)
    if suffix != ".py":
        name = f"new.{name}" if stem == "test" else f"new_{name}"
    elif stem in ("test", "tests"):
        name = "test_new.py"
    else:
        name = f"new_{name}" if stem.endswith("_test") else f"{stem}_new.py"
    return posixpath.join(folder, name)
