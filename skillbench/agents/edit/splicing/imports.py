"""Merge a reply's imports into a Python module's."""

import ast
import sys
from collections.abc import Collection

from skillbench.agents.document import Document, indent_of
from skillbench.agents.edit.splicing.statements import (
    Target,
    TargetId,
    is_constant,
    is_same,
    names_read,
    targets,
)
from skillbench.outline import Function, Import, body_of, bound_names, lines_of


def singles(node: Import) -> list[Import]:
    """An import for each of its names."""
    return [with_names(node, [alias]) for alias in node.names]


def has_import(document: Document, single: Import) -> bool:
    imports = (node for node in body_of(document.text) if isinstance(node, Import))
    return any(is_same(single, other) for node in imports for other in singles(node))


def exists(node: Import, files: Collection[str]) -> bool:
    """Whether it imports from the standard library or these files, and so is not made up."""
    root = root_of(node)
    is_own = any(f"/{root}/" in f"/{path.removesuffix('.py')}/" for path in files)
    return not root or root in sys.stdlib_module_names or is_own


def rebind(
    path: str, document: Document, old: Import, new: Import, rewritten: Collection[TargetId]
) -> bool:
    """Give a name the meaning that it has in the reply, and say whether that changed anything.

    A model that has not seen the `old` import may be guessing. Then only the standard library is
    believed, and functions that are not `rewritten` keep the meaning that they had.
    """
    (name,) = bound_names(new)
    if not document.is_shown(lines_of(old)):
        if root_of(new) not in sys.stdlib_module_names:
            return False
        users = [
            target
            for target in targets(path, document)
            if not (target.is_nested or isinstance(target.node, ast.ClassDef))
            if name in names_read(target.node)
        ]
        own = [user for user in users if user.id in rewritten and isinstance(user.node, Function)]
        if own != users or not own:
            own.sort(key=lambda user: -user.span.start)
            return sum(_import_inside(user, new) for user in own) > 0
    kept = [single.names[0] for single in singles(old) if bound_names(single) != [name]]
    statements = [with_names(old, kept), new] if kept else [new]
    document.replace(lines_of(old), [ast.unparse(node) for node in statements])
    return True


def insert_import(document: Document, lines: list[str]) -> None:
    """It goes below the docstring and the opening imports, unless it must come first."""
    body = body_of(document.text)
    opening = [] if "__future__" in lines[0] else body
    end = next((i for i, n in enumerate(opening) if not isinstance(n, Import | ast.Expr)), None)
    above = [*filter(is_constant, body[:1]), *(n for n in opening[:end] if isinstance(n, Import))]
    first = lines_of(body[0]).start if body else 0
    comments = next((n for n in range(first) if not document.lines[n].startswith("#")), 0)
    document.insert(lines_of(above[-1]).stop if above else comments, lines)


def _import_inside(function: Target, node: Import) -> bool:
    """Start `function` with an import, unless it has that or is all on one line."""
    assert isinstance(function.node, Function)
    body = function.node.body
    first = next((n for n in body if not is_constant(n)), body[-1])
    if is_same(first, node) or first.lineno == function.node.lineno:
        return False
    at = lines_of(first).start
    function.document.insert(at, [indent_of(function.document.lines[at]) + ast.unparse(node)])
    return True


def with_names(node: Import, names: list[ast.alias]) -> Import:
    if isinstance(node, ast.Import):
        return ast.Import(names)
    return ast.ImportFrom(node.module, names, node.level)


def root_of(node: Import) -> str:
    """The package that it imports from. It is empty for a relative import."""
    if isinstance(node, ast.Import):
        return node.names[0].name.partition(".")[0]
    return "" if node.level else (node.module or "").partition(".")[0]
