"""What an oracle looks at."""

from dataclasses import dataclass

from miners.tree import Changes, Tree, overlay
from skillbench.lazy import lazy
from skillbench.tasks.trace import Transcript
from skillbench.tasks.written import WrittenTask


class Undecided(Exception):
    """An oracle can't say. That makes an `error`, since the agent is not at fault."""

    def __init__(self, failure_mode: str, detail: str) -> None:
        self.failure_mode, self.detail = failure_mode, detail


@dataclass(frozen=True)
class Work:
    task: WrittenTask
    changes: Changes
    transcript: Transcript

    @lazy
    def tree(self) -> Tree:
        return overlay(self.task.workspace, self.changes)

    @property
    def is_empty(self) -> bool:
        return not self.changes and not self.transcript.reply.strip()
