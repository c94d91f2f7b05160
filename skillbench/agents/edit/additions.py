"""Add the statements of a reply that rewrite nothing.

Replies also hold usage examples and copies of the tests. So a statement is added only if the
edited code or the task asks for a name that it defines.
"""

import ast
import re
from collections.abc import Mapping, Sequence

from skillbench.agents.edit.document import Document, indent_of
from skillbench.agents.edit.snippets import Statement
from skillbench.agents.edit.targets import Target, classes_in
from skillbench.outline import Function, body_of, bound_names, decorators, lines_of, undefined_names

Import = ast.Import | ast.ImportFrom


class Additions:
    def __init__(self, documents: Mapping[str, Document], task: str) -> None:
        self._documents, self._task = documents, task

    def add(self, statements: Sequence[Statement]) -> bool:
        """Says whether any was wanted. One can call for another, as a helper does its import."""
        waiting = list(statements)
        while wanted := next(filter(self._place, waiting), None):
            waiting.remove(wanted)
        return len(waiting) < len(statements)

    def _place(self, statement: Statement) -> bool:
        paths = sorted(self._documents, key=lambda path: path != statement.path)
        if statement.is_method:
            owner = self._class_for(statement, paths)
            if owner:
                append_member(owner, statement)
            return owner is not None
        needing = (path for path in paths if _needs(self._documents[path].text, statement))
        path = next(needing, None) or self._asked_for_in(statement, paths)
        if path:
            _insert(self._documents[path], statement)
        return path is not None

    def _class_for(self, method: Statement, paths: list[str]) -> Target | None:
        if method.names[0].startswith(("test", "setUp", "tearDown")):
            return None
        classes = [c for p in paths for c in classes_in(p, self._documents[p]) if c.is_shown]
        call = f".{method.names[0]}("
        return max(
            classes,
            key=lambda found: (found.name == method.owner, call in ast.unparse(found.node)),
            default=None,
        )

    def _asked_for_in(self, statement: Statement, paths: list[str]) -> str | None:
        """The file for something that the task names."""
        asked = set(filter(self._is_asked_for, statement.names))
        if isinstance(statement.node, Import):  # only as an export
            paths = [p for p in paths if p == statement.path and p.endswith("__init__.py")]
        elif isinstance(statement.node, Function | ast.ClassDef):
            paths.sort(key=lambda path: (path != statement.path, path.endswith("__init__.py")))
        else:
            asked = {name for name in asked if name.isupper() or name.startswith("__")}
        if not paths:
            return None
        body = body_of(self._documents[paths[0]].text)
        return paths[0] if asked - {name for node in body for name in bound_names(node)} else None

    def _is_asked_for(self, name: str) -> bool:
        """Whether the task mentions `name`. One that its tests define must be in the title."""
        if not name.isidentifier():  # `from x import *`
            return False
        defined = re.search(rf"^\s*(?:async def|def|class) {name}\b", self._task, re.MULTILINE)
        title = self._task.partition("\n")[0]
        is_mentioned = re.search(rf"\b{name}\b", title if defined else self._task)
        return bool(is_mentioned) and not name.startswith(("test_", "Test"))


def append_member(owner: Target, member: Statement) -> None:
    assert isinstance(owner.node, ast.ClassDef)
    indent = indent_of(owner.document.lines[lines_of(owner.node.body[0]).start])
    owner.document.insert(owner.span.stop, ["", *member.lines(indent)])


def _needs(text: str, statement: Statement) -> bool:
    # `import xml.sax` binds `xml`, which an `import xml.dom` may have bound already.
    modules = statement.node.names if isinstance(statement.node, ast.Import) else []
    return not undefined_names(text).isdisjoint(statement.names) or any(
        "." in module.name and f"{module.name}." in text and f"import {module.name}" not in text
        for module in modules
    )


def _insert(document: Document, statement: Statement) -> None:
    body, node = body_of(document.text), statement.node
    if isinstance(node, Import):
        lead = next((i for i, n in enumerate(body) if not isinstance(n, Import | ast.Expr)), None)
        above = [n for n in body[:lead] if isinstance(n, Import) or n is body[0]]
        document.insert(lines_of(above[-1]).stop if above else 0, statement.lines(""))
        return
    # Before its first user, which may need it on import, but after what it needs on import itself.
    needs = set() if isinstance(node, Function) and not decorators(node) else _loaded(node)
    floor = max((i + 1 for i, n in enumerate(body) if needs & set(bound_names(n))), default=0)
    user = next((n for n in body[floor:] if _loaded(n) & set(statement.names)), None)
    if user is None:
        document.insert(len(document.lines), ["", "", *statement.lines("")])
    else:
        document.insert(lines_of(user).start, [*statement.lines(""), "", ""])


def _loaded(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
