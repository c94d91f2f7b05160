"""The tools that work on files. They run outside the sandbox, so every path is checked."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from heapq import nlargest
from itertools import islice
from operator import itemgetter
from pathlib import Path

from miners.mutate import syntax
from miners.tree import Blob, is_safe
from skillbench.agents.document import Document
from skillbench.agents.tools.protocol import ToolError
from skillbench.outline import definitions, parse, split_lines, syntax_error
from skillbench.skills import catalog
from skillbench.storage import MB
from skillbench.text import clip, count, printable, some
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import LITTER, MAX_DEPTH

MAX_FILE_BYTES = 8 * MB
MAX_WALKED, MAX_NAMED = 100_000, 200  # files
MAX_COMPARED = 5000  # names or lines, in the search for a similar one
MAX_WORDS, MAX_NEAR_LINES = 20, 5  # in a search that finds no exact match
MAX_LINE = 200  # characters of a search result
SHOWN_END = 60  # characters of a file that was written
SHOWN_AROUND, MAX_SHOWN = 3, 800  # lines on each side of an edit, and characters in all
MAX_OVERVIEW = 600  # characters
NOTE_ROOM = 100  # characters kept free for a note at the end of a result


class Files:
    """`room` is the most characters in a result."""

    def __init__(self, scratch: Scratch, room: int) -> None:
        self._root, self._room = scratch.host / "tree", room
        self._inside = str(scratch.inside / "tree")

    def name_of(self, path: str) -> str:
        """`path` from the tree's root, with links followed. The root's own name is empty."""
        if f"{path}/".startswith(f"{self._inside}/"):  # an absolute path, as commands print them
            path = "." + path.removeprefix(self._inside)
        if "\0" not in path and path.count("/") < MAX_DEPTH and not path.startswith(("/", "~/")):
            name = os.path.relpath(os.path.realpath(self._root / path), self._root)
            if name == "." or is_safe(name):
                return "" if name == "." else name
        raise ToolError(f"{path} is outside the project. Give a relative path, like src/main.py.")

    def overview(self) -> str:
        return clip(self._listing("", MAX_OVERVIEW), MAX_OVERVIEW)

    def names(self) -> Sequence[str]:
        """The project's files, or none if there are too many for a grammar to list."""
        names = sorted(islice(self._walk(""), MAX_NAMED + 1))
        return names if len(names) <= MAX_NAMED else []

    def list(self, path: str = "") -> str:
        if (self._root / (start := self._existing(path))).is_file():
            raise ToolError(f"{path} is a file. Read it to see what it holds.")
        return self._listing(start, self._room) or "There are no files."

    def search(self, text: str, path: str = "") -> str:
        if not text.strip():
            raise ToolError("Give some text to search for.")
        names = sorted(self._walk(self._existing(path)))
        found, size = [], 0
        for place, line in self._lines(names):
            if text.casefold() in line.casefold():
                found.append(_hit(place, line))
                size += len(found[-1]) + 1
                if size > self._room - NOTE_ROOM:
                    return "\n".join([*found[:-1], "[There are more. Narrow the search.]"])
        found = found or ["No line holds that text.", *self._with_words_of(text, names)]
        if named := [n for n in names if f"/{n}".lower().endswith(f"/{text.strip().lower()}")]:
            found.append(f"A file has that name: {some(named)}. Read it to see what it holds.")
        return "\n".join(found)

    def read(self, path: str, line: int = 1) -> str:
        lines = split_lines(self._text(self._existing(path)))
        if not lines:
            return "The file is empty."
        if line > len(lines):
            return f"[It has only {count(len(lines), 'line')}. From line 1:]\n{self.read(path)}"
        stop, size = line, len(lines[line - 1])
        while stop < len(lines) and size + len(lines[stop]) + 1 < self._room - NOTE_ROOM:
            size += len(lines[stop]) + 1
            stop += 1
        text = "\n".join(lines[line - 1 : stop])
        if stop < len(lines):
            text += f'\n[Lines {line}-{stop} of {len(lines)}. Read on with "line": {stop + 1}.]'
        return text

    def write(self, path: str, content: str) -> str:
        name = self.name_of(path)
        file, data = self._root / name, content.encode()
        if os.path.lexists(file) and not file.is_file():
            raise ToolError(f"{path or '.'} is not a file. Give a file's path, like notes.txt.")
        old = b""
        with suppress(ToolError):
            old = self._bytes(name)
        lost = _checked(name, before := Document(old).text, content)
        # Small models take `write` for a way to add to a file.
        if (had := _defined(name, before)) and parse(content) and not had & _defined(name, content):
            raise ToolError(
                f"That would delete {some(sorted(had))}, since write replaces the whole file. "
                f'Call edit instead. To add to the end of {name}, leave "old" empty.'
            )
        if old.count(b"\r\n") * 2 > old.count(b"\n"):  # the file keeps its Windows line ends
            data = data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        # A quote that a model forgot to escape ends the content early, which it must be shown.
        size = count(len(content.splitlines()), "line")
        end = content.rstrip()[-SHOWN_END:]
        return f"Wrote {name}, which has {size} and ends with: {end}{lost}"

    def edit(self, path: str, old: str, new: str) -> str:
        if not (old or os.path.lexists(self._root / self.name_of(path))):
            return self.write(path, new)
        name = self._existing(path)
        document = Document(self._bytes(name))
        text, old, new = document.text, old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
        old = _as_quoted_in(text, old)
        if not old:
            span, lines = range(len(document.lines), len(document.lines)), split_lines(new)
        elif (times := text.count(old)) != 1:
            problem = f"in {name} {times} times" if times else f"not in {name}"
            nearest = _passage(document.lines, _nearest(document.lines, old))
            raise ToolError(f'"old" is {problem}. Copy whole lines, exactly. It has:\n{nearest}')
        else:
            # Only the lines that hold the passage are replaced, so the others keep their endings.
            before, _, after = text.partition(old)
            head, tail = before.rpartition("\n")[2], "".join(after.partition("\n")[:2])
            first = before.count("\n")
            span = range(first, first + (head + old + tail).count("\n"))
            lines = split_lines(head + new + tail)
        if old == new:
            raise ToolError('"old" and "new" are the same, so this changes nothing.')
        document.replace(span, lines)
        now = _passage(document.lines, range(span.start, span.start + len(lines)))
        lost = _checked(name, text, document.text, now)
        (self._root / name).write_bytes(document.encode())
        return f"Edited {name}. It now has:\n{now}{lost}"

    def _with_words_of(self, text: str, names: Sequence[str]) -> Sequence[str]:
        """The lines with most of its words, since small models search for whole phrases."""
        words = set(re.findall(r"\w{4,}", text.casefold())[:MAX_WORDS]) if " " in text else set()
        lines = self._lines(names if words else [])
        hits = ((sum(word in line.casefold() for word in words), at, line) for at, line in lines)
        best = nlargest(MAX_NEAR_LINES, (hit for hit in hits if hit[0]), key=itemgetter(0))
        shown = [_hit(place, line) for _, place, line in best]
        return ["These hold some of its words:", *shown] if shown else []

    def _lines(self, names: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Each line of these text files, after its place. Only loading a skill shows its text."""
        for name in names:
            if not (name.startswith(catalog.FOLDER) and name.endswith("/SKILL.md")):
                with suppress(ToolError, OSError):
                    for number, line in enumerate(split_lines(self._text(name)), start=1):
                        yield f"{name}:{number}", line

    def _listing(self, start: str, room: int) -> str:
        """Every file if there is room, or else one level of files and folders."""
        names = sorted(self._walk(start))
        if len("\n".join(names)) > room:
            depth = len(Path(start).parts) + 1
            names = sorted({_cut_to_depth(name, depth) for name in names})
        return "\n".join(names)

    def _existing(self, path: str) -> str:
        name = self.name_of(path)
        if (self._root / name).exists():
            return name
        names, base = sorted(self._walk("")), posixpath.basename(name)
        # A skill's instructions name its files from its own folder.
        close = [n for n in (*names, *self._walk(catalog.FOLDER)) if posixpath.basename(n) == base]
        close = close or get_close_matches(name, names[:MAX_COMPARED], n=1)
        hint = f"Did you mean {close[0]}?" if close else "List the files to see what there is."
        raise ToolError(f"{path} does not exist. {hint}")

    def _bytes(self, name: str) -> bytes:
        file = self._root / self.name_of(name)
        if not file.is_file():  # opening a pipe would wait for ever
            raise ToolError(f"{name or '.'} is not a file. If it is a folder, list it.")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ToolError(f"{name} is over {MAX_FILE_BYTES // MB} MB, which is too large.")
        return file.read_bytes()

    def _text(self, name: str) -> str:
        if "\0" in (text := Blob.of(self._bytes(name)).text()):
            raise ToolError(f"{name} is not a text file.")
        return text

    def _walk(self, start: str) -> Iterator[str]:
        """The files at or under `start`. The skills' folder is left out, unless it is asked for."""

        def names() -> Iterator[str]:
            if (self._root / start).is_file():
                yield start
            for parent, folders, files in os.walk(self._root / start):
                here = Path(parent).relative_to(self._root)
                folders[:] = sorted(
                    name
                    for name in folders
                    if name not in (*LITTER, ".git") and len(here.parts) < MAX_DEPTH
                    if str(here / name) != catalog.FOLDER
                )
                yield from (printable(str(here / name)) for name in files)

        return islice(names(), MAX_WALKED)


def _hit(place: str, line: str) -> str:
    return f"{place}: {line.strip()[:MAX_LINE]}"


def _as_quoted_in(text: str, passage: str) -> str:
    """`passage` with the quote marks that it has in `text`. Models change them to avoid escapes."""
    if passage in text:
        return passage
    plain, wanted = text.replace('"', "'"), passage.replace('"', "'")
    return text[plain.index(wanted) :][: len(wanted)] if plain.count(wanted) == 1 else passage


def _nearest(lines: Sequence[str], passage: str) -> range:
    """The lines that `passage` was most likely meant to quote."""
    wanted, stripped = split_lines(passage.strip()) or [""], [line.strip() for line in lines]
    close = get_close_matches(wanted[0][:MAX_LINE], stripped[:MAX_COMPARED], n=1, cutoff=0)
    start = stripped.index(close[0]) if close else 0
    return range(start, start + len(wanted))


def _passage(lines: Sequence[str], span: range) -> str:
    shown = lines[max(span.start - SHOWN_AROUND, 0) : span.stop + SHOWN_AROUND]
    return clip("\n".join(shown), MAX_SHOWN)


def _checked(name: str, before: str, after: str, passage: str = "") -> str:
    """Refuses a change that breaks a Python file, since small models seldom mend one.

    Returns a warning of any lesser harm.
    """
    if not name.endswith(".py") or parse(before) is None:
        return ""
    if error := syntax_error(after):
        # The project's Python may know newer syntax than ours, so a second parser must agree.
        source = syntax.parse(name, Blob.of(after.encode()))
        is_sure = isinstance(error, IndentationError) or (source and source.root.has_error)
        fault = f"a syntax error ({error.msg}, on line {error.lineno or 1})"
        if before.strip() and is_sure:
            shown = passage and f" It would have had:\n{passage}"
            raise ToolError(f"That would give {name} {fault}.{shown}")
        return f"\n\nWarning: {name} now has {fault}."
    lost = sorted(_defined(name, before) - _defined(name, after))
    return f"\n\nWarning: that removed {some(lost)}." if lost else ""


def _defined(name: str, text: str) -> set[str]:
    return {each.name for each in definitions(text)} if name.endswith(".py") else set()


def _cut_to_depth(name: str, depth: int) -> str:
    """`name` itself, or its folder at that depth if it lies deeper."""
    parts = name.split("/")
    return "/".join(parts[:depth]) + "/" if len(parts) > depth else name
