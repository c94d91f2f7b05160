"""What passes between a harness and a model, whichever protocol carries it."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from skillbench.text import encodable

Json = dict[str, Any]
SYSTEM = ("system", "developer")  # roles
# `overflow` and `garbled` are down to the conversation, and `failed` to the server.
Ending = Literal["answered", "overflow", "garbled", "failed", "abandoned"]


@dataclass(frozen=True)
class Part:
    """A message, or a tool's result."""

    role: str
    text: str
    call_id: str = ""  # of the call that this is the result of
    is_error: bool = False


@dataclass(frozen=True)
class Prompt:
    parts: list[Part]
    tools: list[Json] = field(default_factory=list)  # each with a name, description and parameters

    @property
    def text(self) -> str:
        tools = [Part("tool", json.dumps(tool, ensure_ascii=False)) for tool in self.tools]
        return encodable("".join(f"<{part.role}>\n{part.text}\n" for part in tools + self.parts))


@dataclass
class ToolUse:
    id: str = ""
    name: str = ""
    arguments: str = ""  # JSON, unless the model slipped

    def parsed(self) -> Json | None:
        try:
            found = json.loads(self.arguments or "{}")
        except (ValueError, RecursionError):
            return None
        return found if isinstance(found, dict) else None


@dataclass
class Answer:
    """Filled in as it arrives."""

    text: str = ""
    thinking: str = ""
    uses: dict[object, ToolUse] = field(default_factory=dict)  # by their place in the stream
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    stop: Literal["end", "length", None] = None

    def use(self, place: object) -> ToolUse:
        return self.uses.setdefault(place, ToolUse())

    @property
    def is_usable(self) -> bool:
        """Whether a harness could act on it."""
        uses = self.uses.values()
        return all(use.parsed() is not None for use in uses) if uses else bool(self.text.strip())


@dataclass
class Exchange:
    prompt: Prompt
    answer: Answer = field(default_factory=Answer)
    ending: Ending | None = None  # None while it lasts
    detail: str = ""
    seconds: float = 0.0
    first_byte_seconds: float | None = None
    retry_seconds: float = 0.0  # until the try that worked, if the first did not
    status: int = 200  # of the server's response


class ServerFault(Exception):
    """The server reported an error in the middle of an answer."""
