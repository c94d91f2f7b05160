"""`Chat`, the interface through which agents and the judge call any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from skillbench.errors import TrialError
from skillbench.models.apis import Json, ToolUse
from skillbench.models.lock import Settings
from skillbench.models.template import CallFormat, Message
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


class NoToolSupport(EngineError):
    """An endpoint has turned out not to take `tools`."""


class ContextOverflow(EngineError):
    """An endpoint refused a prompt that seemed to us to fit."""


@dataclass(frozen=True)
class Completion:
    turn: Turn
    stop: Stop
    calls: Sequence[ToolUse] = field(default=(), kw_only=True)  # from an endpoint
    echo: Json = field(default_factory=dict, kw_only=True)  # see `Message`


class Chat(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def has_system_role(self) -> bool: ...

    @property
    def call_format(self) -> CallFormat | None:
        """How it calls the `tools` of a first message, or None if it can't."""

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


@dataclass(frozen=True)
class Blank:
    """A part of a reply that the model is to write, after a part that is written for it."""

    before: str
    # Given what the model has written here, how much of that fills the blank, or None to go on.
    end: Callable[[str], int | None]
    max_characters: int
    is_refused: Callable[[str], bool] = lambda text: False  # then the model has to write another
    # Another try never starts inside a comment, since the code would come out the same.
    ends_in_comment: Callable[[str], bool] = lambda text: False


@dataclass(frozen=True)
class Filled(Completion):
    texts: list[str]  # of the blanks that were finished


@runtime_checkable
class Filler(Protocol):
    """A model whose reply we can begin, and take over again, as we can't an endpoint's."""

    def fill(
        self,
        messages: Sequence[Message],
        blanks: Sequence[Blank],
        seed: int,
        timeout: float,
        shared: str = "",
    ) -> Filled:
        """Reply without thinking first. `shared` is a passage that other prompts have too."""
