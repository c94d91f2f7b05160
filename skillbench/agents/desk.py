"""The folder that an agent works in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from miners.tree import Changes, Tree, overlay
from skillbench.agents.base import Assignment
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import read_changes, start_repository


@dataclass(frozen=True)
class Desk:
    scratch: Scratch
    _tree: Tree
    _guidance: Tree

    def changes(self) -> Changes:
        """Edits to the skills themselves are no part of the work, and would give the arm away."""
        found = read_changes(self._tree, self.scratch.host / "tree")
        homes = {"/".join(path.split("/")[:3]) + "/" for path in self._guidance}
        return {p: blob for p, blob in found.items() if not f"{p}/".startswith(tuple(homes))}


@contextmanager
def desk_for(assignment: Assignment, guidance: Tree) -> Iterator[Desk]:
    """A git repository whose one commit holds the task's tree and the skills' files."""
    tree = assignment.testbed.built(overlay(assignment.start, guidance))
    with assignment.testbed.prepared(tree) as scratch:
        start_repository(tree, scratch.host / "tree")
        yield Desk(scratch, tree, guidance)
