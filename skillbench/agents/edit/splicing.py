"""Splice the Python statements of a reply into the files that they are meant for.

A function, class or assignment replaces the one of the same name. Other statements are added only
if the edited code or the task asks for a name that they define, because replies also hold usage
examples and copies of the tests.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from skillbench.agents.document import Document, indent_of, reindent
from skillbench.agents.edit.replies import CodeBlock, EditError
from skillbench.outline import (
    Function,
    body_of,
    bound_names,
    decorators,
    definitions,
    lines_of,
    parse,
    undefined_names,
)

Import = ast.Import | ast.ImportFrom
_Definition = Function | ast.ClassDef
_Assignment = ast.Assign | ast.AnnAssign


@dataclass(frozen=True)
class _Snippet:
    """A statement in the reply."""

    node: ast.stmt
    source: list[str]  # its whole block, to which the positions in `node` refer
    path: str | None  # the file that the reply names for it
    owner: str | None  # the class that the reply names for it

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

    def lines(self, indent: str, span: range | None = None) -> list[str]:
        """Its source, or just the lines in `span`, at a new indent."""
        span = span or lines_of(self.node)
        old, fixed = indent_of(self.source[span.start]), self._lines_inside_strings()
        return [
            self.source[n] if n in fixed else reindent(self.source[n], old, indent) for n in span
        ]

    def _lines_inside_strings(self) -> set[int]:
        """Indenting these would change a value. Docstrings are not among them."""
        docstrings = {id(n.value) for n in ast.walk(self.node) if isinstance(n, ast.Expr)}
        return {
            number
            for node in ast.walk(self.node)
            if isinstance(node, ast.Constant | ast.JoinedStr) and id(node) not in docstrings
            if re.search("\"\"\"|'''", self.source[node.lineno - 1])
            for number in lines_of(node)[1:]
        }


@dataclass(frozen=True)
class _Target:
    """A statement in a file, which a snippet can replace."""

    path: str
    document: Document
    name: str  # such as `Class.method`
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


class Splicer:
    """Splices in one reply. `earlier` has each file's text before any of that reply's edits."""

    def __init__(
        self, documents: Mapping[str, Document], earlier: Mapping[str, str], task_statement: str
    ) -> None:
        self._documents, self._earlier, self._task_statement = documents, earlier, task_statement
        self._patched = {path: document.text for path, document in documents.items()}
        self._rewritten: set[tuple[str, str]] = set()  # paths and names
        self._has_placed_any = False
        self._has_syntax_error = False

    def splice(self, blocks: Sequence[CodeBlock]) -> None:
        leftovers = [snippet for block in blocks for snippet in self._rewrite_from(block)]
        # Adding one can make another needed, as a helper needs its import.
        while added := next(filter(self._add, leftovers), None):
            leftovers.remove(added)
            self._has_placed_any = True

    def raise_if_unusable(self) -> None:
        """Explain why nothing changed, unless the reply just repeats the code."""
        if self._has_syntax_error:
            raise EditError("syntax error", "The code in the reply is not valid Python.")
        if not self._has_placed_any:
            raise EditError("unreadable edit", "The reply rewrites none of the functions shown.")

    # Replacing what exists

    def _rewrite_from(self, block: CodeBlock) -> list[_Snippet]:
        """Put in the block's statements that replace others, and return the rest."""
        snippets = _snippets_in(block)
        if snippets is None:
            if re.search(r"^\s*(def|class) ", "\n".join(block.lines), re.MULTILINE):
                self._has_syntax_error = True
            return []
        owner, leftovers = block.owner, []
        for snippet in snippets:
            if target := self._target_of(snippet):
                if snippet.is_method:  # new methods beside it belong to the same class
                    owner = target.owner
                self._rewrite(target, snippet)
            elif snippet.names:
                leftovers.append(snippet)
        return [replace(snippet, owner=owner) for snippet in leftovers]

    def _target_of(self, snippet: _Snippet, inside: _Target | None = None) -> _Target | None:
        """The statement that `snippet` replaces, anywhere or `inside` one class."""
        if not isinstance(snippet.node, _Definition | _Assignment):
            return None
        is_definition = isinstance(snippet.node, _Definition)

        def is_in_scope(target: _Target) -> bool:
            if inside:
                return target.path == inside.path and target.owner == inside.name
            # Code that was not shown is replaced only if no other class or variable can be meant.
            owner = snippet.owner if snippet.is_method else ""
            return target.is_shown or (is_definition and target.owner == owner)

        options = [
            target
            for path, document in self._documents.items()
            for target in _targets_in(path, document)
            if bound_names(target.node) == snippet.names
            and isinstance(target.node, _Definition) == is_definition
            and _accessors(target.node) == _accessors(snippet.node)
            and is_in_scope(target)
        ]
        return max(reversed(options), key=lambda t: self._likeness(t, snippet), default=None)

    def _likeness(self, target: _Target, snippet: _Snippet) -> tuple[float, ...]:
        """For choosing among statements of one name. The strongest signs come first."""
        old, new = _code_lines(target.node), _code_lines(snippet.node)
        return (
            not target.is_nested,
            target.is_shown,
            bool(target.owner) == snippet.is_method,
            target.path == snippet.path,
            target.owner == snippet.owner,
            decorators(target.node) == decorators(snippet.node),  # tells overloads apart
            (target.path, target.name) not in self._rewritten,
            len(old & new) / len(old | new),
        )

    def _rewrite(self, target: _Target, snippet: _Snippet) -> None:
        self._has_placed_any = True
        if isinstance(target.node, ast.ClassDef) and isinstance(snippet.node, ast.ClassDef):
            self._merge_class(target, snippet)
        elif not self._is_only_a_mention(target, snippet):
            indent = indent_of(target.document.lines[target.span.start])
            target.document.replace(target.span, snippet.lines(indent))
            self._rewritten.add((target.path, target.name))

    def _is_only_a_mention(self, target: _Target, snippet: _Snippet) -> bool:
        """Whether `snippet` is a stub, a quotation of the old code, or a summary of a patch."""
        node, document = snippet.node, target.document
        if isinstance(node, Function) and list(map(ast.unparse, node.body)) == ["..."]:
            return not any(name.endswith("overload") for name in decorators(node))
        earlier = self._earlier.get(target.path, document.original)
        current = "\n".join(document.lines[target.span.start : target.span.stop]) + "\n"
        if current not in earlier and current in self._patched[target.path]:
            return True  # a diff or a SEARCH block of this reply has changed it already
        old = [found.node for found in definitions(earlier) if found.name == target.name]
        if (target.path, target.name) in self._rewritten:
            return _code_lines(node) <= {line for each in old for line in _code_lines(each)}
        return ast.unparse(node) in map(ast.unparse, old)

    def _merge_class(self, target: _Target, snippet: _Snippet) -> None:
        """A class in a reply often has only the members that change, so the rest are kept."""
        assert isinstance(target.node, ast.ClassDef)
        assert isinstance(snippet.node, ast.ClassDef)
        document = target.document
        old, new = _header_of(target.node), _header_of(snippet.node)
        if old and new and document.is_shown(old[:1]):
            document.replace(old, snippet.lines(indent_of(document.lines[old.start]), new))
        for node in snippet.node.body:
            member = replace(snippet, node=node)
            # The class is looked up again each time, since every edit moves its lines.
            classes = _classes_in(target.path, document)
            owner = next((found for found in classes if found.name == target.name), None)
            if owner and (existing := self._target_of(member, inside=owner)):
                self._rewrite(existing, member)
            elif owner and member.names:
                _append_member(owner, member)

    # Adding what is new

    def _add(self, snippet: _Snippet) -> bool:
        """Add `snippet` if it is wanted, and say whether it was."""
        paths = sorted(self._documents, key=lambda path: path != snippet.path)
        if snippet.is_method:
            owner = self._class_for(snippet, paths)
            if owner:
                _append_member(owner, snippet)
            return owner is not None
        needing_it = (path for path in paths if _needs(self._documents[path].text, snippet))
        path = next(needing_it, None) or self._file_if_requested(snippet, paths)
        if path:
            _insert(self._documents[path], snippet)
        return path is not None

    def _class_for(self, method: _Snippet, paths: list[str]) -> _Target | None:
        """Of the classes shown, the one that the reply names, or else one that calls `method`."""
        if method.names[0].startswith(("test", "setUp", "tearDown")):
            return None
        classes = [c for p in paths for c in _classes_in(p, self._documents[p]) if c.is_shown]
        call = f".{method.names[0]}("
        return max(
            classes,
            key=lambda found: (found.name == method.owner, call in ast.unparse(found.node)),
            default=None,
        )

    def _file_if_requested(self, snippet: _Snippet, paths: list[str]) -> str | None:
        """Where `snippet` goes, if the task asks for a name that it defines and the file lacks."""
        requested = set(filter(self._is_requested, snippet.names))
        if isinstance(snippet.node, Import):  # only as a package's export
            paths = [p for p in paths if p == snippet.path and p.endswith("__init__.py")]
        elif isinstance(snippet.node, _Definition):
            paths = sorted(paths, key=lambda p: (p != snippet.path, p.endswith("__init__.py")))
        else:  # only constants, and not an example's variables
            requested = {name for name in requested if name.isupper() or name.startswith("__")}
        if not paths:
            return None
        body = body_of(self._documents[paths[0]].text)
        existing = {name for node in body for name in bound_names(node)}
        return paths[0] if requested - existing else None

    def _is_requested(self, name: str) -> bool:
        """Whether the task mentions `name`. If its tests define it, only the title counts."""
        if not name.isidentifier() or name.startswith(("test_", "Test")):
            return False
        text = self._task_statement
        if re.search(rf"^\s*(?:async def|def|class) {name}\b", text, re.MULTILINE):
            text = text.partition("\n")[0]
        return bool(re.search(rf"\b{name}\b", text))


