"""What only a harness's own output can say: which calls failed, its reply, and why it gave up."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from pydantic import StringConstraints

from skillbench.storage import Record
from skillbench.text import printable


class Selector(Record):
    """Keys are paths, such as `data.success`."""

    where: dict[str, bool | int | str] = {}
    get: str

    def values(self, events: list[object]) -> list[str]:
        wanted = self.where.items()
        found = (_at(e, self.get) for e in events if all(_at(e, k) == v for k, v in wanted))
        return [printable(value) for value in found if isinstance(value, str) and value.strip()]


@dataclass(frozen=True)
class Account:
    reply: str = ""
    failed: frozenset[str] = frozenset()  # ids of calls
    error: str = ""


class Output(Record):
    file: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")] = "stdout"  # in `{io}`
    reply: Selector | None = None
    failed: Selector | None = None
    error: Selector | None = None

    def read(self, text: str) -> Account:
        """`text` is one JSON document, or has one to a line. It may be cut off, or be neither."""
        events = list(_events(text))
        reply, failed, error = (
            selector.values(events) if selector else []
            for selector in (self.reply, self.failed, self.error)
        )
        return Account("".join(reply[-1:]), frozenset(failed), "".join(error[-1:]))


def _events(text: str) -> Iterator[object]:
    try:
        yield json.loads(text)
    except (ValueError, RecursionError):
        for line in text.split("\n"):
            with suppress(ValueError, RecursionError):
                yield json.loads(line)


def _at(event: object, path: str) -> object:
    for key in path.split("."):
        event = event.get(key) if isinstance(event, dict) else None
    return event
