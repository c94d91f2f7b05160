"""The definitions that a refactoring adds, moves or renames."""

import ast
from collections.abc import Iterable, Sequence

from miners.tree import Blob, Tree
from skillbench.outline import Definition, Function, definitions, lines_of, parse, split_lines
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

_TRIPPED = 70  # an exit code, since nothing can catch that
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
    return [p for p in paths if p.endswith(".py") and p in tree and not parse(tree[p].text())]


def is_exercised(name: str, tree: Tree, tests: Sequence[str], testbed: Testbed) -> bool:
    """Whether the function `name` is called during a test. It is made to end the process."""
    path, _, qualified = name.partition("::")
    text = tree[path].text()
    lines = split_lines(text)
    for found in reversed(definitions(text)):
        if found.name == qualified and isinstance(node := found.node, Function):
            first = node.body[bool(ast.get_docstring(node) and node.body[1:])]
            line = lines[first.lineno - 1].encode()
            lead, rest = line[: first.col_offset].decode(), line[first.col_offset :].decode()
            if lead.strip():
                lines[first.lineno - 1] = f"{lead}{_TRIPWIRE}; {rest}"
            else:
                lines.insert(lines_of(first).start, lead + _TRIPWIRE)
    wired = {**tree, path: Blob.of("\n".join(lines).encode() + b"\n", tree[path].mode)}
    return testbed.test(wired, Selection.of(tests)).exit_code == _TRIPPED
