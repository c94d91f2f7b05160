"""Splice a reply's Python statements into the modules that they are meant for."""

import ast
import builtins
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from skillbench.agents.document import Document, indent_of
from skillbench.agents.edit.blocks import filled_in
from skillbench.agents.edit.replies import CodeBlock, EditError
from skillbench.agents.edit.splicing import imports
from skillbench.agents.edit.splicing.statements import (
    Assignment,
    Definition,
    Snippet,
    Target,
    TargetId,
    are_in_step,
    code_lines,
    fits,
    is_constant,
    is_same,
    is_stub,
    key_of,
    names_read,
    needed_to_load,
    needs,
    signature,
    snippets_in,
    targets,
)
from skillbench.outline import Import, body_of, bound_names, decorators, lines_of, undefined_names

_ALWAYS_DEFINED = {*dir(builtins), "__file__", "__path__"}
_DEFINES = re.compile(r"^\s*(?:async )?(?:def|class) (\w+)", re.MULTILINE)


class Splicer:
    """Splices in one reply. `earlier` has the files before any of that reply's edits."""

    def __init__(
        self,
        documents: Mapping[str, Document],
        earlier: Mapping[str, Document],
        task_statement: str,
        files: Collection[str],
    ) -> None:
        self._documents, self._task_statement, self._files = documents, task_statement, files
        self._earlier = {path: document.text for path, document in earlier.items()}
        self._before = {
            t.id: t.node for p in documents if p in earlier for t in targets(p, earlier[p])
        }
        self._patched = self._changed()  # by a diff, a SEARCH block or a whole file
        self._claimed: set[TargetId] = set()

    def splice(self, blocks: Sequence[CodeBlock]) -> bool:
        """Say whether any statement had a place. Raises `EditError` if one can't be parsed."""
        parsed = [snippets_in(block) for block in blocks]
        leftovers = [self._rewrite_from(snippets or []) for snippets in parsed]
        pending = [snippet for snippets in leftovers for snippet in snippets]
        count = len(pending)
        subjects = {part for _, name, _ in self._changed() for part in name.split(".")}
        subjects |= {name for s in pending for name in s.names if self._is_requested(s, name)}
        examples = {id(node) for left in leftovers for node in _examples(left, subjects)}
        # Adding one can make another needed, as a helper needs its import.
        while added := next((s for s in pending if self._add(s, id(s.node) in examples)), None):
            pending.remove(added)
        for block, snippets in zip(blocks, parsed, strict=True):
            if snippets is None:
                self._raise_unless_redone(block)
        return bool(self._claimed) or len(pending) < count

    def _all_targets(self) -> Iterator[Target]:
        return (t for path, document in self._documents.items() for t in targets(path, document))

    def _changed(self) -> set[TargetId]:
        """The statements that this reply has changed or added."""
        return {
            target.id
            for path, document in self._documents.items()
            if document.text != self._earlier.get(path)
            for target in targets(path, document)
            if not is_same(target.node, self._before.get(target.id))
        }

    def _raise_unless_redone(self, block: CodeBlock) -> None:
        """Broken code matters, unless it is a sketch or the reply has another version of it."""
        names = set(_DEFINES.findall(block.text))
        changed = {name.rpartition(".")[2].split(" ")[0] for _, name, _ in self._changed()}
        shown = {name for t in self._all_targets() if t.is_shown for name in bound_names(t.node)}
        is_sketch = "..." in block.text or block.text.rstrip().endswith(":")
        if names and (not changed or (names & shown - changed and not is_sketch)):
            raise EditError("syntax error", "The code in the reply is not valid Python.")

    # Replacing what exists

    def _rewrite_from(self, snippets: list[Snippet]) -> list[Snippet]:
        """Put in one block's statements that replace others, and return the rest."""
        owner, leftovers = None, []
        for snippet in snippets:
            if target := self._target_of(snippet):
                if snippet.is_member:  # new members beside it belong to the same class
                    owner = target.owner
                self._rewrite(target, snippet)
            else:
                leftovers.append(snippet)
        return [replace(snippet, owner=owner or snippet.owner) for snippet in leftovers]

    def _target_of(self, snippet: Snippet, inside: Target | None = None) -> Target | None:
        """The statement that `snippet` replaces, anywhere or `inside` one class."""

        def is_in_scope(target: Target) -> bool:
            if inside:
                return target.path == inside.path and target.owner == inside.name
            if not isinstance(snippet.node, Definition):  # flush left, it is the module's own
                return target.is_shown and (
                    snippet.node.col_offset > 0 or not target.owner or is_alone
                )
            if snippet.is_member and snippet.owner in classes:
                return target.owner == snippet.owner
            # Code that was not shown is replaced only if no other class can be meant.
            return target.is_shown or target.owner == (snippet.owner if snippet.is_member else "")

        key = key_of(snippet.node)
        classes = {target.name for target in self._classes() if target.is_shown}
        is_alone = not any(isinstance(node, Definition) for node in snippet.siblings)
        options = [
            target
            for target in self._all_targets()
            if target.key == key and is_in_scope(target) and fits(target, snippet)
        ]
        return max(reversed(options), key=lambda t: self._likeness(t, snippet), default=None)

    def _likeness(self, target: Target, snippet: Snippet) -> tuple[float, ...]:
        """For choosing among statements with one key. The strongest signs come first."""
        old, new = code_lines(target.node), code_lines(snippet.node)
        return (
            not target.is_nested,
            are_in_step(target, snippet),
            target.is_shown,
            bool(target.owner) == snippet.is_member,
            target.path == snippet.path,
            target.owner == snippet.owner,
            signature(target.node) == signature(snippet.node),
            old == new or target.id not in self._claimed,
            len(old & new) / len(old | new),
        )

    def _rewrite(self, target: Target, snippet: Snippet) -> None:
        if isinstance(target.node, ast.ClassDef) and isinstance(snippet.node, ast.ClassDef):
            self._merge_class(target, snippet)
        elif not self._is_only_a_mention(target, snippet):
            lines = filled_in(target.document, target.span, snippet.lines(target.indent))
            target.document.replace(target.span, lines)
        self._claimed.add(target.id)

    def _is_only_a_mention(self, target: Target, snippet: Snippet) -> bool:
        """Whether `snippet` is a stub, a quotation of the old code, or a summary of a patch."""
        before = self._before.get(target.id)
        if target.id in self._patched or (is_stub(snippet.node) and not is_stub(target.node)):
            return True
        if before and not is_same(target.node, before):  # then even a shortened one is a quotation
            return code_lines(snippet.node) <= code_lines(before) | {"    ..."}
        return is_same(snippet.node, before)

    def _merge_class(self, target: Target, snippet: Snippet) -> None:
        """A class in a reply often has only the members that change, so the rest are kept."""
        assert isinstance(target.node, ast.ClassDef)
        assert isinstance(snippet.node, ast.ClassDef)
        document, body = target.document, snippet.node.body
        old, new = _header_of(target.node), _header_of(snippet.node)
        is_new = signature(snippet.node) != signature(self._before.get(target.id, target.node))
        if old and new and is_new and document.is_shown(old):
            document.replace(old, snippet.lines(target.indent, new))
        above = ""
        for node in body:
            member = replace(snippet, node=node, siblings=body)
            # The class is looked up again each time, since every edit moves its lines.
            owner = next((found for found in self._classes() if found.id == target.id), None)
            if owner and (existing := self._target_of(member, inside=owner)):
                self._rewrite(existing, member)
            elif owner and not isinstance(node, ast.Pass) and not is_constant(node):
                _add_member(owner, member, above)
            elif owner and node is body[0] and ast.get_docstring(snippet.node):
                _replace_docstring(owner, member)
            above = key_of(node) or above

    def _classes(self) -> list[Target]:
        return [t for t in self._all_targets() if isinstance(t.node, ast.ClassDef)]

    # Adding what is new

    def _add(self, snippet: Snippet, is_example: bool) -> bool:
        """Add `snippet` if it is wanted, and say whether it was."""
        if snippet.is_member:
            owner = None if is_example else self._class_for(snippet)
            if owner:
                _add_member(owner, snippet)
            return owner is not None
        paths = sorted(
            self._documents, key=lambda p: (p != snippet.path, p.endswith("__init__.py"))
        )
        if isinstance(snippet.node, Import):
            return any(self._add_import(snippet, path, is_example) for path in paths)
        if is_example and not _ALWAYS_DEFINED.isdisjoint(snippet.names):
            return False
        path = next((p for p in paths if needs(self._documents[p].text, snippet.node)), None)
        if path is None and self._is_wanted(snippet, is_example):
            path = next((p for p in paths if self._can_run(snippet, p)), None)
        if path:
            _insert(self._documents[path], snippet)
        return path is not None

    def _is_wanted(self, snippet: Snippet, is_example: bool) -> bool:
        """Whether to add a statement that no other code needs."""
        node = snippet.node
        if any(self._is_requested(snippet, name) for name in snippet.names):
            return True
        if is_example or is_constant(node) or is_stub(node, ("...", "pass")):
            return "overload" in key_of(node)
        if not isinstance(node, Definition):
            return node.col_offset == 0 and not isinstance(node, ast.Return | ast.Raise)
        # A decorator or a base class may register it. Otherwise it is no edit by itself.
        return bool(node.decorator_list or getattr(node, "bases", None) or self._changed())

    def _can_run(self, snippet: Snippet, path: str) -> bool:
        """Whether the module lacks `snippet`, and it or the reply has what that needs to load."""
        text, names = self._documents[path].text, set(snippet.names)
        body = body_of(text)
        # A block of bare statements may point out some lines of a function.
        is_bare = not any(isinstance(node, Definition) for node in snippet.siblings)
        known = (node for top in body for node in (ast.walk(top) if is_bare else [top]))
        if any(isinstance(n, type(snippet.node)) and is_same(snippet.node, n) for n in known):
            return False
        for node in (n for n in body if not self._documents[path].is_shown(lines_of(n))):
            is_bound = isinstance(node, Assignment | Import) and set(bound_names(node)) & names
            if is_bound:  # the model guesses at what it was not shown
                return False
        defined = {name for node in [*body, *snippet.siblings] for name in bound_names(node)}
        missing = needed_to_load(snippet.node) - defined - _ALWAYS_DEFINED
        return "*" in defined or not missing & undefined_names(
            f"{text}\n{ast.unparse(snippet.node)}"
        )

    def _class_for(self, member: Snippet) -> Target | None:
        """Of the classes shown, the one that the reply names, or else one that uses `member`."""
        use = f".{''.join(member.names[:1])}"
        return max(
            (found for found in self._classes() if found.is_shown),
            key=lambda c: (
                c.name == member.owner,
                use in ast.unparse(c.node),
                c.path == member.path,
            ),
            default=None,
        )

    def _is_requested(self, snippet: Snippet, name: str) -> bool:
        """Whether the task mentions `name`. If its tests define it, only the title counts."""
        is_variable = not (name.isupper() or isinstance(snippet.node, Definition | Import))
        if not name.isidentifier() or name.startswith(("test_", "Test")) or is_variable:
            return False
        text = self._task_statement
        if name in _DEFINES.findall(text):
            text = text.partition("\n")[0]
        return name != "_" and bool(re.search(rf"\b{name}\b", text))

    def _add_import(self, snippet: Snippet, path: str, is_example: bool) -> bool:
        """Add those of an import's names that the module at `path` lacks, or binds otherwise."""
        assert isinstance(snippet.node, Import)
        document, wanted, has_rebound = self._documents[path], [], False
        is_here = snippet.path == path or snippet.path not in self._documents
        for single in imports.singles(snippet.node):
            (name,), (alias,) = bound_names(single), single.names
            binders = [n for n in body_of(document.text) if name != "*" and name in bound_names(n)]
            if imports.has_import(document, single):
                continue
            if needs(document.text, single):
                wanted.append(alias)
            elif binders and (alias.asname or "." not in alias.name):
                if is_here and isinstance(old := binders[-1], Import) and not is_example:
                    has_rebound |= imports.rebind(path, document, old, single, self._claimed)
            elif path.endswith("__init__.py") and self._is_requested(snippet, name):
                wanted += [alias] if snippet.path == path or len(self._documents) == 1 else []
            elif is_here and not is_example and imports.exists(single, self._files):
                # What nothing reads is imported for its side effects, or to export it.
                is_read = any(name in names_read(node) for node in snippet.siblings)
                wanted += [] if is_read else [alias]
        if wanted == snippet.node.names:
            imports.insert_import(document, snippet.lines(""))
        elif wanted:
            imports.insert_import(document, [ast.unparse(imports.with_names(snippet.node, wanted))])
        return bool(wanted) or has_rebound


