"""`Chat`, the interface through which agents and the judge call any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from skillbench.errors import TrialError
from skillbench.models.lock import Settings
from skillbench.models.template import Message
from skillbench.tasks.trace import Turn

Stop = Literal[
    "end",  # the reply is complete
    "context",  # the prompt didn't fit, so nothing ran
    "length",
    "loop",
    "time",
]
Enough = Callable[[str], Stop | None]  # given the answer so far, a reason to stop, or None to go on


class EngineError(TrialError):
    """The engine failed on one call. It is never held against the model."""

    failure_mode = "engine failed"


@dataclass(frozen=True)
class Completion:
    turn: Turn
    stop: Stop


class Chat(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def has_system_role(self) -> bool: ...

    def measure(self, messages: Sequence[Message]) -> int:
        """The length of the rendered prompt, in tokens."""

    def complete(
        self,
        messages: Sequence[Message],
        seed: int,
        timeout: float,
        grammar: str | None = None,
        enough: Enough | None = None,
    ) -> Completion:
        """Reply to `messages`. A GBNF `grammar` binds the answer, not the thinking before it."""

    def surprise(
        self, messages: Sequence[Message], reply: str, timeout: float
    ) -> list[tuple[bytes, float]] | None:
        """How unlikely `reply` is as the answer to `messages`: each token, and its cost in bits.

        The model does no thinking first. Returns None if the two don't fit the context, and
        raises `TimeoutError` after `timeout` seconds.
        """
