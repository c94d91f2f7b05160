"""What every agent is given, and what it hands back."""

from collections.abc import Callable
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


@dataclass(frozen=True)
class Assignment:
    task: Task
    start: Tree
    trees: Trees | None  # of a mined task
    testbed: Testbed
    skill_set: SkillSet
    style: Style  # for the agent's own prompt
    seed_for: Callable[[int], int]  # by turn
    feedback: Callable[[Changes], str | None]  # what is wrong with them; None if nothing is
    solution: Attempt  # the true one, for `reference` alone

    @property
    def max_steps(self) -> int | None:
        return self.task.file.max_steps if isinstance(self.task, WrittenTask) else None


class Agent(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def sha256(self) -> str:
        """Changes whenever the agent might behave differently."""

    def attempt(self, assignment: Assignment) -> Attempt: ...