def _examples(snippets: list[Snippet], subjects: set[str]) -> list[ast.stmt]:
    """Those statements of one block that test or try out the `subjects`, and their set-up."""

    def is_example(node: ast.stmt) -> bool:
        if isinstance(node, Import):
            is_for_tests = imports.root_of(node) in ("pytest", "unittest", "doctest")
            return is_for_tests or not subjects.isdisjoint(bound_names(node))
        if isinstance(node, Definition):
            is_test = re.match(r"test(_|$)|Test|setUp|tearDown", node.name)
            return bool(is_test or {"pytest", "unittest"} & needed_to_load(node))
        inner = list(ast.walk(node))
        called = {n.func for n in inner if isinstance(n, ast.Call)}
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            called = {node.value.func}  # `register(Plugin())` does not try out `Plugin`
        calls = {name for function in called for name in re.findall(r"\w+", ast.unparse(function))}
        is_main = isinstance(node, ast.If) and "__name__" in names_read(node.test)
        checks = any(isinstance(n, ast.Assert) for n in inner)
        return is_main or checks or bool(calls & {"print", *subjects})

    def variables(node: ast.stmt) -> set[str]:
        return set() if isinstance(node, Definition) else set(bound_names(node))

    examples = [snippet.node for snippet in snippets if is_example(snippet.node)]
    for example in examples:  # which grows
        examples += (
            node
            for node in (snippet.node for snippet in snippets)
            if node not in examples and not isinstance(node, Definition)
            if variables(node) & names_read(example)
            or (variables(example) - subjects) & names_read(node)
        )
    return examples


