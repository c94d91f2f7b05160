"""A span, whichever format it came in, and what the GenAI conventions put in one."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from skillbench.integrations.records import decoded
from skillbench.storage import Record
from skillbench.text import encodable

AGENT, CHAT, TOOL = "invoke_agent", "chat", "execute_tool"
MAX_TOKENS = 2**53

Moment = Annotated[float, Field(ge=0, lt=2**35)]  # seconds since 1970
Json = dict[str, Any]


class Span(Record):
    trace: str
    id: str
    parent: str = ""
    start: Moment
    end: Moment
    attributes: Json = {}
    failure: str | None = None

    @property
    def operation(self) -> str:
        return self.text("gen_ai.operation.name")

    @property
    def model(self) -> str:
        return self.text("gen_ai.request.model")

    @property
    def seconds(self) -> float:
        return max(0.0, self.end - self.start)

    def text(self, key: str) -> str:
        return as_text(self.attributes.get(key))

    def value(self, key: str) -> object:
        return decoded(self.attributes.get(key))

    def tokens(self, kind: str) -> int | None:
        number = self.value(f"gen_ai.usage.{kind}_tokens")
        return int(number) if isinstance(number, int | float) and 0 <= number < MAX_TOKENS else None

    def messages(self, direction: str) -> list[Json] | None:
        """None if they were not captured, or were cut short."""
        value = self.value(f"gen_ai.{direction}.messages")
        return objects(value) if isinstance(value, list) else None

    def parts(self, direction: str, kind: str) -> Iterator[Json]:
        for message in self.messages(direction) or []:
            yield from (part for part in objects(message.get("parts")) if part.get("type") == kind)

    def said(self, kind: str = "text") -> str:
        return "\n".join(as_text(part.get("content")) for part in self.parts("output", kind))


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return encodable(value or "")
    return encodable(json.dumps(value, ensure_ascii=False))
