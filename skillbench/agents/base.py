"""The interface of an agent, and what it is given."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from miners.tree import Changes, Tree
from skillbench.skills.sets import SkillSet
from skillbench.skills.styles import Style
from skillbench.tasks.suite import Task
from skillbench.tasks.trace import Attempt, Setback
from skillbench.tasks.trees import Trees
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.testbed import Testbed

TIMED_OUT = Setback("limit", "agent timed out", "Raise `agent.timeout` in the config.")
TOO_LONG = Setback("limit", "prompt too long", "Raise --context, or shorten the skill.")
CONTEXT_TOO_SMALL = Setback(
    "error", "context too small", "Raise --context, and an endpoint's own, or shorten the skill."
)
OUT_OF_TOKENS = Setback("limit", "out of tokens", "Raise `agent.max_output_tokens`.")


@dataclass(frozen=True)
class Assignment:
    """One trial's task, as an agent receives it."""

    task: Task
    start: Tree  # the files that the agent starts from
    trees: Trees | None  # None for a hand-written task
    testbed: Testbed  # runs commands in the task's environment
    skill_set: SkillSet
    style: Style  # how to lay out the agent's own prompt
    seed_for: Callable[[int], int]  # gives the seed for each turn, counted from 0
    feedback: Callable[[Changes], str | None]  # says what is wrong with an edit, if anything is
    solution: Attempt  # the true one, which only `reference` may use

    def step_limit(self, most: int) -> int:
        """`most`, or the task's own limit if that is lower."""
        own = self.task.file.max_steps if isinstance(self.task, WrittenTask) else None
        return min(most, own or most)

    @property
    def is_query(self) -> bool:
        """Whether the task only asks if a skill gets loaded."""
        return isinstance(self.task, WrittenTask) and self.task.trigger is not None

    def awaits(self, skills: Collection[str]) -> bool:
        """Whether the task only asks if one of these gets loaded, so that the work can stop."""
        trigger = self.task.trigger if isinstance(self.task, WrittenTask) else None
        return trigger is not None and trigger.skill in skills


class Agent(Protocol):
    name: str
    sha256: str  # changes whenever the agent might behave differently; see `identity.py`

    def attempt(self, assignment: Assignment) -> Attempt:
        """Do the task.

        If the agent falls short, the attempt has a `Setback` that says why. A fault of the
        set-up is raised as a `TrialError`, so that it is not held against the agent.
        """
