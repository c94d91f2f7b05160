"""Apply a reply's edits to a tree: first its patches, and then its blocks of code."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from miners.code import is_code
from miners.tree import SYMLINK, Changes, Tree
from skillbench.agents.document import Document
from skillbench.agents.edit import blocks
from skillbench.agents.edit.draft import Draft
from skillbench.agents.edit.excerpt import Excerpt
from skillbench.agents.edit.matching import find
from skillbench.agents.edit.places import is_python
from skillbench.agents.edit.replies import UNREADABLE, CodeBlock, Edit, EditError, Replacement
from skillbench.agents.edit.splicing import declarations
from skillbench.agents.edit.splicing.python import Splicer

_SESSIONS = {"bash", "sh", "shell", "console", "output", "pycon"}  # commands, or what they print
_DATA_FILE = re.compile(r"\.(json|toml|ya?ml|ini|cfg|txt|csv|md|rst|html|css|sql)$")
_DEFINES = re.compile(r"\b(def|class|fn|func|function) |\) *\{$", re.MULTILINE)


class Patcher:
    """Applies one reply after another. `excerpt` and `statement` are what the model was shown."""

    def __init__(self, tree: Tree, excerpt: Excerpt, statement: str) -> None:
        self._draft = Draft(tree, excerpt.shown, excerpt.created, excerpt.places)
        self._created, self._asked, self._statement = excerpt.created, excerpt.places, statement
        self._earlier: dict[str, Document] = {}  # the files before this reply
        self.left_out: list[str] = []  # the last reply's lines of new code that found no place

    def apply(self, edits: Sequence[Edit]) -> Changes:
        """Apply one reply's edits, or raise `EditError`. Returns all changes so far."""
        if not edits:
            raise EditError(UNREADABLE, "The reply holds no edit in a form that I can read.")
        draft = self._draft
        self._earlier = {path: Document(draft.files[path].read()) for path in draft.documents}
        draft.patch([edit for edit in edits if not isinstance(edit, CodeBlock)])

        code = [replace(e, path=draft.resolve(e.path)) for e in edits if isinstance(e, CodeBlock)]
        code = [b for b in code if b.language not in _SESSIONS or (b.path or "").endswith("sh")]
        is_understood = self._place(self._write_whole_files(self._write_new_files(code)))
        if not (draft.changes or is_understood) and all(isinstance(e, CodeBlock) for e in edits):
            raise EditError(UNREADABLE, "The reply rewrites none of the functions shown.")
        known = "".join(d.text for d in [*self._earlier.values(), *draft.documents.values()])
        self.left_out = [line for block in code for line in blocks.missing_from(known, block)]
        return draft.changes

    def _is_untouched(self, path: str) -> bool:
        """Whether this reply has left the file as it was, so far."""
        return path in self._earlier and self._earlier[path].text == self._draft.open(path).text

    def _write_new_files(self, code: list[CodeBlock]) -> list[CodeBlock]:
        """Write the blocks that are new files, and return the others."""
        files = self._draft.files
        for path in dict.fromkeys(block.path for block in code if block.path):
            is_missing = path not in files or not files[path].read()
            if is_missing and (path in self._created or self._is_used(path, code)):
                # Among examples and quoted tests, the new file is the block that defines the most.
                best = max(
                    (block for block in code if block.path == path),
                    key=lambda block: (len(blocks.defined_names(block.text)), len(block.lines)),
                )
                self._draft.open(path).rewrite(best.lines)
                code = [block for block in code if block is not best]
        return code

    def _is_used(self, path: str, code: list[CodeBlock]) -> bool:
        """Whether other code imports or reads the file `path`, which tells it from an example."""
        name = posixpath.basename(path)
        stem = re.escape(name.partition(".")[0])
        use = re.compile(rf"\b(import|from|require|mod)\b.*\b{stem}\b|{re.escape(name)}")
        others = [block.text for block in code if block.path != path]
        others += (document.text for document in self._draft.documents.values())
        return bool((is_code(path) or _DATA_FILE.search(path)) and any(map(use.search, others)))

    def _write_whole_files(self, code: list[CodeBlock]) -> list[CodeBlock]:
        """Write the last new version of each whole file, and return the blocks that are none."""
        versions, others = {}, []
        for block in code:
            paths = (path for path in self._paths_for(block) if self._is_untouched(path))
            path = next((path for path in paths if self._is_whole_file(block, path)), None)
            if path is None:
                others.append(block)
            else:
                versions[path] = block.lines
        for path, lines in versions.items():
            document = self._draft.open(path)
            document.rewrite(blocks.filled_in(document, range(len(document.lines)), lines))
        return others

    def _paths_for(self, block: CodeBlock) -> list[str]:
        """The open files that `block` may be meant for."""
        paths = list(self._draft.documents)
        if block.language in ("python", "py"):
            paths = list(filter(is_python, paths)) or paths
        return sorted(paths, key=lambda path: path != block.path)

    def _is_whole_file(self, block: CodeBlock, path: str) -> bool:
        document = self._draft.open(path)
        if block.path != path and block.path in self._draft.files:
            return False
        if blocks.is_in(block, [document]):
            return False
        if is_python(path):
            return blocks.is_whole_module(block.text, document) and (
                block.path == path or bool(blocks.defined_names(document.text))
            )
        old, new = (declarations.declared(path, text) for text in (document.text, block.text))
        return new >= old and blocks.is_whole_text(block.lines, document.lines)

    def _place(self, code: list[CodeBlock]) -> bool:
        """Put in the blocks that are parts of files, and say whether any has a place."""
        draft, earlier = self._draft, self._earlier
        for path in (block.path for block in code if block.path and "test" not in block.path):
            if path in draft.files and path not in earlier and draft.files[path].mode != SYMLINK:
                earlier[path] = Document(draft.files[path].read())
                draft.open(path)
        quotations = [block for block in code if blocks.is_in(block, earlier.values())]
        guesses = [
            (block, guess)
            for before, block in pairwise([None, *code])
            if block and block not in quotations and (guess := self._guess(block, before))
        ]
        # Lines from inside a function must not be taken for a module's own.
        inner = [block for block, guess in guesses if self._is_indented(guess)]
        statements = [b for b in code if b not in [*quotations, *inner] or _DEFINES.search(b.text)]

        python = {path: d for path, d in draft.documents.items() if is_python(path)}
        others = {path: d for path, d in draft.documents.items() if path not in python}
        used = declarations.splice(statements, others, self._statement)
        statements = [
            b for b in statements if b not in used and {*self._paths_for(b)[:1]} & {*python}
        ]
        has_spliced = Splicer(python, earlier, self._statement, draft.files).splice(statements)

        # Beside a rewrite of its file, a fragment only explains that.
        untouched = [d for path, d in draft.documents.items() if self._is_untouched(path)]
        placed = [*used, *(b for b in statements if has_spliced and _DEFINES.search(b.text))]
        fragments = [g for block, g in guesses if block not in placed and find(untouched, g)]
        draft.save()
        # Of several versions of the same lines, the last counts.
        draft.patch(list({(g.path, *g.old): g for g in fragments}.values()))
        return bool(quotations or used or has_spliced)

    def _guess(self, block: CodeBlock, before: CodeBlock | None) -> Replacement | None:
        documents = self._draft.documents
        found = blocks.as_replacement(block, before, documents.values())
        return found or blocks.as_answer(block, self._asked, documents)

    def _is_indented(self, edit: Replacement) -> bool:
        found = find(self._draft.documents.values(), edit)
        return any(match.document.lines[match.matched[0]][0].isspace() for match in found)
