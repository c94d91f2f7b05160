"""Put whole functions and classes from a reply in place of the ones they rewrite.

Replies also hold usage examples and copies of the tests. So a statement that rewrites nothing
is added only if the task or the edited code asks for the name that it defines.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from skillbench.agents.document import Document, EditError, indent_of
from skillbench.agents.replies import Code
from skillbench.agents.snippets import Statement, statements
from skillbench.outline import Function, bound_names, definitions, lines_of, parse, undefined_names

Import = ast.Import | ast.ImportFrom


@dataclass(frozen=True)
class _Target:
    path: str
    name: str  # qualified
    node: ast.stmt


class Splicer:
    def __init__(
        self,
        documents: Mapping[str, Document],
        earlier: Mapping[str, str],
        shown: Mapping[str, set[int]],
        task: str,
    ) -> None:
        """`earlier` is each file's text before this reply's patches; `task` is the statement."""
        self._documents, self._earlier, self._shown, self._task = documents, earlier, shown, task
        self._patched = {path: document.text for path, document in documents.items()}
        self._matched = self._unparsed = False

    def splice(self, snippets: Sequence[Code]) -> None:
        leftovers = []
        for snippet in snippets:
            found = statements(snippet.lines, snippet.path)
            if found is None and re.search(r"^\s*(def|class) ", "\n".join(snippet.lines), re.M):
                self._unparsed = True
            for statement in found or []:
                if target := self._target(statement):
                    self._rewrite(target, statement)
                elif statement.names:
                    leftovers.append(statement)
        # One addition can call for another, such as a helper and then its import.
        while remaining := [s for s in leftovers if self._home(s)]:
            leftovers.remove(remaining[0])
            self._add(remaining[0])

    def problem(self) -> EditError | None:
        """Why nothing changed. None if the reply just repeats the code."""
        if self._unparsed:
            return EditError("syntax error", "The code in the reply is not valid Python.")
        if not self._matched:
            return EditError("unreadable edit", "The reply rewrites none of the functions shown.")
        return None

    def _target(self, statement: Statement, owner: _Target | None = None) -> _Target | None:
        """The existing statement that this one rewrites."""
        if isinstance(statement.node, Import) or not statement.names:
            return None
        is_definition = isinstance(statement.node, Function | ast.ClassDef)
        is_global = is_definition and not statement.is_method
        options = [
            target
            for path in ([owner.path] if owner else self._documents)
            for target in self._targets_in(path)
            if bound_names(target.node) == statement.names
            and isinstance(target.node, Function | ast.ClassDef) == is_definition
            and (owner is None or target.name.rpartition(".")[0] == owner.name)
            # Unseen code is rewritten only where no other class or variable could be meant.
            and (owner or self._is_shown(target) or (is_global and "." not in target.name))
        ]
        return max(reversed(options), key=lambda t: self._likeness(t, statement), default=None)

    def _likeness(self, target: _Target, statement: Statement) -> tuple[float, ...]:
        old, new = (set(ast.unparse(node).split("\n")) for node in (target.node, statement.node))
        return (
            self._is_shown(target),
            target.path == statement.path,
            ("." in target.name) == statement.is_method,
            _decorators(target.node) == _decorators(statement.node),  # getter, setter or overload
            len(old & new) / len(old | new),
        )

    def _targets_in(self, path: str) -> list[_Target]:
        text = self._documents[path].text
        found = [_Target(path, d.name, d.node) for d in definitions(text)]
        bodies = [(f"{t.name}.", t.node.body) for t in found if isinstance(t.node, ast.ClassDef)]
        for prefix, body in [("", _body(text)), *bodies]:
            for node in body:
                if isinstance(node, ast.Assign | ast.AnnAssign) and (names := bound_names(node)):
                    found.append(_Target(path, prefix + names[0], node))
        return found

    def _is_shown(self, target: _Target, span: range | None = None) -> bool:
        span = span or lines_of(target.node)
        origins = self._documents[target.path].origins[span.start : span.stop]
        return None in origins or not self._shown.get(target.path, set()).isdisjoint(origins)

    def _rewrite(self, target: _Target, statement: Statement) -> None:
        self._matched = True
        document, span = self._documents[target.path], lines_of(target.node)
        if isinstance(target.node, ast.ClassDef) and isinstance(statement.node, ast.ClassDef):
            self._merge(target, statement)
            return
        lines = statement.lines(indent_of(document.lines[span.start]))
        current = "\n".join(document.lines[span.start : span.stop]) + "\n"
        # Neither a quotation of the old code nor a summary of a patch may undo an edit.
        earlier = self._earlier.get(target.path, document.original)
        was_patched = current not in earlier and current in self._patched[target.path]
        old = [d for d in definitions(earlier) if d.name == target.name]
        is_quotation = ast.dump(statement.node) in (ast.dump(d.node) for d in old)
        if not is_quotation and not was_patched:
            document.replace(span, lines)

    def _merge(self, target: _Target, statement: Statement) -> None:
        """A class in a reply often has only the members that change, so the rest are kept."""
        document = self._documents[target.path]
        old, new = _header(target.node), _header(statement.node)
        if old and new and self._is_shown(target, old[:1]):
            document.replace(old, statement.lines(indent_of(document.lines[old.start]), new))
        for member in statement.members():
            owner = next((t for t in self._targets_in(target.path) if t.name == target.name), None)
            if owner is None:
                return
            existing = self._target(member, owner)
            if existing and not _is_stub(member.node) and not _is_new_accessor(member, existing):
                self._rewrite(existing, member)
            elif member.names and not (existing and _is_stub(member.node)):
                self._append(owner, member)

    def _append(self, owner: _Target, member: Statement) -> None:
        assert isinstance(owner.node, ast.ClassDef)
        document = self._documents[owner.path]
        indent = indent_of(document.lines[lines_of(owner.node.body[0]).start])
        document.insert(lines_of(owner.node).stop, ["", *member.lines(indent)])

    def _home(self, statement: Statement) -> str | None:
        """The file that wants a statement which rewrites nothing, if any does."""
        names = set(statement.names)
        paths = sorted(self._documents, key=lambda path: path != statement.path)
        if statement.is_method:
            is_test = statement.names[0].startswith("test")
            return None if is_test else next((p for p in paths if self._shown_class(p)), None)
        for path in paths:
            if names & undefined_names(self._documents[path].text):
                return path
        asked = {name for name in names if self._is_asked_for(name)}
        if isinstance(statement.node, Import):
            paths = [p for p in paths if p == statement.path and p.endswith("__init__.py")]
        elif isinstance(statement.node, Function | ast.ClassDef):
            paths.sort(key=lambda path: (path != statement.path, path.endswith("__init__.py")))
        else:
            asked = set(filter(str.isupper, asked))
        if not paths:
            return None
        bound = {
            name for node in _body(self._documents[paths[0]].text) for name in bound_names(node)
        }
        return paths[0] if asked - bound else None

    def _is_asked_for(self, name: str) -> bool:
        """Whether the task mentions `name`, other than as something that its tests define."""
        defined = re.search(rf"^\s*(async def|def|class) {name}\b", self._task, re.MULTILINE)
        mentioned = re.search(rf"\b{name}\b", self._task)
        return bool(mentioned) and not defined and not name.startswith(("test_", "Test"))

    def _shown_class(self, path: str) -> _Target | None:
        classes = [t for t in self._targets_in(path) if isinstance(t.node, ast.ClassDef)]
        return next((target for target in classes if self._is_shown(target)), None)

    def _add(self, statement: Statement) -> None:
        path = self._home(statement)
        assert path is not None
        self._matched = True
        if statement.is_method and (owner := self._shown_class(path)):
            self._append(owner, statement)
            return
        document = self._documents[path]
        body = _body(document.text)
        if isinstance(statement.node, Import):
            lead = next(
                (i for i, n in enumerate(body) if not isinstance(n, Import | ast.Expr)), None
            )
            above = [node for node in body[:lead] if isinstance(node, Import) or node is body[0]]
            document.insert(lines_of(above[-1]).stop if above else 0, statement.lines(""))
            return
        # Before its first user, in case that needs it on import, but after what it needs itself.
        needs = _loaded(statement.node)
        floor = max((i + 1 for i, n in enumerate(body) if needs & set(bound_names(n))), default=0)
        floor = (
            0 if isinstance(statement.node, Function) and not _decorators(statement.node) else floor
        )
        user = next((n for n in body[floor:] if _loaded(n) & set(statement.names)), None)
        if user is None:
            document.insert(len(document.lines), ["", "", *statement.lines("")])
        else:
            document.insert(lines_of(user).start, [*statement.lines(""), "", ""])


def _body(text: str) -> list[ast.stmt]:
    module = parse(text)
    return module.body if module else []


def _decorators(node: ast.stmt) -> list[str]:
    return [ast.unparse(decorator) for decorator in getattr(node, "decorator_list", [])]


def _header(node: ast.stmt) -> range:
    assert isinstance(node, ast.ClassDef)
    parents = [*node.bases, *(keyword.value for keyword in node.keywords)]
    last = max([node.lineno, *(parent.end_lineno or 0 for parent in parents)])
    first_member = lines_of(node.body[0]).start
    return range(
        lines_of(node).start, first_member if last > node.lineno else min(last, first_member)
    )


def _is_stub(node: ast.stmt) -> bool:
    """`def f(self): ...`, standing for a method that stays as it is."""
    return isinstance(node, Function) and list(map(ast.unparse, node.body)) == ["..."]


def _is_new_accessor(member: Statement, existing: _Target) -> bool:
    accessors = {d for d in _decorators(member.node) if d.endswith((".setter", ".deleter"))}
    return bool(accessors - set(_decorators(existing.node)))


def _loaded(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