def _header_of(node: ast.ClassDef) -> range:
    """The lines of a class's decorators, name and bases. Empty if its body shares the line."""
    bases = [*node.bases, *(keyword.value for keyword in node.keywords)]
    last = max([node.lineno, *(base.end_lineno or 0 for base in bases)])
    first_member = lines_of(node.body[0]).start
    stop = first_member if last > node.lineno else min(last, first_member)
    return range(lines_of(node).start, stop)


def _replace_docstring(owner: Target, docstring: Snippet) -> None:
    assert isinstance(owner.node, ast.ClassDef)
    first = lines_of(owner.node.body[0])
    is_alone = docstring.source[docstring.node.lineno - 1].lstrip().startswith(("'", '"', "r"))
    if is_alone and first.start >= owner.node.lineno:
        lines = docstring.lines(indent_of(owner.document.lines[first.start]))
        owner.document.replace(first if ast.get_docstring(owner.node) else first[:0], lines)


# Where a new statement goes


def _add_member(owner: Target, member: Snippet, above: str = "") -> None:
    """`above` is the key of the member before it. Order matters, as among a dataclass's fields."""
    assert isinstance(owner.node, ast.ClassDef)
    body, is_field = owner.node.body, not isinstance(member.node, Definition)
    lines = member.lines(indent_of(owner.document.lines[lines_of(body[0]).start]))
    keys = [key_of(node) for node in member.siblings]
    later = keys[member.siblings.index(member.node) + 1 :]
    below = next((n for n in body if key_of(n) and key_of(n) in later), None)
    if implementation := _implementation(member.node, body):
        owner.document.insert(lines_of(implementation).start, [*lines, ""])
    elif is_field and isinstance(below, Assignment):
        owner.document.insert(lines_of(below).start, lines)
    else:
        previous = next((n for n in reversed(body) if above and key_of(n) == above), body[-1])
        gap = [] if is_field and not isinstance(previous, Definition) else [""]
        owner.document.insert(lines_of(previous).stop, [*gap, *lines])


