"""What every agent is given, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from miners.tree import Changes, Tree
from skillbench.skills.loadout import Loadout
from skillbench.skills.styles import Style
from skillbench.tasks.suite import Task
from skillbench.tasks.trace import Call, Setback, Transcript, Turn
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
    loadout: Loadout
    style: Style  # for the agent's own prompt
    seed_for: Callable[[int], int]  # by turn
    feedback: Callable[[Changes], str | None]  # what is wrong with them; None if nothing is
    true_changes: Changes  # the solution, for `reference` alone
    true_answer: str

    @property
    def max_steps(self) -> int | None:
        return self.task.file.max_steps if isinstance(self.task, WrittenTask) else None


@dataclass(frozen=True)
class Attempt:
    changes: Changes = field(default_factory=dict)  # against the starting tree
    turns: list[Turn] = field(default_factory=list)
    setback: Setback | None = None
    skill_in: str = ""  # where the skills were put: `system`, `user`, `catalog` or `files`
    answer: str = ""  # what the agent said last
    calls: list[Call] | None = field(default_factory=list)  # None if they can't be seen
    skills_loaded: list[str] = field(default_factory=list)
    log: str = ""

    @property
    def transcript(self) -> Transcript:
        return Transcript(
            turns=self.turns,
            calls=self.calls,
            reply=self.answer,
            skills_loaded=self.skills_loaded,
            skill_in=self.skill_in,
            setback=self.setback,
            log=self.log,
        )


class Agent(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def sha256(self) -> str:
        """Changes whenever the agent might behave differently."""

    def attempt(self, assignment: Assignment) -> Attempt: ...
