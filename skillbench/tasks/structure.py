"""For `refactor` tasks: find the definitions in some files, and see whether tests reach them."""

import ast
from collections.abc import Iterable, Sequence

from miners.tree import Blob, Tree
from skillbench.outline import Definition, Function, definitions, lines_of, parse, split_lines
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

_TRIPPED = 70  # an exit code
# Ends the process if it is reached during a test. An exception could be caught, and this can't.
_TRIPWIRE = (
    f"'PYTEST_CURRENT_TEST' in __import__('os').environ and __import__('os')._exit({_TRIPPED})"
)


def outline_of(tree: Tree, paths: Iterable[str]) -> dict[str, Definition]:
    """Each definition in these files, by `path::qualified.name`."""
    return {
        f"{path}::{found.name}": found
        for path in paths
        if path.endswith(".py") and path in tree
        for found in definitions(tree[path].text())
    }


def unparsed(tree: Tree, paths: Iterable[str]) -> list[str]:
    """The Python files among `paths` that have a syntax error."""
    return [p for p in paths if p.endswith(".py") and p in tree and not parse(tree[p].text())]


def is_exercised(name: str, tree: Tree, tests: Sequence[str], testbed: Testbed) -> bool:
    """Whether `tests` call the function `name`. They run with a tripwire at its start."""
    path, _, qualified = name.partition("::")
    text = tree[path].text()
    lines = split_lines(text)
    for found in reversed(definitions(text)):
        if found.name == qualified and isinstance(node := found.node, Function):
            has_docstring_and_more = ast.get_docstring(node) and len(node.body) > 1
            first = node.body[1 if has_docstring_and_more else 0]
            line = lines[first.lineno - 1].encode()  # `col_offset` counts bytes
            lead, rest = line[: first.col_offset].decode(), line[first.col_offset :].decode()
            if lead.strip():  # as in `def f(): return 1`
                lines[first.lineno - 1] = f"{lead}{_TRIPWIRE}; {rest}"
            else:
                lines.insert(lines_of(first).start, lead + _TRIPWIRE)
    wired = {**tree, path: Blob.of("\n".join(lines).encode() + b"\n", tree[path].mode)}
    return testbed.test(wired, Selection.of(tests)).exit_code == _TRIPPED
