"""Apply a reply's edits to a tree: replacements of lines, whole files, and deletions.

A code block that is not a whole file is left to `splicing.py`.
"""

import ast
import builtins
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from miners.tree import FILE, SYMLINK, Blob, Changes, Tree, is_safe, parents
from skillbench.agents.document import Document, indent_of, reindent
from skillbench.agents.edit.excerpt import Excerpt, is_python
from skillbench.agents.edit.replies import CodeBlock, Deletion, Edit, EditError, Replacement
from skillbench.agents.edit.splicing import Import, Splicer
from skillbench.diffs import opcodes
from skillbench.outline import body_of, bound_names, undefined_names

MAX_PATH = 200  # bytes in a new file's path
NOT_APPLIED = "edit does not apply"

# Ever looser ways to compare lines. The first that finds a match is used.
_COMPARISONS: list[Callable[[str], str]] = [str, str.rstrip, str.strip]


class Patcher:
    """Applies one reply after another. `excerpt` and `statement` are what the model was shown."""

    def __init__(self, tree: Tree, excerpt: Excerpt, statement: str) -> None:
        self._tree, self._excerpt, self._statement = tree, excerpt, statement
        self._documents = {
            path: Document(tree[path].read(), shown)
            for path, shown in excerpt.shown.items()
            if path in tree
        }
        self._deleted: list[str] = []

    def apply(self, edits: Sequence[Edit]) -> Changes:
        """Apply one reply's edits, or raise `EditError`. Returns all changes so far."""
        if not edits:
            raise EditError("unreadable edit", "The reply holds no edit in a form that I can read.")
        edits = [replace(edit, path=self._resolve(edit.path)) for edit in edits]
        earlier = {path: document.text for path, document in self._documents.items()}

        self._deleted += (edit.path for edit in edits if isinstance(edit, Deletion) and edit.path)
        self._replace_all([edit for edit in edits if isinstance(edit, Replacement)])
        blocks = [edit for edit in edits if isinstance(edit, CodeBlock)]
        snippets = self._write_whole_files(blocks, earlier)
        python = {path: document for path, document in self._documents.items() if is_python(path)}
        splicer = Splicer(python, earlier, self._statement)
        splicer.splice(snippets)

        changes = self._changes()
        if snippets and not changes:
            splicer.raise_if_unusable()
        return changes

    def _changes(self) -> Changes:
        changes: dict[str, Blob | None] = {p: None for p in self._deleted if p in self._tree}
        for path, document in self._documents.items():
            if document.text != document.original or path not in self._tree:
                mode = self._tree[path].mode if path in self._tree else FILE
                changes[path] = Blob.of(document.encode(), mode)
        return changes

    def _resolve(self, path: str | None) -> str | None:
        """The file that the model means, even if it has dropped some folders or made some up."""
        known = self._excerpt.paths
        if path is None:
            return known[0] if len(known) == 1 else None
        path = path.removeprefix("./")
        if path in self._tree:
            return path
        matches = [p for p in known if f"/{p}".endswith(f"/{path}") or path.endswith(f"/{p}")]
        return matches[0] if len(matches) == 1 else path

    def _open(self, path: str) -> Document:
        if path not in self._documents:
            if not self._can_edit(path):
                raise EditError(NOT_APPLIED, f"{path} is not a file that can be edited.")
            self._documents[path] = Document(self._tree[path].read() if path in self._tree else b"")
        return self._documents[path]

    def _can_edit(self, path: str) -> bool:
        files = self._tree.keys() | self._documents.keys()
        is_inside_a_file = any(folder in files for folder in parents(path))
        is_a_folder = any(file.startswith(path + "/") for file in files)
        if not is_safe(path) or is_inside_a_file or is_a_folder:
            return False
        if path in self._tree:
            return self._tree[path].mode != SYMLINK
        return len(path.encode()) <= MAX_PATH

    def _replace_all(self, edits: list[Replacement]) -> None:
        applied = []
        for edit in edits:
            old, new = set(map(str.strip, edit.old)), set(map(str.strip, edit.new))
            effect = (old - new, new - old)
            if self._replace(edit):
                applied.append(effect)
            elif effect not in applied:  # a reply may give one edit twice, in different forms
                first = next(line.strip() for line in edit.old if line.strip())
                raise EditError(
                    NOT_APPLIED, f"The lines to replace, from `{first}`, are not in the code."
                )

    def _replace(self, edit: Replacement) -> bool:
        """Apply `edit` if its old lines can be found, and say whether they were."""
        if not any(map(str.strip, edit.old)):
            self._insert(edit)
            return True
        path = edit.path
        is_known = path in self._tree or path in self._documents
        if path and is_known and _replace_in([self._open(path)], edit):
            return True
        return _replace_in(self._documents.values(), edit)  # models often name the wrong file

    def _insert(self, edit: Replacement) -> None:
        """With no old lines to look for, go by the line number, or else add to the file's end."""
        if edit.path is None:
            raise EditError(NOT_APPLIED, "Put the file's path above the lines to add.")
        document = self._open(edit.path)
        end = len(document.lines)
        at = end if edit.line is None else min(max(edit.line, 0), end)
        blanks = len(edit.old) if document.lines[at : at + len(edit.old)] == edit.old else 0
        document.replace(range(at, at + blanks), edit.new)

    def _write_whole_files(
        self, blocks: list[CodeBlock], earlier: dict[str, str]
    ) -> list[CodeBlock]:
        """Write the blocks that are whole files, and return the others."""
        for path in self._excerpt.created:
            # Among examples and quoted tests, the new file is the block that defines the most.
            if options := [block for block in blocks if block.path == path]:
                best = max(options, key=lambda block: len(_defined_names("\n".join(block.lines))))
                self._open(path).rewrite(best.lines)
                blocks = [block for block in blocks if block is not best]
        others = []
        for block in blocks:
            path = block.path or ""
            document = self._documents.get(path)
            if document and _is_whole_file(block, document, earlier.get(path, "")):
                document.rewrite(block.lines)
            else:
                others.append(block)
        return others


