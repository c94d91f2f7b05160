"""The ceiling and the floor: every sound task passes with one and fails with the other."""

from skillbench.agents.base import Assignment, Attempt
from skillbench.storage import digest


class Reference:
    """Gives the true solution."""

    name = "reference"
    sha256 = digest(name)

    def attempt(self, assignment: Assignment) -> Attempt:
        return Attempt(assignment.true_changes, answer=assignment.true_answer)


class Noop:
    """Does nothing."""

    name = "noop"
    sha256 = digest(name)

    def attempt(self, assignment: Assignment) -> Attempt:
        return Attempt()
