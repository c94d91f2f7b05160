"""The folder that an agent works in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from miners.tree import Blob, Changes, Tree, overlay
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.trees import read_changes, start_repository


@dataclass(frozen=True)
class ArmFiles:
    """A task's files with an arm's."""

    tree: Tree
    _start: Tree
    _skills: Tree
    _appended: Tree

    @classmethod
    def of(cls, start: Tree, testbed: Testbed, skills: Tree, appended: Tree) -> "ArmFiles":
        """`appended` is text for the ends of files, new or not."""
        longer = {
            path: Blob.of((start[path].read() if path in start else b"") + blob.read())
            for path, blob in appended.items()
        }
        return cls(testbed.built(overlay(start, {**skills, **longer})), start, skills, appended)

    def changes(self, folder: Path) -> Changes:
        """What the arm brought is no part of the work, and would give the arm away."""
        homes = tuple({"/".join(path.split("/")[:3]) + "/" for path in self._skills})
        found = read_changes(self.tree, folder)
        changes = {path: blob for path, blob in found.items() if not path.startswith(homes)}
        for path in changes.keys() & self._appended.keys():
            old, blob = self._start.get(path), changes.pop(path)
            data = blob.read().replace(self._appended[path].read(), b"", 1) if blob else b""
            if data != (old.read() if old else b""):
                changes[path] = blob and Blob.of(data, blob.mode)
        return changes


@dataclass(frozen=True)
class Workdir:
    scratch: Scratch
    testbed: Testbed
    _layout: ArmFiles

    def changes(self) -> Changes:
        return self._layout.changes(self.scratch.host / "tree")


@contextmanager
def workdir_for(
    start: Tree, testbed: Testbed, skills: Tree | None = None, appended: Tree | None = None
) -> Iterator[Workdir]:
    """A git repository with one commit."""
    layout = ArmFiles.of(start, testbed, skills or {}, appended or {})
    with testbed.prepared(layout.tree) as scratch:
        start_repository(layout.tree, scratch.host / "tree")
        yield Workdir(scratch, testbed, layout)
