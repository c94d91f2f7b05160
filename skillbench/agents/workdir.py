"""The folder that an agent works in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from miners.tree import Blob, Changes, Tree, overlay
from skillbench.text import printable
from skillbench.workspace.checkout import checked_in, checked_out
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.trees import read_changes, start_repository


@dataclass(frozen=True)
class ArmFiles:
    """A task's starting files, together with the skills and instructions of one arm."""

    tree: Tree
    _start: Tree
    _skills: Tree
    _appended: Tree

    @classmethod
    def of(cls, start: Tree, testbed: Testbed, skills: Tree, appended: Tree) -> "ArmFiles":
        """`appended` is text to add to the end of files, which are created if need be."""
        longer = {
            path: Blob.of((start[path].read() if path in start else b"") + blob.read())
            for path, blob in appended.items()
        }
        return cls(testbed.built(overlay(start, {**skills, **longer})), start, skills, appended)

    def edits(self, folder: Path) -> tuple[Changes, list[str]]:
        """What the agent changed in `folder`, and apart from that, which of its skills' files.

        The arm's own files are not the agent's work, and would tell a judge which arm this is.
        """
        own = tuple({"/".join(path.split("/")[:3]) + "/" for path in self._skills})
        found = checked_in(read_changes(checked_out(self.tree), folder), self.tree)
        changes = {path: blob for path, blob in found.items() if not f"{path}/".startswith(own)}
        skill_edits = sorted(map(printable, found.keys() - changes.keys()))
        for path in changes.keys() & self._appended.keys():
            old, blob = self._start.get(path), changes.pop(path)
            data = blob.read().replace(self._appended[path].read(), b"", 1) if blob else b""
            if data != (old.read() if old else b""):
                changes[path] = blob and Blob.of(data, blob.mode)
        return changes, skill_edits


@dataclass
class Workdir:
    """The agent's files are in `scratch`, under `tree/`."""

    scratch: Scratch
    testbed: Testbed
    _files: ArmFiles
    skill_edits: list[str] = field(default_factory=list)  # as of the last call of `changes`

    def changes(self) -> Changes:
        changes, self.skill_edits = self._files.edits(self.scratch.host / "tree")
        return changes


@contextmanager
def workdir_for(
    start: Tree, testbed: Testbed, skills: Tree | None = None, appended: Tree | None = None
) -> Iterator[Workdir]:
    """A new folder with these files, as a git repository of one commit. See `ArmFiles.of`."""
    files = ArmFiles.of(start, testbed, skills or {}, appended or {})
    with testbed.prepared(files.tree) as scratch:
        start_repository(files.tree, scratch.host / "tree")
        yield Workdir(scratch, testbed, files)
