"""A model's `Pin`, and the `Lock` in `.bench/lock.toml` that holds one for each model."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    StringConstraints,
    model_serializer,
    model_validator,
)

from skillbench import identity
from skillbench.config import BENCH
from skillbench.storage import Record, Stored, digest

LOCK = BENCH / "lock.toml"
DEFAULT_CONTEXT = 8192

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class Settings(Record):
    """How a model is run. This is the part of a pin that flags can override."""

    context: int = Field(DEFAULT_CONTEXT, ge=256, le=2**20)
    max_tokens: int = Field(1024, ge=1)  # of the reply
    temperature: float = Field(0.0, ge=0)  # if none is given, a run may choose another
    top_k: int = Field(40, ge=0, le=2**20)
    top_p: float = Field(0.95, gt=0, le=1)
    min_p: float = Field(0.05, ge=0, le=1)
    thinking: bool = False
    thinking_tokens: int = Field(1024, ge=1)
    skill_in: Literal["user", "system"] = "user"  # for `edit`; `user` is after the task and code
    stop_early: bool = True  # for `edit`: once the edit is whole, or the reply is in a loop
    chunk_tokens: int = Field(64, ge=16, le=2048)  # a prompt is read this many tokens at a time
    draft_tokens: int = Field(31, ge=0, le=31)  # the most tokens to guess ahead

    @property
    def has_temperature(self) -> bool:
        return "temperature" in self.model_fields_set

    @model_serializer(mode="wrap")
    def _without_an_unchosen_temperature(self, dump: SerializerFunctionWrapHandler) -> object:
        return {k: v for k, v in dump(self).items() if k != "temperature" or self.has_temperature}

    @property
    def thinking_cap(self) -> int:
        """The most tokens that the model may think for."""
        return self.thinking_tokens if self.thinking else 0

    @property
    def prompt_room(self) -> int:
        """The most tokens that a prompt may have."""
        return self.context - self.max_tokens - self.thinking_cap

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.prompt_room < 128:
            raise ValueError(
                f"a context of {self.context} leaves no room for a prompt beside the reply; "
                "raise `context`, or lower `max_tokens` or `thinking_tokens`"
            )
        return self


class Pin(Record):
    """What fixes a model's replies, and where to get its files again."""

    source: str  # a short name, a path, or a name on the hub such as `hf:owner/repo:Q4_K_M`
    file: str | None = None  # on the hub, if `source` doesn't name one
    sha256: Sha256  # of the file, or of `parts`
    parts: list[Sha256] | None = None  # of each file of a split GGUF
    revision: str | None = None  # on the hub
    engine: str
    chat_template_sha256: Sha256
    chat_template_file: str | None = None  # used in place of the GGUF's own
    settings: Settings = Settings()

    @property
    def pin_sha256(self) -> str:
        """Covers what can affect a reply, and so not where the files came from."""
        settings = identity.settings("pin", self.settings)
        return digest(self.sha256, self.engine, self.chat_template_sha256, settings)


class Lock(Stored):
    default: str | None = None
    models: dict[str, Pin] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _default_is_pinned(self) -> Self:
        if self.default is not None and self.default not in self.models:
            raise ValueError(f"`default` is {self.default!r}, which is not one of `models`")
        return self

    @classmethod
    def load(cls, root: Path) -> "Lock":
        return cls.read(root / LOCK) if (root / LOCK).exists() else cls()
