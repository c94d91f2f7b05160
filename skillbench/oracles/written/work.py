"""What an oracle looks at."""

from dataclasses import dataclass

from miners.tree import Changes, Tree, overlay
from skillbench.lazy import lazy
from skillbench.oracles.base import Undecided, require_content
from skillbench.tasks.trace import Call, Transcript
from skillbench.tasks.written import WrittenTask


@dataclass(frozen=True)
class Work:
    task: WrittenTask
    changes: Changes
    transcript: Transcript

    @lazy
    def tree(self) -> Tree:
        return overlay(self.task.workspace, self.changes)

    @property
    def calls(self) -> list[Call]:
        if self.transcript.calls is None:
            raise Undecided("no tool calls to check", "This agent's tool calls can't be seen.")
        require_content(self.transcript)
        return self.transcript.calls

    @property
    def is_empty(self) -> bool:
        return not self.changes and not self.transcript.reply.strip()
