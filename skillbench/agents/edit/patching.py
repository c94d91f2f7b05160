"""Apply a reply's edits to a tree."""

from collections.abc import Sequence
from dataclasses import replace

from miners.tree import FILE, SYMLINK, Blob, Changes, Tree, is_safe, parents
from skillbench.agents.edit.document import NOT_APPLIED, Document, EditError
from skillbench.agents.edit.excerpt import Excerpt
from skillbench.agents.edit.replies import Code, Deletion, Edit, Replacement
from skillbench.agents.edit.searching import replace_in
from skillbench.agents.edit.snippets import is_whole_module, own_names
from skillbench.agents.edit.splicing import Splicer

MAX_NAME = 200  # bytes in a new file's path


class Patcher:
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
        snippets = self._write_files([edit for edit in edits if isinstance(edit, Code)], earlier)
        python = {path: document for path, document in self._documents.items() if _is_python(path)}
        splicer = Splicer(python, earlier, self._statement)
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
        known = [*self._excerpt.shown, *self._excerpt.created]
        if path is None:
            return known[0] if len(known) == 1 else None
        if (path := path.removeprefix("./")) in self._tree:
            return path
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

    def _replace_all(self, edits: list[Replacement]) -> None:
        applied = []
        for edit in edits:
            old, new = (set(map(str.strip, side)) for side in (edit.old, edit.new))
            if self._replace(edit):
                applied.append((old - new, new - old))
            elif (old - new, new - old) not in applied:  # else it is one edit, given in two forms
                first = next(line.strip() for line in edit.old if line.strip())
                raise EditError(
                    NOT_APPLIED, f"The lines to replace, from `{first}`, are not in the code."
                )

    def _replace(self, edit: Replacement) -> bool:
        path = edit.path
        if not any(map(str.strip, edit.old)):
            if path is None:
                raise EditError(NOT_APPLIED, "Put the file's path above the lines to add.")
            document = self._open(path)
            end = len(document.lines)
            at = end if edit.line is None else min(max(edit.line, 0), end)
            blanks = len(edit.old) if document.lines[at : at + len(edit.old)] == edit.old else 0
            document.replace(range(at, at + blanks), edit.new)
            return True
        is_known = path in self._tree or path in self._documents
        named = {path: self._open(path)} if path and is_known else {}
        # The text identifies the place better than a label does, so the other files come second.
        return replace_in(named, edit) or replace_in(self._documents, edit)

    def _write_files(self, blocks: list[Code], earlier: dict[str, str]) -> list[Code]:
        """Write the blocks that are whole files, and return the others."""
        for path in self._excerpt.created:
            # Among examples and quoted tests, the file is the block that defines the most.
            if options := [block for block in blocks if block.path == path]:
                best = max(options, key=lambda block: len(own_names(block.lines)))
                self._open(path).rewrite(best.lines)
                blocks = [block for block in blocks if block is not best]
        others = []
        for block in blocks:
            document = self._documents.get(block.path or "")
            if document and self._is_whole_file(block, document, earlier.get(block.path or "", "")):
                document.rewrite(block.lines)
            else:
                others.append(block)
        return others

    def _is_whole_file(self, block: Code, document: Document, earlier: str) -> bool:
        is_quotation = "\n".join(block.lines).split() == earlier.split()
        if is_quotation or document.text != earlier or not document.is_shown_whole:
            return False
        return not _is_python(block.path or "") or is_whole_module(block.lines, earlier)


def _is_python(path: str) -> bool:
    return path.endswith((".py", ".pyi"))
