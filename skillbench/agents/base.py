"""What every agent is given, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from miners.tree import Changes
from skillbench.skills.skill import Skill
from skillbench.tasks.task import Task
from skillbench.tasks.trace import Outcome, Turn
from skillbench.tasks.trees import Trees
from skillbench.workspace.testbed import Testbed


@dataclass(frozen=True)
class Assignment:
    task: Task
    trees: Trees
    testbed: Testbed
    skill: Skill | None
    seed_for: Callable[[int], int]  # by turn
    feedback: Callable[[Changes], str | None]  # what is wrong with them; None if nothing is
    true_changes: Changes  # the solution, for `reference` alone
    true_answer: str


@dataclass(frozen=True)
class Setback:
    """Why an attempt fell short. It names the failure if the tests don't pass anyway."""

    outcome: Outcome
    failure_mode: str
    detail: str = ""


@dataclass(frozen=True)
class Attempt:
    changes: Changes = field(default_factory=dict)  # against `trees.visible`
    turns: list[Turn] = field(default_factory=list)
    setback: Setback | None = None
    skill_in: str = ""  # where the skill was put: `system`, `user` or `files`
    answer: str = ""  # for a task that asks a question


class Agent(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def sha256(self) -> str:
        """Changes whenever the agent might behave differently."""

    def attempt(self, assignment: Assignment) -> Attempt: ...
