"""What a Python file defines, and where."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Definition:
    name: str  # qualified: `Class.method`
    node: Function | ast.ClassDef

    @property
    def lines(self) -> range:
        return lines_of(self.node)

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)


@lru_cache(maxsize=16)  # a reply is placed statement by statement, mostly into unchanged text
def parse(text: str) -> ast.Module | None:
    """The syntax tree, or None if this interpreter can't read `text`."""
    try:
        # Naming a file lets the filter below silence these warnings without touching others.
        return ast.parse(text, "<skillbench>")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


warnings.filterwarnings("ignore", module="<skillbench>")


def split_lines(text: str) -> list[str]:
    """Lines as Python's parser counts them. `str.splitlines` also breaks at form feeds."""
    lines = re.split(r"\r\n|\r|\n", text)
    return lines if lines[-1] else lines[:-1]


def lines_of(node: ast.stmt | ast.expr) -> range:
    """A statement's lines, counted from 0, with its decorators."""
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    return range(first - 1, node.end_lineno or node.lineno)


@lru_cache(maxsize=16)
def definitions(text: str) -> tuple[Definition, ...]:
    """Classes, and functions that aren't inside other functions, in file order."""
    module = parse(text)
    return tuple(_walk(module, "")) if module else ()


def _walk(parent: ast.AST, prefix: str) -> Iterator[Definition]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Function | ast.ClassDef):
            yield Definition(prefix + node.name, node)
            if isinstance(node, ast.ClassDef):
                yield from _walk(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _walk(node, prefix)


def body_of(text: str) -> list[ast.stmt]:
    module = parse(text)
    return module.body if module else []


def decorators(node: ast.stmt) -> list[str]:
    return [ast.unparse(decorator) for decorator in getattr(node, "decorator_list", [])]


def bound_names(node: ast.stmt) -> list[str]:
    """The names that a definition, an import or a plain assignment binds, even conditionally."""
    if isinstance(node, ast.If | ast.Try):
        return [name for inner in node.body for name in bound_names(inner)]
    if isinstance(node, Function | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    targets: list[ast.expr] = [node.target] if isinstance(node, ast.AnnAssign) else []
    targets += node.targets if isinstance(node, ast.Assign) else []
    return [target.id for target in targets if isinstance(target, ast.Name)]


@lru_cache(maxsize=16)
def undefined_names(text: str) -> frozenset[str]:
    """The global names that a module reads but never binds. Built-ins are among them."""
    try:
        module = symtable.symtable(text, "<skillbench>", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return frozenset()
    used, scopes = set(), [module]
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        used |= {s.get_name() for s in scope.get_symbols() if s.is_referenced() and s.is_global()}
    return frozenset(used - {s.get_name() for s in module.get_symbols() if s.is_local()})
