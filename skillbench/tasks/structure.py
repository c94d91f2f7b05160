"""The definitions that a refactoring adds, moves or renames."""

import ast
from collections.abc import Iterable, Sequence

from miners.tree import Blob, Tree
from skillbench.outline import Definition, Function, definitions, parse
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

_TRIPWIRE = "__import__('os')._exit(70)"  # nothing can catch it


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
    """Whether the tests call the function `name`: they never finish if it ends the process."""
    path, _, qualified = name.partition("::")
    module = ast.parse(tree[path].text(), "<skillbench>")  # a copy of our own, to change
    lines = {d.node.lineno for d in definitions(tree[path].text()) if d.name == qualified}
    for node in ast.walk(module):
        if isinstance(node, Function) and node.lineno in lines:
            node.body.insert(bool(ast.get_docstring(node)), ast.parse(_TRIPWIRE).body[0])
    wired = {**tree, path: Blob.of(ast.unparse(module).encode(), tree[path].mode)}
    report = testbed.test(wired, Selection.of(tests))
    return not report.finished and not report.limit
