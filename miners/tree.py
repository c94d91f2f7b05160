"""Trees of files held in memory, and changes to them.

A change is a set of whole files, never the text of a diff, so it can't fail to apply.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from miners.encoding import decode

FILE = 0o100644
EXECUTABLE = 0o100755
SYMLINK = 0o120000

# Every spelling that some file system takes for `.git`. Git refuses them all.
_GIT_FOLDER = re.compile(r"(^|[/\\])(\.git|git~1)[ .]*([/\\:]|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Blob:
    """One file. Its bytes are read on demand, since most of a tree is never looked at."""

    mode: int
    id: str
    read: Callable[[], bytes] = field(compare=False, repr=False)

    @classmethod
    def of(cls, data: bytes, mode: int = FILE) -> "Blob":
        return cls(mode, blob_id(data), lambda: data)

    def holds(self, data: bytes) -> bool:
        """Whether `data` is this file's contents, going by its SHA-1 or SHA-256 id alone."""
        return self.id == blob_id(data, "sha1" if len(self.id) == 40 else "sha256")

    def text(self) -> str:
        """The contents as text, whatever they are. Encoding it may not give the same bytes."""
        return decode(self.read(), "replace")


Tree = Mapping[str, Blob]  # by path, from the root and with forward slashes
Changes = Mapping[str, Blob | None]  # None deletes the path


def blob_id(data: bytes, algorithm: str = "sha1") -> str:
    framed = b"blob %d\0" % len(data) + data
    return hashlib.new(algorithm, framed, usedforsecurity=False).hexdigest()


def changes_between(old: Tree, new: Tree) -> Changes:
    paths = sorted(old.keys() | new.keys())
    return {path: new.get(path) for path in paths if old.get(path) != new.get(path)}


def take(tree: Tree, paths: Iterable[str]) -> Changes:
    """The changes that would give `paths` the state they have in `tree`."""
    return {path: tree.get(path) for path in paths}


def overlay(tree: Tree, changes: Changes) -> Tree:
    """Apply `changes`. Where a file and a folder then share a name, the change wins."""
    added = {path: blob for path, blob in changes.items() if blob is not None}
    folders = {folder for path in added for folder in parents(path)}
    kept = {
        path: blob
        for path, blob in tree.items()
        if path not in changes and path not in folders and added.keys().isdisjoint(parents(path))
    }
    return kept | added


def subtree(tree: Tree, folder: str) -> Tree:
    """The files in `folder`, with paths relative to it. The root folder is the empty string."""
    if not folder:
        return tree
    start = len(folder) + 1
    return {path[start:]: blob for path, blob in tree.items() if path.startswith(folder + "/")}


def parents(path: str) -> list[str]:
    """The folders that hold `path`, outermost first."""
    return [path[:index] for index, char in enumerate(path) if char == "/"]


def upwards(folder: str) -> list[str]:
    """`folder` and each one above it, ending with the root."""
    return list(dict.fromkeys([folder, *reversed(parents(folder)), ""]))


def is_safe(path: str) -> bool:
    """Whether `path` stays inside a tree and clear of git's own folder."""
    escapes = any(part in ("", ".", "..") for part in path.split("/"))
    return not escapes and "\0" not in path and not _GIT_FOLDER.search(path)
