"""Small helpers for text."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

StrPath = str | os.PathLike[str]

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Drop colour codes and spell out other control characters, so text can't drive a terminal."""
    text = _ESCAPES.sub("", text).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def encodable(text: str) -> str:
    """JSON's and YAML's escapes can spell half of a surrogate pair, which no file can hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def parse_json(text: str | bytes, strict: bool = True) -> Any:
    """For JSON that we did not write. Too deep a nesting is a `ValueError`, like any other fault.

    Without `strict`, a string may hold line breaks, as a model's often does.
    """
    try:
        return json.loads(text, strict=strict)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def one_line(text: str, limit: int = 200) -> str:
    text = " ".join(printable(text).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def clip(text: str, limit: int) -> str:
    """At most about `limit` characters: the start and the end, cut at line ends where possible."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[len(text) - limit // 2 :]
    head = head.rpartition("\n")[0] if "\n" in head[len(head) // 2 :] else head
    tail = tail.partition("\n")[2] if "\n" in tail[: len(tail) // 2] else tail
    return f"{head}\n[...]\n{tail}"


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that `text` can't close."""
    fence = fence_for(text)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def fence_for(text: str) -> str:
    return "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def gigabytes(size: int) -> str:
    return f"{size / 1e9:,.2f} GB"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def listed(values: Sequence[StrPath] | StrPath) -> list[str]:
    """A lone string is a sequence too, of letters, which is never what was meant."""
    return [str(v) for v in ([values] if isinstance(values, str | os.PathLike) else values)]
