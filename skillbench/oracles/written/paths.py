"""Which files an oracle's glob stands for."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from miners import inline
from miners.layout import Layout, Role
from miners.tree import Changes, Tree
from skillbench.lazy import lazy
from skillbench.oracles.base import Submission, Undecided
from skillbench.tasks.filters import is_under
from skillbench.tasks.oracles import DOCS, SOLUTION, SOURCE, TESTS
from skillbench.workspace.trees import ignored_by_git

_ROLES = {SOURCE: Role.SOURCE, TESTS: Role.TEST, DOCS: Role.DOCS}
# Mining counts these among the docs, since no test needs them. A reader would not.
_SETTINGS = re.compile(r"^\.(?!changeset/)|^requirements|\.lock$")


@dataclass(frozen=True)
class Paths:
    """`solution` is the files that the true solution changes, or None if it is not known."""

    start: Tree
    changes: Changes
    solution: Collection[str] | None

    @classmethod
    def of(cls, submission: Submission) -> "Paths":
        task, given = submission.task, submission.solution
        return cls(
            task.workspace, submission.changes, task.solution_paths if given is None else given
        )

    def under(self, paths: Iterable[str], *globs: str) -> list[str]:
        return [path for path in paths if any(self._fits(path, glob) for glob in globs)]

    def kept(self, paths: Iterable[str]) -> list[str]:
        """Without the new files that a commit would lack: those deleted again, or ignored."""
        return [path for path in paths if path in self.start or path in self._added]

    def code(self, paths: Iterable[str]) -> list[str]:
        """Those that are `kept`, and are not docs."""
        return [path for path in self.kept(paths) if not self._fits(path, DOCS)]

    def _fits(self, path: str, glob: str) -> bool:
        if glob == SOLUTION:
            if self.solution is None:
                raise Undecided(f"{SOLUTION} needs a task that has a solution.", "no solution")
            return path in self.solution
        if glob not in _ROLES:
            return is_under(path, glob)
        role = self._layout.role(path)
        if not self.kept([path]) or (role is Role.DOCS and _SETTINGS.search(path)):
            return False
        if role is Role.SOURCE and path in self.changes and inline.has_inline_tests(path):
            old, new = (inline.split(path, side.get(path)) for side in (self.start, self.changes))
            return {SOURCE: old[0] != new[0], TESTS: old[1] != new[1]}.get(glob, False)
        return role is _ROLES[glob]

    @lazy
    def moved(self) -> set[str]:
        """The old and the new names of the files that were only renamed."""
        sides = {path: (self.start.get(path), blob) for path, blob in self.changes.items()}
        undone = {(now, was) for was, now in sides.values()}
        return {path for path, own in sides.items() if None in own and own in undone}

    @lazy
    def _added(self) -> set[str]:
        new = self.changes.keys() - self.start.keys()
        return new - ignored_by_git(new, self.start)

    @lazy
    def _layout(self) -> Layout:
        """With the files that were added, and also those that were deleted."""
        return Layout({**{p: blob for p, blob in self.changes.items() if blob}, **self.start})
