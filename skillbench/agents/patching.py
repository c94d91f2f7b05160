"""Apply a reply's edits to a tree."""

import re
from collections.abc import Callable, Iterator, Sequence

from miners.tree import FILE, SYMLINK, Blob, Changes, Tree, is_safe, parents
from skillbench.agents.document import Document, EditError, indent_of, reindent
from skillbench.agents.excerpt import Excerpt
from skillbench.agents.replies import Code, Deletion, Edit, Replacement
from skillbench.agents.splicing import Splicer

NOT_APPLIED = "edit does not apply"
MAX_NAME = 200  # bytes in a new file's path

# Ever looser ways to compare lines. The first that finds anything is used.
_COMPARISONS: list[Callable[[str], str]] = [str, str.rstrip, str.strip]


_Place = tuple[str, range, list[str]]  # a file, the lines to replace, and their replacement


class Patcher:
    def __init__(self, tree: Tree, excerpt: Excerpt, statement: str) -> None:
        self._tree, self._excerpt, self._statement = tree, excerpt, statement
        self._documents = {p: Document(tree[p].read()) for p in excerpt.shown if p in tree}
        self._deleted: list[str] = []

    def apply(self, edits: Sequence[Edit]) -> Changes:
        """Apply one reply's edits, or raise `EditError`. Returns all changes so far."""
        if not edits:
            raise EditError("unreadable edit", "The reply holds no edit in a form that I can read.")
        earlier = {path: document.text for path, document in self._documents.items()}
        snippets: list[Code] = []
        written: set[str] = set()
        for edit in edits:
            if isinstance(edit, Replacement):
                self._replace(edit)
            elif isinstance(edit, Deletion):
                self._deleted.append(self._resolve(edit.path) or edit.path)
            elif not self._write_file(edit, written):
                snippets.append(Code(self._resolve(edit.path), edit.lines))
        python = {p: d for p, d in self._documents.items() if p.endswith((".py", ".pyi"))}
        splicer = Splicer(python, earlier, self._excerpt.shown, self._statement)
        splicer.splice(snippets)

        changes: dict[str, Blob | None] = {p: None for p in self._deleted if p in self._tree}
        for path, document in self._documents.items():
            if document.text != document.original or path not in self._tree:
                mode = self._tree[path].mode if path in self._tree else FILE
                changes[path] = Blob.of(document.encode(), mode)
        if not changes and snippets and (problem := splicer.problem()):
            raise problem
        return changes

    def _resolve(self, path: str | None) -> str | None:
        """The file that the model means, allowing for a shortened or a made-up prefix."""
        if path is None or (path := path.removeprefix("./")) in self._tree:
            return path
        known = [*self._excerpt.shown, *self._excerpt.created]
        matches = [p for p in known if f"/{p}".endswith(f"/{path}") or path.endswith(f"/{p}")]
        return matches[0] if len(matches) == 1 else path

    def _open(self, path: str) -> Document:
        if path not in self._documents:
            blob = self._tree.get(path)
            others = self._tree.keys() | self._documents.keys()
            clashes = any(p in others for p in parents(path)) or any(
                other.startswith(path + "/") for other in others
            )
            unusable = not is_safe(path) or (blob is None and len(path.encode()) > MAX_NAME)
            if unusable or clashes or (blob and blob.mode == SYMLINK):
                raise EditError(NOT_APPLIED, f"{path} is not a file that can be edited.")
            self._documents[path] = Document(blob.read() if blob else b"")
        return self._documents[path]

    def _write_file(self, code: Code, written: set[str]) -> bool:
        """Take `code` as a whole file, if it is for a new one or one shown whole and not Python."""
        path, created = self._resolve(code.path), self._excerpt.created
        if path is None and len(created) == 1 and not self._excerpt.shown:
            path = created[0]
        if path is None or path in written:
            return False
        if path not in created:
            if path.endswith((".py", ".pyi")) or path not in self._excerpt.shown:
                return False
            if len(self._excerpt.shown[path]) < self._open(path).original.count("\n"):
                return False
        document = self._open(path)
        document.replace(range(len(document.lines)), code.lines)
        written.add(path)
        return True

    def _replace(self, edit: Replacement) -> None:
        path = self._resolve(edit.path)
        if not any(map(str.strip, edit.old)):
            paths = [path] if path else [*self._excerpt.shown, *self._excerpt.created]
            if len(paths) != 1:
                raise EditError(NOT_APPLIED, "Put the file's path above the lines to add.")
            document = self._open(paths[0])
            end = len(document.lines)
            document.insert(end if edit.line is None else min(max(edit.line, 0), end), edit.new)
            return
        named = [path] if path and (path in self._tree or path in self._documents) else []
        for name in named:
            self._open(name)
        # The text identifies the place better than a label does, so the other files come second.
        for paths in (named, list(self._documents)):
            for find in (self._find_lines, self._find_fragment):
                if places := find(edit, paths):
                    found, span, lines = self._choose(places, edit)
                    self._documents[found].replace(span, lines)
                    return
        first = next(line.strip() for line in edit.old if line.strip())
        raise EditError(NOT_APPLIED, f"The lines to replace, from `{first}`, are not in the code.")

    def _find_lines(self, edit: Replacement, paths: list[str]) -> list[_Place]:
        old, new = _trim(edit.old, edit.new)
        for key in _COMPARISONS:
            wanted = list(map(key, old))
            places = []
            for path in paths:
                lines = self._documents[path].lines
                for start in _occurrences(wanted, list(map(key, lines))):
                    was, now = indent_of(old[0]), indent_of(lines[start])
                    moved = [reindent(line, was, now) for line in new]
                    places.append((path, range(start, start + len(old)), moved))
            if places:
                return places
        return []

    def _find_fragment(self, edit: Replacement, paths: list[str]) -> list[_Place]:
        """Part of one line, replaced within that line."""
        if len(edit.old) != 1 or len(edit.new) != 1:
            return []
        pattern = re.compile(rf"(?<!\w){re.escape(edit.old[0].strip())}(?!\w)")
        return [
            (path, range(i, i + 1), [line[: m.start()] + edit.new[0].strip() + line[m.end() :]])
            for path in paths
            for i, line in enumerate(self._documents[path].lines)
            for m in pattern.finditer(line)
        ]

    def _choose(self, places: list[_Place], edit: Replacement) -> _Place:
        def origin(place: _Place) -> int | None:
            return self._documents[place[0]].origins[place[1].start]

        shown = [p for p in places if origin(p) in self._excerpt.shown.get(p[0], ())] or places
        if len(shown) > 1 and edit.line is not None:
            line = edit.line
            return min(shown, key=lambda place: abs((origin(place) or place[1].start) - line))
        if len(shown) > 1:
            raise EditError(NOT_APPLIED, f"The lines to replace occur {len(shown)} times.")
        return shown[0]


def _trim(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    """Drop the blank lines around `old`, and the same ones around `new`."""
    old, new = list(old), list(new)
    for end in (0, -1):
        while not old[end].strip():
            old.pop(end)
            if new and not new[end].strip():
                new.pop(end)
    return old, new


def _occurrences(wanted: list[str], lines: list[str]) -> Iterator[int]:
    for start, line in enumerate(lines):
        if line == wanted[0] and lines[start : start + len(wanted)] == wanted:
            yield start