def _snippets_in(block: CodeBlock) -> list[_Snippet] | None:
    """The block's top-level statements, or None if it is not valid Python."""
    lines = block.lines
    if module := parse("\n".join(lines)):
        return [_Snippet(node, lines, block.path, block.owner) for node in module.body]
    # A method is often given indented, perhaps below an import. An `if` above it makes that valid.
    start = next((i for i, line in enumerate(lines) if line[:1].isspace() and line.strip()), 0)
    wrapped = [*lines[:start], "if True:", *lines[start:]]
    module = parse("\n".join(wrapped))
    if module is None:
        return None
    nodes: list[ast.stmt] = []
    for node in module.body:
        nodes += node.body if isinstance(node, ast.If) and node.lineno == start + 1 else [node]
    return [_Snippet(node, wrapped, block.path, block.owner) for node in nodes]


def _targets_in(path: str, document: Document) -> list[_Target]:
    """Functions and classes, and the assignments of the module and its classes."""
    found = [_Target(path, document, d.name, d.node) for d in definitions(document.text)]
    scopes = [("", body_of(document.text))]
    scopes += [(f"{t.name}.", t.node.body) for t in found if isinstance(t.node, ast.ClassDef)]
    assignments = [
        _Target(path, document, prefix + bound_names(node)[0], node)
        for prefix, body in scopes
        for node in body
        if isinstance(node, _Assignment) and bound_names(node)
    ]
    nested = [
        _Target(path, document, f"{outer.name}.{node.name}", node, is_nested=True)
        for outer in found
        if isinstance(outer.node, Function) and outer.is_shown
        for node in ast.walk(outer.node)
        if isinstance(node, Function) and node is not outer.node
    ]
    return [*found, *assignments, *nested]


