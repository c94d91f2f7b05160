"""The tools that work on files. They run outside the sandbox, so every path is checked."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from miners.tree import Blob, is_safe
from skillbench.agents.document import Document
from skillbench.agents.tools.protocol import ToolError
from skillbench.outline import split_lines
from skillbench.skills import catalog
from skillbench.storage import MB
from skillbench.text import count, printable, some
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import LITTER, MAX_DEPTH

MAX_FILE_BYTES = 8 * MB
MAX_WALKED = 100_000  # files
MAX_LINE = 200  # characters of a search result
SHOWN_END = 60  # characters of a file that was written
NOTE_ROOM = 100  # characters kept free for a note at the end of a result


class Files:
    """Each public method but `name_of` is a tool. `room` is the most characters in a result."""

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

    def list(self, path: str = "") -> str:
        start = self._existing(path)
        names = sorted(self._walk(start))
        if len("\n".join(names)) > self._room:
            depth = len(Path(start).parts) + 1
            names = sorted({_cut_to_depth(name, depth) for name in names})
        return "\n".join(names) or "There are no files."

    def search(self, text: str, path: str = "") -> str:
        if not text.strip():
            raise ToolError("Give some text to search for.")
        names, found, size = sorted(self._walk(self._existing(path))), [], 0
        for name in names:
            if name.startswith(catalog.FOLDER) and name.endswith("/SKILL.md"):
                continue  # only loading a skill shows its text
            with suppress(ToolError, OSError):
                for number, line in enumerate(split_lines(self._text(name)), start=1):
                    if text.casefold() in line.casefold():
                        found.append(f"{name}:{number}: {line.strip()[:MAX_LINE]}")
                        size += len(found[-1]) + 1
                        if size > self._room - NOTE_ROOM:
                            return "\n".join([*found[:-1], "[There are more. Narrow the search.]"])
        found = found or ["No line holds that text."]
        if named := [n for n in names if f"/{n}".lower().endswith(f"/{text.strip().lower()}")]:
            found.append(f"A file has that name: {some(named)}. Read it to see what it holds.")
        return "\n".join(found)

    def read(self, path: str, line: int = 1) -> str:
        lines = split_lines(self._text(self._existing(path)))
        if line > max(len(lines), 1):
            raise ToolError(f"{path} has only {len(lines)} lines.")
        if not lines:
            return "The file is empty."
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
        with suppress(ToolError):  # a file with mostly Windows line ends keeps them
            old = self._bytes(name)
            if old.count(b"\r\n") * 2 > old.count(b"\n"):
                data = data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        # A quote that a model forgot to escape ends the content early, which it must be shown.
        size = count(len(content.splitlines()), "line")
        return f"Wrote {name}, which has {size} and ends with: {content.rstrip()[-SHOWN_END:]}"

    def edit(self, path: str, old: str, new: str) -> str:
        name = self._existing(path)
        document = Document(self._bytes(name))
        text, old, new = document.text, old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
        if old == new:
            raise ToolError('"old" and "new" are the same, so this changes nothing.')
        if not old:
            document.insert(len(document.lines), split_lines(new))
            (self._root / name).write_bytes(document.encode())
            return f"Added that to the end of {name}."
        if old not in text:
            raise ToolError(f'"old" is not in {name}. Read the file, and copy the passage exactly.')
        if (times := text.count(old)) > 1:
            raise ToolError(
                f'"old" is in {name} {times} times. Add the lines around the one meant.'
            )
        # Only the lines that hold the passage are replaced, so the others keep their endings.
        before, _, after = text.partition(old)
        head, tail = before.rpartition("\n")[2], "".join(after.partition("\n")[:2])
        first = before.count("\n")
        span = range(first, first + (head + old + tail).count("\n"))
        document.replace(span, split_lines(head + new + tail))
        (self._root / name).write_bytes(document.encode())
        return f"Edited {name}."

    def _existing(self, path: str) -> str:
        name = self.name_of(path)
        if (self._root / name).exists():
            return name
        names, base = sorted(self._walk("")), posixpath.basename(name)
        # A skill's instructions name its files from its own folder.
        close = [n for n in (*names, *self._walk(catalog.FOLDER)) if posixpath.basename(n) == base]
        close = close or get_close_matches(name, names[:5000], n=1)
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


def _cut_to_depth(name: str, depth: int) -> str:
    """`name` itself, or its folder at that depth if it lies deeper."""
    parts = name.split("/")
    return "/".join(parts[:depth]) + "/" if len(parts) > depth else name
