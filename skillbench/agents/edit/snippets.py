"""The Python statements in a reply's code block."""

import ast
import builtins
from dataclasses import dataclass, replace

from skillbench.agents.edit.document import indent_of, reindent
from skillbench.agents.edit.replies import Code
from skillbench.outline import (
    Function,
    body_of,
    bound_names,
    decorators,
    lines_of,
    parse,
    undefined_names,
)


@dataclass(frozen=True)
class Statement:
    node: ast.stmt
    block: list[str]  # all the lines that `node`'s positions refer to
    path: str | None  # the file that the reply names for it
    owner: str | None  # and the class

    @property
    def names(self) -> list[str]:
        return bound_names(self.node)

    @property
    def is_method(self) -> bool:
        if not isinstance(self.node, Function):
            return False
        arguments = [*self.node.args.posonlyargs, *self.node.args.args]
        is_static = "staticmethod" in decorators(self.node)
        return is_static or (bool(arguments) and arguments[0].arg in ("self", "cls"))

    def members(self) -> list["Statement"]:
        assert isinstance(self.node, ast.ClassDef)
        return [replace(self, node=node) for node in self.node.body]

    def lines(self, indent: str, span: range | None = None) -> list[str]:
        """The source at a new depth. A string's later lines stay put, since they are its value."""
        span = span or lines_of(self.node)
        docstrings = {id(n.value) for n in ast.walk(self.node) if isinstance(n, ast.Expr)}
        literal = {
            number
            for node in ast.walk(self.node)
            if isinstance(node, ast.Constant | ast.JoinedStr) and id(node) not in docstrings
            if self.block[node.lineno - 1].count('"""') + self.block[node.lineno - 1].count("'''")
            for number in lines_of(node)[1:]
        }
        old = indent_of(self.block[span.start])
        return [
            self.block[n] if n in literal else reindent(self.block[n], old, indent) for n in span
        ]


def statements(code: Code) -> list[Statement] | None:
    """The block's top-level statements, or None if it is not valid Python."""
    lines = code.lines
    if module := parse("\n".join(lines)):
        return [Statement(node, lines, code.path, code.owner) for node in module.body]
    # A method is often given at its own depth, perhaps below an import.
    start = next((i for i, line in enumerate(lines) if line[:1].isspace() and line.strip()), 0)
    wrapped = [*lines[:start], "if True:", *lines[start:]]
    module = parse("\n".join(wrapped))
    if module is None:
        return None
    nodes = [
        inner
        for node in module.body
        for inner in (
            node.body if isinstance(node, ast.If) and node.lineno == start + 1 else [node]
        )
    ]
    return [Statement(node, wrapped, code.path, code.owner) for node in nodes]


def own_names(lines: list[str]) -> set[str]:
    """What a block defines at its top level, apart from imports and tests."""
    body = [n for n in body_of("\n".join(lines)) if not isinstance(n, ast.Import | ast.ImportFrom)]
    return {name for n in body for name in bound_names(n) if not name.startswith(("test_", "Test"))}


def is_whole_module(lines: list[str], old: str) -> bool:
    """Whether a block can stand in for the module `old`, and is no excerpt or usage example."""
    text = "\n".join(lines)
    new_body, old_body = body_of(text), body_of(old)
    defined = own_names(old.split("\n"))
    imports, old_imports = (
        {
            name
            for n in body
            if isinstance(n, ast.Import | ast.ImportFrom)
            for name in bound_names(n)
        }
        for body in (new_body, old_body)
    )
    fresh = {ast.unparse(node) for node in new_body} - {ast.unparse(node) for node in old_body}
    return (
        own_names(lines) >= defined
        and len(imports) >= len(old_imports)
        and imports.isdisjoint(defined)
        and 2 * len(new_body) > len(old_body)
        and _member_count(new_body) >= _member_count(old_body)
        and not any(code.startswith(("print(", "assert ", "def test_")) for code in fresh)
        and text.count("...") <= old.count("...")
        and undefined_names(text) <= undefined_names(old) | set(dir(builtins))
    )


def _member_count(body: list[ast.stmt]) -> int:
    classes = (node for node in body if isinstance(node, ast.ClassDef))
    return sum(bool(bound_names(member)) for node in classes for member in node.body)