# Finding the lines to replace


@dataclass(frozen=True)
class _Occurrence:
    """A place that has an edit's old lines."""

    document: Document
    span: range
    new_lines: list[str]

    @property
    def origin(self) -> int | None:
        return self.document.origins[self.span.start]


def _replace_in(documents: Collection[Document], edit: Replacement) -> bool:
    """Apply `edit` if its old lines are in one of `documents`, and say whether they were."""
    found = _find_lines(documents, edit) or _find_within_a_line(documents, edit)
    if not found:
        return False
    found = [place for place in found if place.origin in place.document.shown] or found
    if len(found) > 1 and edit.line is None:
        raise EditError(NOT_APPLIED, f"The lines to replace occur {len(found)} times.")
    stated = edit.line or 0
    nearest = min(found, key=lambda place: abs((place.origin or place.span.start) - stated))
    nearest.document.replace(nearest.span, nearest.new_lines)
    return True


def _find_lines(documents: Collection[Document], edit: Replacement) -> list[_Occurrence]:
    for key in _COMPARISONS:
        old, new = (edit.old, edit.new) if key is str else _trim(edit.old, edit.new)
        found = [
            _Occurrence(document, span, _indented(old, new, document.lines[span.start : span.stop]))
            for document in documents
            for span in _spans_of(list(map(key, old)), list(map(key, document.lines)))
        ]
        if found:
            return found
    return []


def _find_within_a_line(documents: Collection[Document], edit: Replacement) -> list[_Occurrence]:
    if len(edit.old) != 1 or len(edit.new) != 1:
        return []
    pattern = re.compile(rf"(?<!\w){re.escape(edit.old[0].strip())}(?!\w)")
    new = edit.new[0].strip()
    return [
        _Occurrence(document, range(i, i + 1), [line[: match.start()] + new + line[match.end() :]])
        for document in documents
        for i, line in enumerate(document.lines)
        for match in pattern.finditer(line)
    ]


def _indented(old: list[str], new: list[str], found: list[str]) -> list[str]:
    """`new`, indented to suit `found`, which is the file's own version of `old`.

    Models often lose the indent of the first line only, or one space from a hunk's context. So
    unchanged lines are taken from the file, and the rest are shifted as the last changed line is.
    """
    steps = opcodes(old, new, autojunk=False)
    shifts = [(indent_of(a), indent_of(b)) for a, b in zip(old, found, strict=True)]
    changed = [i for tag, a, b, _, _ in steps if tag != "equal" for i in range(a, b)]
    shift = shifts[max((i for i in changed if old[i].strip()), default=-1)]
    if not changed and len(shift[1]) - len(shift[0]) == 1:  # only the context lost its space
        shift = ("", "")
    lines: list[str] = []
    for tag, old_start, old_stop, new_start, new_stop in steps:
        if tag == "equal":
            lines += found[old_start:old_stop]
            continue
        for i in range(new_start, new_stop):
            replaces_first_line = i == 0 and tag == "replace"
            lines.append(reindent(new[i], *(shifts[0] if replaces_first_line else shift)))
    return lines


def _trim(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    """Drop the blank lines around `old`, and as many of those around `new`."""
    old, new = list(old), list(new)
    for end in (0, -1):
        while not old[end].strip():
            old.pop(end)
            if new and not new[end].strip():
                new.pop(end)
    return old, new


def _spans_of(wanted: list[str], lines: list[str]) -> Iterator[range]:
    for start, line in enumerate(lines):
        if line == wanted[0] and lines[start : start + len(wanted)] == wanted:
            yield range(start, start + len(wanted))


# Telling a whole file from a part of one


def _is_whole_file(block: CodeBlock, document: Document, earlier: str) -> bool:
    """`earlier` is the file's text before this reply."""
    text = "\n".join(block.lines)
    is_quotation = text.split() == earlier.split()
    is_already_edited = document.text != earlier
    if is_quotation or is_already_edited or not document.is_shown_whole:
        return False
    return not is_python(block.path or "") or _is_whole_module(text, earlier)


def _is_whole_module(new: str, old: str) -> bool:
    """Whether `new` can stand in for the module `old`, and is no excerpt or usage example."""
    new_body, old_body = body_of(new), body_of(old)
    defined, imported = _defined_names(old), _imported_names(new)
    added = set(map(ast.unparse, new_body)) - set(map(ast.unparse, old_body))
    return (
        _defined_names(new) >= defined
        and len(imported) >= len(_imported_names(old))
        and imported.isdisjoint(defined)
        and 2 * len(new_body) > len(old_body)
        and _count_members(new_body) >= _count_members(old_body)
        and not any(code.startswith(("print(", "assert ", "def test_")) for code in added)
        and new.count("...") <= old.count("...")
        and undefined_names(new) <= undefined_names(old) | set(dir(builtins))
    )


def _defined_names(text: str) -> set[str]:
    """What a module defines at its top level, apart from imports and tests."""
    body = [node for node in body_of(text) if not isinstance(node, Import)]
    names = {name for node in body for name in bound_names(node)}
    return {name for name in names if not name.startswith(("test_", "Test"))}


def _imported_names(text: str) -> set[str]:
    imports = [node for node in body_of(text) if isinstance(node, Import)]
    return {name for node in imports for name in bound_names(node)}


def _count_members(body: list[ast.stmt]) -> int:
    classes = (node for node in body if isinstance(node, ast.ClassDef))
    return sum(bool(bound_names(member)) for node in classes for member in node.body)
