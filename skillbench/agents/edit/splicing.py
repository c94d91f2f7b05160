"""Put whole functions and classes from a reply in place of the ones they rewrite."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from skillbench.agents.edit.additions import Additions, append_member
from skillbench.agents.edit.document import Document, EditError, indent_of
from skillbench.agents.edit.replies import Code
from skillbench.agents.edit.snippets import Statement, statements
from skillbench.agents.edit.targets import Target, classes_in, targets_in
from skillbench.outline import Function, bound_names, decorators, definitions, lines_of


class Splicer:
    def __init__(
        self, documents: Mapping[str, Document], earlier: Mapping[str, str], task: str
    ) -> None:
        """`earlier` is each file's text before this reply's patches; `task` is the statement."""
        self._documents, self._earlier, self._task = documents, earlier, task
        self._patched = {path: document.text for path, document in documents.items()}
        self._rewritten: set[tuple[str, str]] = set()  # paths and names
        self._matched = self._unparsed = False

    def splice(self, snippets: Sequence[Code]) -> None:
        leftovers = []
        for snippet in snippets:
            found = statements(snippet)
            if found is None and re.search(r"^\s*(def|class) ", "\n".join(snippet.lines), re.M):
                self._unparsed = True
            owner, unplaced = snippet.owner, []
            for statement in found or []:
                if target := self._target(statement):
                    owner = target.owner if statement.is_method else owner
                    self._rewrite(target, statement)
                elif statement.names:
                    unplaced.append(statement)
            leftovers += [replace(statement, owner=owner) for statement in unplaced]
        self._matched |= Additions(self._documents, self._task).add(leftovers)

    def problem(self) -> EditError | None:
        """Why nothing changed. None if the reply just repeats the code."""
        if self._unparsed:
            return EditError("syntax error", "The code in the reply is not valid Python.")
        if not self._matched:
            return EditError("unreadable edit", "The reply rewrites none of the functions shown.")
        return None

    def _target(self, statement: Statement, inside: Target | None = None) -> Target | None:
        """The existing statement that this one rewrites."""
        if not isinstance(statement.node, Function | ast.ClassDef | ast.Assign | ast.AnnAssign):
            return None
        is_definition = isinstance(statement.node, Function | ast.ClassDef)

        def could_be(target: Target) -> bool:
            if inside:
                return target.path == inside.path and target.owner == inside.name
            # Unseen code is rewritten only where no other class or variable could be meant.
            home = statement.owner if statement.is_method else ""
            return target.is_shown or (is_definition and target.owner == home)

        options = [
            target
            for path, document in self._documents.items()
            for target in targets_in(path, document)
            if bound_names(target.node) == statement.names
            and isinstance(target.node, Function | ast.ClassDef) == is_definition
            and _accessors(target.node) == _accessors(statement.node)
            and could_be(target)
        ]
        return max(reversed(options), key=lambda t: self._likeness(t, statement), default=None)

    def _likeness(self, target: Target, statement: Statement) -> tuple[float, ...]:
        old, new = (set(ast.unparse(node).split("\n")) for node in (target.node, statement.node))
        return (
            not target.is_nested,
            target.is_shown,
            bool(target.owner) == statement.is_method,
            target.path == statement.path,
            target.owner == statement.owner,
            decorators(target.node) == decorators(statement.node),  # tells overloads apart
            (target.path, target.name) not in self._rewritten,
            len(old & new) / len(old | new),
        )

    def _rewrite(self, target: Target, statement: Statement) -> None:
        self._matched = True
        if isinstance(target.node, ast.ClassDef) and isinstance(statement.node, ast.ClassDef):
            self._merge(target, statement)
        elif not self._only_refers_to(target, statement):
            indent = indent_of(target.document.lines[target.span.start])
            target.document.replace(target.span, statement.lines(indent))
            self._rewritten.add((target.path, target.name))

    def _only_refers_to(self, target: Target, statement: Statement) -> bool:
        """Whether this is a stub, a quotation of the old code, or a summary of a patch."""
        node, document = statement.node, target.document
        if isinstance(node, Function) and list(map(ast.unparse, node.body)) == ["..."]:
            return not any(name.endswith("overload") for name in decorators(node))
        earlier = self._earlier.get(target.path, document.original)
        current = "\n".join(document.lines[target.span.start : target.span.stop]) + "\n"
        if current not in earlier and current in self._patched[target.path]:
            return True
        old = [ast.unparse(d.node) for d in definitions(earlier) if d.name == target.name]
        if (target.path, target.name) in self._rewritten:
            return set(ast.unparse(node).split("\n")) <= set("\n".join(old).split("\n"))
        return ast.unparse(node) in old

    def _merge(self, target: Target, statement: Statement) -> None:
        """A class in a reply often has only the members that change, so the rest are kept."""
        document = target.document
        old, new = _header(target.node), _header(statement.node)
        if old and new and document.is_shown(old[:1]):
            document.replace(old, statement.lines(indent_of(document.lines[old.start]), new))
        for member in statement.members():
            # Looked up again each time, since every edit moves the lines.
            classes = classes_in(target.path, document)
            owner = next((found for found in classes if found.name == target.name), None)
            if owner and (existing := self._target(member, owner)):
                self._rewrite(existing, member)
            elif owner and member.names:
                append_member(owner, member)


def _header(node: ast.stmt) -> range:
    assert isinstance(node, ast.ClassDef)
    parents = [*node.bases, *(keyword.value for keyword in node.keywords)]
    last = max([node.lineno, *(parent.end_lineno or 0 for parent in parents)])
    first_member = lines_of(node.body[0]).start
    stop = first_member if last > node.lineno else min(last, first_member)
    return range(lines_of(node).start, stop)


def _accessors(node: ast.stmt) -> list[str]:
    """A property's setter has its getter's name, but is another function."""
    return [name for name in decorators(node) if name.endswith((".setter", ".deleter"))]
