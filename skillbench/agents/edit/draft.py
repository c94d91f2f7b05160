"""A tree that is being edited, and how diffs and SEARCH/REPLACE blocks change it.

A well-formed diff is given to `git apply`. What git refuses is matched leniently.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from miners.tree import EXECUTABLE, FILE, SYMLINK, Blob, Changes, Tree, is_safe, parents
from skillbench.agents.document import Document
from skillbench.agents.edit.docstrings import docstring_lines, restore_docstrings
from skillbench.agents.edit.matching import Match, choose, find
from skillbench.agents.edit.places import Place
from skillbench.agents.edit.replies import (
    NOT_APPLIED,
    UNREADABLE,
    Diff,
    EditError,
    Replacement,
    SearchBlock,
)
from skillbench.workspace.patches import BadPatch, changes_of
from skillbench.workspace.trees import TooManyChanges

MAX_PATH = 200  # bytes in a new file's path

Patch = Replacement | SearchBlock | Diff


class Draft:
    """`shown` has the lines that the model saw of each file, and `created` the files to add.

    `asked` has the places that the model was told to change.
    """

    def __init__(
        self,
        tree: Tree,
        shown: Mapping[str, Collection[int]],
        created: Sequence[str] = (),
        asked: Sequence[Place] = (),
    ) -> None:
        self._tree, self.files = tree, dict(tree)
        self._known, self._asked = [*shown, *created], list(asked)
        self._touched: dict[str, None] = {}
        self._applied: list[Replacement] = []
        self.documents = {path: Document(tree[path].read()) for path in shown if path in tree}
        for path, document in self.documents.items():
            document.shown = set(shown[path]) - docstring_lines(document.original)

    @property
    def changes(self) -> Changes:
        """Those that are saved."""

        def is_same(old: Blob | None, new: Blob | None) -> bool:
            return old.mode == new.mode and old.holds(new.read()) if old and new else old is new

        files = ((path, self.files.get(path)) for path in self._touched)
        return {path: blob for path, blob in files if not is_same(self._tree.get(path), blob)}

    def resolve(self, path: str | None) -> str | None:
        """The file that the model means, even if it has dropped some folders or made some up."""
        if path is None:
            return self._known[0] if len(self._known) == 1 else None
        path = path.removeprefix("./")
        if path in self.files:
            return path
        matches = [p for p in self._known if f"/{p}".endswith(f"/{path}") or path.endswith(f"/{p}")]
        if len(matches) == 1:
            return matches[0]
        return inner if (inner := path.partition("/")[2]) in self.files else path

    def open(self, path: str) -> Document:
        if path not in self.documents:
            self._check(path)
            self.documents[path] = Document(self.files[path].read() if path in self.files else b"")
        return self.documents[path]

    def save(self, quoted: Collection[str] = ()) -> None:
        """Write the open documents. Lost docstrings come back, unless their lines are `quoted`."""
        for path, document in list(self.documents.items()):
            if document.text != document.original:
                restore_docstrings(document, quoted)
            old = self.files.get(path)
            if old is None or not old.holds(document.encode()):
                self._write(path, Blob.of(document.encode(), old.mode if old else FILE))

    def patch(self, edits: Sequence[Patch]) -> None:
        """Apply and save one reply's edits, or raise `EditError`."""
        self._applied = []
        for is_diff, group in groupby(edits, lambda edit: isinstance(edit, Diff)):
            run = list(group)
            if is_diff and self._git_applies([edit for edit in run if isinstance(edit, Diff)]):
                continue
            for edit in run:
                if isinstance(edit, Diff):
                    self._apply_diff(edit)
                else:
                    self._replace(edit.readings() if isinstance(edit, SearchBlock) else [edit])
            self._save_patched()

    def _save_patched(self) -> None:
        self.save({line.strip() for edit in self._applied for line in edit.old})

    def _write(self, path: str, blob: Blob | None) -> None:
        self._touched[path] = None
        document = self.documents.pop(path, None)
        if blob is None:
            self.files.pop(path, None)
            return
        self.files[path] = blob
        if document and blob.mode != SYMLINK:
            self.documents[path] = document.reopened(blob.read())

    def _check(self, path: str) -> None:
        if path in self.files:
            can_edit = self.files[path].mode != SYMLINK
        else:
            can_edit = _has_room(self.files.keys() | self.documents.keys(), path)
        if not can_edit:
            raise EditError(NOT_APPLIED, f"{path} is not a file that can be edited.")

    # Diffs

    def _git_applies(self, diffs: list[Diff]) -> bool:
        """Let git apply `diffs`, if it would do so in full and at the right places."""
        if not all(diff.text and self._is_plain(diff) for diff in diffs):
            return False
        named = {path for diff in diffs for path in (diff.source, diff.path) if path}
        named |= {self.resolve(diff.source) or "" for diff in diffs if diff.source}
        before = {path: self.files[path] for path in named & self.files.keys()}
        try:
            changes = changes_of("".join(diff.text for diff in diffs), before, "--unidiff-zero")
        except (BadPatch, TooManyChanges, UnicodeError):
            return False
        kept = [path for path in self.files if changes.get(path, True)]
        # Git drops a path's first folder, even if that is no `a/` or `b/`.
        if not all(path in named and _has_room(kept, path) for path in changes.keys() - before):
            return False
        for path, blob in changes.items():
            self._write(path, blob)
        self._applied += (hunk for diff in diffs for hunk in diff.hunks)
        return True

    def _is_plain(self, diff: Diff) -> bool:
        """Whether each hunk has just one likely place. Git knows nothing of headings."""
        path = self.resolve(diff.source) if diff.source else None
        if path not in self.files or path is None or self.files[path].mode == SYMLINK:
            return True
        if any(hunk.final_newline and hunk.line and not hunk.new for hunk in diff.hunks):
            return False  # git would match the start of the line above, and join it to the next
        document = self.documents.get(path) or Document(self.files[path].read())
        for found in filter(None, (find([document], hunk) for hunk in diff.hunks)):
            best, exact = choose(found), [match for match in found if match.is_exact]
            if not best.is_as_stated and exact != [best]:
                return False
        return True

    def _apply_diff(self, diff: Diff) -> None:
        if "binary" in diff.fields:
            raise EditError(NOT_APPLIED, f"The binary patch for {diff.path} does not apply.")
        source = self.resolve(diff.source) if diff.source else None
        is_moved = "rename to" in diff.fields or "copy to" in diff.fields
        if diff.path is None or is_moved:
            self._save_patched()
            if source is None or source not in self.files:
                raise EditError(NOT_APPLIED, f"{diff.source} does not exist.")
            blob = self.files[source]
            if "copy to" not in diff.fields:
                self._write(source, None)
            if diff.path is None:
                return
            self._check(diff.path)
            self._write(diff.path, blob)
        path = diff.path if source is None or is_moved else self.resolve(diff.path) or diff.path
        if source is None:
            self.open(path).rewrite([])
        for hunk in diff.hunks:
            self._replace([replace(hunk, path=path)])
        if (mode := diff.fields.get("new mode") or diff.fields.get("new file mode")) and (
            path in self.documents or path in self.files
        ):
            self._save_patched()
            self._write(path, replace(self.files[path], mode=EXECUTABLE if "755" in mode else FILE))

    # Replacements

    def _replace(self, readings: Iterable[Replacement]) -> None:
        """Apply the first reading whose old lines can be found."""
        edit = None
        for edit in map(self._as_asked, readings):
            if not any(map(str.strip, edit.old)):
                self._insert(edit)
            elif found := [match for match in self._find(edit) if not self._is_repeat(match)]:
                choose(found).apply()
            elif parts := edit.parts():
                for part in parts:
                    self._replace([part])
            elif not self._is_done(edit):
                continue
            self._applied.append(edit)
            return
        if edit is None:
            raise EditError(UNREADABLE, "A SEARCH block has no `=======` line.")
        first = next(line.strip() for line in edit.old if line.strip())
        raise EditError(NOT_APPLIED, f"The lines to replace, from `{first}`, are not in the code.")

    def _as_asked(self, edit: Replacement) -> Replacement:
        """An edit that repeats a place from the prompt means that place, and no look-alike."""
        quoted = _filled(edit.old)
        if edit.line is not None and (not quoted or any(m.is_as_stated for m in self._find(edit))):
            return edit
        for place in self._asked:
            is_quoted = quoted == _filled([*place.above, *place.old])
            is_quoted |= bool(quoted) and quoted == _filled(place.old)
            if is_quoted and self.resolve(edit.path) in (place.path, None):
                self._asked.remove(place)
                return replace(edit, path=place.path, line=place.span.stop - len(edit.old))
        return edit

    def _find(self, edit: Replacement) -> list[Match]:
        path = self.resolve(edit.path)
        is_known = path in self.files or path in self.documents
        found = find([self.open(path)], edit) if path and is_known else []
        return found or find(self.documents.values(), edit)  # models often name the wrong file

    def _copies(self, edit: Replacement) -> list[Match]:
        """Where the reply has made this change already, as when it gives it in two forms."""
        if _effect(edit) not in map(_effect, self._applied):
            return []
        return self._find(replace(edit, old=edit.new))

    def _is_done(self, edit: Replacement) -> bool:
        is_deleted = not edit.new and _effect(edit) in map(_effect, self._applied)
        return is_deleted or bool(self._copies(edit))

    def _is_repeat(self, match: Match) -> bool:
        """Whether `match` is only there because the same lines were added to it before."""
        return not match.is_as_stated and any(
            copy.document is match.document and set(copy.matched) > set(match.matched)
            for copy in self._copies(match.edit)
        )

    def _insert(self, edit: Replacement) -> None:
        """With no old lines to look for, go by the line number, or else add to the file's end."""
        is_named = edit.path in self.documents
        path = edit.path if is_named else self.resolve(edit.path)
        if path is None:
            raise EditError(NOT_APPLIED, "Put the file's path above the lines to add.")
        document = self.open(path)
        at = len(document.lines)
        if edit.line is not None:
            origins = enumerate(document.origins)
            at = next(
                (n for n, origin in origins if origin is not None and origin >= edit.line), at
            )
        blanks = len(edit.old) if document.lines[at : at + len(edit.old)] == edit.old else 0
        document.replace(range(at, at + blanks), edit.new)
        if edit.final_newline is not None:
            document.has_final_newline = edit.final_newline


def _filled(lines: list[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip()]


def _effect(edit: Replacement) -> tuple[set[str], set[str]]:
    """The lines that it removes and adds."""
    old, new = set(map(str.strip, edit.old)), set(map(str.strip, edit.new))
    return old - new, new - old


def _has_room(files: Collection[str], path: str) -> bool:
    """Whether a new file can have this path."""
    folders = set(parents(path))
    clashes = any(file in folders or file.startswith(path + "/") for file in files)
    return is_safe(path) and not clashes and len(path.encode(errors="replace")) <= MAX_PATH
