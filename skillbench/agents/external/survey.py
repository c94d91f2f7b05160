"""Which files of a tree change, while a harness that we don't trust is at work in it."""

import hashlib
import os
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from skillbench.storage import MB
from skillbench.workspace.trees import LITTER, MAX_DEPTH

MAX_HASHED = 8 * MB  # a larger file goes by its size and date

_Mark = tuple[object, ...]


class Survey:
    """`start` has the paths that the tree began with. No link is followed, and nothing written."""

    def __init__(self, folder: Path, start: Collection[str], skips: Callable[[str], bool]) -> None:
        self._folder, self._skips = folder, skips
        self._litter = {".git"} | LITTER - {part for path in start for part in path.split("/")}
        self._marks = self._look()

    def changed(self) -> list[str]:
        """Since the last call."""
        old, self._marks = self._marks, self._look()
        return sorted({path for path, _ in old.items() ^ self._marks.items()})

    def _look(self) -> dict[str, _Mark]:
        marks = {}
        with suppress(OSError):
            for here, folders, files, descriptor in os.fwalk(self._folder):
                prefix = f"{here}/".removeprefix(f"{self._folder}/")
                if prefix.count("/") > MAX_DEPTH or (prefix and "pyvenv.cfg" in files):
                    folders.clear()
                    continue
                for names in (folders, files):
                    names[:] = [
                        n for n in names if not (n in self._litter or self._skips(prefix + n))
                    ]
                for name in (*folders, *files):
                    with suppress(OSError):
                        if mark := _mark(name, descriptor):
                            marks[prefix + name] = mark
        return marks


def _mark(name: str, folder: int) -> _Mark | None:
    status = os.lstat(name, dir_fd=folder)
    if stat.S_ISLNK(status.st_mode):
        return (os.readlink(name, dir_fd=folder),)
    if not stat.S_ISREG(status.st_mode):
        return None
    is_executable = status.st_mode & stat.S_IXUSR
    if status.st_size > MAX_HASHED:
        return is_executable, status.st_size, status.st_mtime_ns
    # It may have become a link or a pipe since.
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as f:
        return is_executable, hashlib.sha256(f.read(MAX_HASHED) or b"").digest()