def _classes_in(path: str, document: Document) -> list[_Target]:
    return [
        _Target(path, document, d.name, d.node) for d in definitions(document.text) if d.is_class
    ]


def _code_lines(node: ast.stmt) -> set[str]:
    """A statement's lines, whatever their layout and comments."""
    return set(ast.unparse(node).split("\n"))


def _header_of(node: ast.ClassDef) -> range:
    """The lines of a class's decorators, name and bases. Empty if its body shares the line."""
    bases = [*node.bases, *(keyword.value for keyword in node.keywords)]
    last = max([node.lineno, *(base.end_lineno or 0 for base in bases)])
    first_member = lines_of(node.body[0]).start
    stop = first_member if last > node.lineno else min(last, first_member)
    return range(lines_of(node).start, stop)


def _accessors(node: ast.stmt) -> list[str]:
    """A property's setter has its getter's name, but is another function."""
    return [name for name in decorators(node) if name.endswith((".setter", ".deleter"))]


def _append_member(owner: _Target, member: _Snippet) -> None:
    assert isinstance(owner.node, ast.ClassDef)
    indent = indent_of(owner.document.lines[lines_of(owner.node.body[0]).start])
    owner.document.insert(owner.span.stop, ["", *member.lines(indent)])


def _needs(text: str, snippet: _Snippet) -> bool:
    """Whether the module `text` uses something that it lacks and `snippet` provides."""
    # `import xml.sax` binds `xml`, which an `import xml.dom` may have bound already.
    modules = snippet.node.names if isinstance(snippet.node, ast.Import) else []
    return not undefined_names(text).isdisjoint(snippet.names) or any(
        "." in module.name and f"{module.name}." in text and f"import {module.name}" not in text
        for module in modules
    )


def _insert(document: Document, snippet: _Snippet) -> None:
    """Add a top-level statement, at a place where the module can still be imported."""
    body, node = body_of(document.text), snippet.node
    if isinstance(node, Import):  # below the docstring and the opening imports
        end = next((i for i, n in enumerate(body) if not isinstance(n, Import | ast.Expr)), None)
        above = [n for n in body[:end] if isinstance(n, Import) or n is body[0]]
        document.insert(lines_of(above[-1]).stop if above else 0, snippet.lines(""))
        return
    # Below what it needs at import time, and above the first statement that uses it.
    needs = set() if isinstance(node, Function) and not decorators(node) else _names_read(node)
    earliest = max((i + 1 for i, n in enumerate(body) if needs & set(bound_names(n))), default=0)
    user = next((n for n in body[earliest:] if _names_read(n) & set(snippet.names)), None)
    if user is None:
        document.insert(len(document.lines), ["", "", *snippet.lines("")])
    else:
        document.insert(lines_of(user).start, [*snippet.lines(""), "", ""])


def _names_read(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
