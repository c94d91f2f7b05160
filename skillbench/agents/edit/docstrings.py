"""Python docstrings, which the model is not shown and so can't be expected to repeat."""

import ast
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache

from skillbench.agents.document import Document, indent_of, reindent
from skillbench.outline import Function, decorators, lines_of, parse, split_lines

_Scope = ast.Module | ast.ClassDef | Function
_Named = tuple[str, _Scope]  # with the qualified name of what holds it

# Ever looser signs that two scopes are one. The last finds a function that was renamed.
_SIGNS: list[Callable[[str, _Scope], object]] = [
    lambda owner, node: (owner, _name(node), _decorators(node), _arguments(node)),
    lambda owner, node: (owner, _name(node), _decorators(node)),
    lambda owner, node: (owner, _name(node)),
    lambda owner, node: (owner, _arguments(node) or _name(node)),
]


@lru_cache(maxsize=16)
def docstring_lines(text: str) -> frozenset[int]:
    """The numbers, from 0, of the lines that hold nothing but a docstring."""
    lines = split_lines(text)
    return frozenset(n for _, scope in _scopes(text) for n in _docstring(scope, lines))


def restore_docstrings(document: Document, quoted: Collection[str] = ()) -> None:
    """Put back those that the edits have lost, unless all their lines are `quoted`, stripped."""
    old = split_lines(document.original)
    pairs = _pairs(_scopes(document.original), _scopes(document.text))
    losses = [
        (span, scope.body[0])
        for before, scope in pairs
        if (span := _docstring(before, old)) and scope.body and ast.get_docstring(scope) is None
        if not all(old[n].strip() in quoted for n in span)
    ]
    for span, first in sorted(losses, key=lambda loss: -loss[1].lineno):
        at = _on_its_own_line(document, first)
        indents = indent_of(old[span.start]), indent_of(document.lines[at])
        above = old[span.start - 1] if span.start else None
        while at and document.lines[at - 1] != above and _is_filler(document.lines[at - 1]):
            at -= 1
        stop = span.stop
        while stop < len(old) and not old[stop].strip() and document.lines[at].strip():
            stop += 1
        gap = old[span.stop : stop] if stop < len(old) and old[stop].startswith(indents[0]) else []
        document.insert(at, [*(reindent(old[n], *indents) for n in span), *gap])


def _scopes(text: str) -> list[_Named]:
    def walk(parent: ast.AST, owner: str) -> Iterator[_Named]:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.ClassDef | Function):
                yield owner, node
                yield from walk(node, f"{owner}{node.name}.")
            elif not isinstance(node, ast.expr):
                yield from walk(node, owner)

    module = parse(text)
    return [("", module), *walk(module, "")] if module else []


def _pairs(old: list[_Named], new: list[_Named]) -> Iterator[tuple[_Scope, _Scope]]:
    for sign in _SIGNS:
        waiting: dict[object, list[_Named]] = {}
        for named in old:
            waiting.setdefault(sign(*named), []).append(named)
        unpaired = []
        for named in new:
            if alike := waiting.get(sign(*named)):
                yield alike.pop(0)[1], named[1]
            else:
                unpaired.append(named)
        old, new = [named for alike in waiting.values() for named in alike], unpaired


def _docstring(scope: _Scope, lines: list[str]) -> range:
    """Its lines. There are none if it shares one with code."""
    if ast.get_docstring(scope, clean=False) is None:
        return range(0)
    first, *rest = scope.body
    span = lines_of(first)
    is_alone = not _before(first, lines) and not (rest and rest[0].lineno <= span.stop)
    return span if is_alone else range(0)


def _on_its_own_line(document: Document, first: ast.stmt) -> int:
    """Break up a line such as `def f(): return 1`. Returns where the body then starts."""
    at, header = lines_of(first).start, _before(first, document.lines)
    if not header:
        return at
    body = indent_of(header) + "    " + document.lines[at][len(header) :].lstrip()
    document.replace(range(at, at + 1), [header, body])
    return at + 1


def _before(node: ast.stmt, lines: list[str]) -> str:
    return lines[node.lineno - 1].encode()[: node.col_offset].decode().rstrip()


def _is_filler(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _name(scope: _Scope) -> str:
    return "" if isinstance(scope, ast.Module) else scope.name


def _decorators(scope: _Scope) -> tuple[str, ...]:
    return () if isinstance(scope, ast.Module) else tuple(decorators(scope))


def _arguments(scope: _Scope) -> str:
    return f"({ast.unparse(scope.args)})" if isinstance(scope, Function) else ""
