"""The statements in a file that a reply can rewrite."""

import ast
from dataclasses import dataclass

from skillbench.agents.edit.document import Document
from skillbench.outline import Function, body_of, bound_names, definitions, lines_of


@dataclass(frozen=True)
class Target:
    path: str
    document: Document
    name: str  # qualified
    node: ast.stmt
    is_nested: bool = False  # inside a function

    @property
    def owner(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def span(self) -> range:
        return lines_of(self.node)

    @property
    def is_shown(self) -> bool:
        return self.document.is_shown(self.span)


def targets_in(path: str, document: Document) -> list[Target]:
    """Functions and classes, and the assignments of the module and its classes."""
    found = [Target(path, document, d.name, d.node) for d in definitions(document.text)]
    scopes = [("", body_of(document.text))]
    scopes += [(f"{t.name}.", t.node.body) for t in found if isinstance(t.node, ast.ClassDef)]
    assignments = [
        Target(path, document, prefix + bound_names(node)[0], node)
        for prefix, body in scopes
        for node in body
        if isinstance(node, ast.Assign | ast.AnnAssign) and bound_names(node)
    ]
    nested = [
        Target(path, document, f"{outer.name}.{node.name}", node, is_nested=True)
        for outer in found
        if isinstance(outer.node, Function) and outer.is_shown
        for node in ast.walk(outer.node)
        if isinstance(node, Function) and node is not outer.node
    ]
    return [*found, *assignments, *nested]


def classes_in(path: str, document: Document) -> list[Target]:
    return [t for t in targets_in(path, document) if isinstance(t.node, ast.ClassDef)]
