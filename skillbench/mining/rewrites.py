"""Rewrites of a Python function that change its shape and, by construction, nothing else."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from skillbench.outline import Function, lines_of

MAX_LINES = 12  # in a statement to rewrite

_OPPOSITES = {ast.Is: "is not", ast.IsNot: "is", ast.In: "not in", ast.NotIn: "in"}
_INTROSPECTS = re.compile(r"\b(locals|vars|eval|exec|_getframe|currentframe)\(")


@dataclass(frozen=True)
class Rewrite:
    span: range
    lines: list[str]


@dataclass(frozen=True)
class _Site:
    """A statement that has its lines to itself."""

    node: ast.stmt
    file: list[str]
    words: set[str]  # in its function

    @property
    def lines(self) -> list[str]:
        return [self.file[number] for number in lines_of(self.node)]

    @property
    def indent(self) -> str:
        return self.lines[0][: self.node.col_offset]

    def source(self, node: ast.expr) -> str:
        """An expression on one line, in brackets if it would need them beside an operator."""
        text = self.file[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode()
        is_loose = isinstance(
            node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.IfExp | ast.Lambda
        )
        return f"({text})" if is_loose else text


def rewrites_of(function: Function, file: list[str]) -> list[list[Rewrite]]:
    """The possible rewrites, in one list for each way of rewriting."""
    text = "\n".join(file[number] for number in lines_of(function))
    if _INTROSPECTS.search(text) or "\t" in text:
        return [[] for _ in _WAYS]
    words = set(re.findall(r"\w+", text))
    sites = [site for node in _statements(function) if _is_plain(site := _Site(node, file, words))]
    return [
        [Rewrite(lines_of(site.node), lines) for site in sites if (lines := way(site))]
        for way in _WAYS
    ]


def _statements(parent: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, ast.expr | ast.ClassDef | Function):
            yield from _statements(node)


def _is_plain(site: _Site) -> bool:
    text = "\n".join(site.lines)
    return (
        len(site.lines) <= MAX_LINES
        and not site.indent.strip()
        and not text.lstrip().startswith("elif")
        and not re.search(r"""[#;]|\\$|'''|\"\"\"""", text, re.MULTILINE)
    )


def _branches(site: _Site) -> tuple[ast.If, list[str], list[str]] | None:
    """An `if` with a one-line header and no `elif`, and the lines of its two branches."""
    node, (header, *rest) = site.node, site.lines
    if not isinstance(node, ast.If) or header != f"{site.indent}if {site.source(node.test)}:":
        return None
    if node.test.end_lineno != node.lineno:
        return None
    if not node.orelse:
        return node, rest, []
    divider = f"{site.indent}else:"
    if divider not in rest or any(line.startswith(f"{site.indent}elif") for line in rest):
        return None
    return node, rest[: rest.index(divider)], rest[rest.index(divider) + 1 :]


def _negated(site: _Site, test: ast.expr) -> str:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return site.source(test.operand)
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in _OPPOSITES:
        sides = (test.left, test.comparators[0])
        if not any(isinstance(side, ast.BoolOp | ast.Compare | ast.UnaryOp) for side in sides):
            return f" {_OPPOSITES[type(test.ops[0])]} ".join(map(site.source, sides))
    is_tight = isinstance(test, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    return f"not {site.source(test)}" if is_tight else f"not ({site.source(test)})"


def _swap_branches(site: _Site) -> list[str] | None:
    match _branches(site):
        case (node, body, [*other]) if other:
            header = f"{site.indent}if {_negated(site, node.test)}:"
            return [header, *other, f"{site.indent}else:", *body]
    return None


def _drop_else(site: _Site) -> list[str] | None:
    match _branches(site):
        case (node, body, [*other]) if other and isinstance(node.body[-1], ast.Return | ast.Raise):
            depth = " " * node.orelse[0].col_offset
            return [site.lines[0], *body, *(re.sub(f"^{depth}", site.indent, x) for x in other)]
    return None


def _nest_conditions(site: _Site) -> list[str] | None:
    match _branches(site):
        case (ast.If(test=ast.BoolOp(op=ast.And(), values=[first, second])), body, []):
            outer, inner = (f"if {site.source(test)}:" for test in (first, second))
            deeper = (line and f"    {line}" for line in [site.indent + inner, *body])
            return [site.indent + outer, *deeper]
    return None


def _spell_out_choice(site: _Site) -> list[str] | None:
    match site.node:
        case ast.Return(value=ast.IfExp() as choice) if len(site.lines) == 1:
            lead = "return"
        case ast.Assign([ast.Name(name)], ast.IfExp() as choice) if len(site.lines) == 1:
            lead = f"{name} ="
        case _:
            return None
    test, yes, no = map(site.source, (choice.test, choice.body, choice.orelse))
    lines = [f"if {test}:", f"    {lead} {yes}", "else:", f"    {lead} {no}"]
    return [site.indent + line for line in lines]


def _name_the_result(site: _Site) -> list[str] | None:
    name = next((name for name in ("result", "value", "rv") if name not in site.words), None)
    match site.node:
        case ast.Return(value=ast.Call() | ast.BinOp() | ast.BoolOp() | ast.Compare()) if name:
            first = re.sub(r"return\s*", f"{name} = ", site.lines[0], count=1)
            return [first, *site.lines[1:], f"{site.indent}return {name}"]
    return None


_WAYS: list[Callable[[_Site], list[str] | None]] = [
    *(_swap_branches, _drop_else, _nest_conditions, _spell_out_choice, _name_the_result)
]
