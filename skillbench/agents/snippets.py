"""The Python statements in a reply's code block."""

import ast
from dataclasses import dataclass

from skillbench.agents.document import indent_of, reindent
from skillbench.outline import Function, bound_names, lines_of, parse


@dataclass(frozen=True)
class Statement:
    node: ast.stmt
    block: list[str]  # all the lines that `node`'s positions refer to
    path: str | None  # the file that the reply names for it

    @property
    def names(self) -> list[str]:
        return bound_names(self.node)

    @property
    def is_method(self) -> bool:
        if not isinstance(self.node, Function):
            return False
        arguments = [*self.node.args.posonlyargs, *self.node.args.args]
        is_static = "staticmethod" in map(ast.unparse, self.node.decorator_list)
        return is_static or (bool(arguments) and arguments[0].arg in ("self", "cls"))

    def members(self) -> list["Statement"]:
        assert isinstance(self.node, ast.ClassDef)
        return [Statement(node, self.block, self.path) for node in self.node.body]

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


def statements(lines: list[str], path: str | None) -> list[Statement] | None:
    """The block's top-level statements, or None if it is not valid Python."""
    if module := parse("\n".join(lines)):
        return [Statement(node, lines, path) for node in module.body]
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
    return [Statement(node, wrapped, path) for node in nodes]
