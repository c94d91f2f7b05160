"""What an agent needs from a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from skillbench.errors import TrialError
from skillbench.models.lock import Settings
from skillbench.models.template import Message
from skillbench.tasks.trace import Turn

Stop = Literal["end", "context", "length", "loop", "time"]
Enough = Callable[[str], Stop | None]  # from the answer so far, why to stop there


class EngineError(TrialError):
    """The engine failed on one call. It is never held against the model."""

    failure_mode = "engine failed"


@dataclass(frozen=True)
class Completion:
    turn: Turn
    stop: Stop  # `context` means that the prompt didn't fit, so nothing ran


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
        """The answer, but not the thinking before it, keeps to `grammar`."""

    def surprise(
        self, messages: Sequence[Message], reply: str, timeout: float
    ) -> list[tuple[bytes, float]] | None:
        """Each token of `reply`, as the answer to `messages` with no thinking, and its bits.

        None if the two don't fit the context. Raises `TimeoutError` after `timeout` seconds.
        """