def _implementation(overload: ast.stmt, body: list[ast.stmt]) -> ast.stmt | None:
    """An overload goes above this."""
    return next((node for node in body if f"{key_of(node)} overload" == key_of(overload)), None)


def _insert(document: Document, snippet: Snippet) -> None:
    """Add a top-level statement, at a place where the module can still be imported."""
    body, node = body_of(document.text), snippet.node
    if isinstance(node, ast.If | ast.Try) and isinstance(node.body[0], Import):
        return imports.insert_import(document, snippet.lines(""))
    # Below what it needs, and above what uses it or follows it in the reply. Routes go in order.
    needed = needed_to_load(node) | set(snippet.names) - {"_"}
    later = snippet.siblings[snippet.siblings.index(node) + 1 :]
    followers = {(key_of(n), *signature(n)) for n in later if key_of(n) and decorators(node)}
    earliest = max((i + 1 for i, n in enumerate(body) if needed & set(bound_names(n))), default=0)
    below = _implementation(node, body) or next(
        (
            other
            for other in body[earliest:]
            if names_read(other) & set(snippet.names) - {"_"}
            or (key_of(other), *signature(other)) in followers
            or key_of(other).startswith("If __name__")
        ),
        None,
    )
    if below is None:
        return document.insert(len(document.lines), ["", "", *snippet.lines("")])
    return document.insert(lines_of(below).start, [*snippet.lines(""), "", ""])
