"""Parse Python source, and list what it defines and on which lines."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom

# Parsing other people's code can warn, as of a bad escape. This silences only those warnings.
_FILENAME = "<skillbench>"
warnings.filterwarnings("ignore", module=_FILENAME)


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


@lru_cache(maxsize=16)  # applying one reply parses the same file many times
def parse(text: str) -> ast.Module | None:
    """The syntax tree, or None if this interpreter can't read `text`."""
    try:
        return ast.parse(text, _FILENAME)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def syntax_error(text: str) -> SyntaxError | None:
    """Why `parse` can't read `text`, if it can't."""
    try:
        ast.parse(text, _FILENAME)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))
    return None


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
    """The top-level statements. There are none if `text` can't be parsed."""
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
    if isinstance(node, ast.Assign):
        return [target.id for target in node.targets if isinstance(target, ast.Name)]
    if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
        return [node.target.id]
    return []


@lru_cache(maxsize=16)
def undefined_names(text: str) -> frozenset[str]:
    """The global names that a module reads but never binds. Built-ins are among them."""
    try:
        module = symtable.symtable(text, _FILENAME, "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return frozenset()
    used, scopes = set(), [module]
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        used |= {s.get_name() for s in scope.get_symbols() if s.is_referenced() and s.is_global()}
    return frozenset(used - {s.get_name() for s in module.get_symbols() if s.is_local()})
