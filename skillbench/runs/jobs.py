"""What a run hands to a machine, and what it gets back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from skillbench.runs.cache import Entry
from skillbench.runs.trial import Trial
from skillbench.tasks.suite import Task


@dataclass(frozen=True)
class Job:
    """One repeat of one task. Its arms stay together, to share a machine and a prompt."""

    task: Task
    repeat: int
    arms: list[str]  # by name
    known: Mapping[str, Entry]  # what the cache has under its keys
    position: str  # in the run, for progress


@dataclass(frozen=True)
class Done:
    trial: Trial
    took_work: bool = True  # it was run, or at least graded
    to_cache: dict[str, Entry | None] = field(default_factory=dict)  # None removes the entry
    machine: dict[str, str] = field(default_factory=dict)  # the columns that say where it ran


Deliver = Callable[[Job, Done], None]


class Executor(Protocol):
    def run(self, job: Job, deliver: Deliver) -> None:
        """Returns when it can take another job. Trials are delivered in order, one at a time."""

    def wait(self) -> None:
        """Returns when every trial has been delivered."""
