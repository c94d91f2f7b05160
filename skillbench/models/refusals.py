"""What a server means by an error. The status alone doesn't say.

A 429 may be a rate limit that passes in a second, or a quota that is spent for the month. Anthropic
and Gemini report spent credit and a wrong key with a 400. OpenRouter puts errors inside a 200.
"""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from skillbench.text import parse_json

Cause = Literal[
    "busy",  # a rate limit or an overload, which passes
    "spent",  # credit or a quota, which waiting won't bring back
    "key",
    "glitch",  # worth a few more tries
    "overflow",  # the conversation outgrew the context
    "garbled",  # the server could not parse the model's tool call
    "request",  # something else is wrong with this request
]

OVERFLOW = re.compile(
    r"(?i)context[ _](size|length|window|limit)|prompt is too long|input token count.* exceeds"
)
GARBLED = re.compile(
    r"Failed to parse (input|tool call)|does not match the expected|error parsing tool call"
    r"|tool_use_failed|MALFORMED_FUNCTION_CALL"
)
_NO_CREDIT = re.compile(
    r"(?i)insufficient.(quota|credit|balance)|credit balance|API usage limits"
    r"|spend(ing)?.(limit|cap)|key limit exceeded|, limit: 0,"
)
_LONG_QUOTA = re.compile(r"(?i)per.?(day|week|month)|(daily|weekly|monthly)\W+(\w+\W+){0,2}limit")
_WRONG_KEY = re.compile(r"(?i)valid API key|API_KEY_INVALID")
_FLAG = re.compile(r"(?i)flagged|moderation|guardrail")  # on this prompt alone
_OVERLOADED = re.compile(r"(?i)overloaded|high demand|server (is )?busy")
_NEVER_FITS = re.compile(r"(?i)request too large")  # for even a whole minute's tokens
# An error inside a 200 may have a name in place of a status.
_STATUS_BY_NAME = {"rate_limit": 429, "overloaded": 529, "api_error": 500, "server_error": 500}
_BESIDE_THE_POINT = {"input", "flagged_input", "failed_generation", "user_id", "@type"}
_RESET = re.compile(r"(?i)x-ratelimit-reset\W+(\d{13})\b")  # OpenRouter's, in ms since 1970
_DELAY = re.compile(r"(?i)(?:try again in|retry in|retryDelay\W+) ?(?:(\d+)m)?(\d+(?:\.\d+)?)(m?s)")


@dataclass(eq=False)
class Refusal(Exception):
    """A server's error. `status` is 200 if it came inside an answer and has none of its own."""

    status: int
    text: str
    headers: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.status} {self.message}" if self.status != 200 else self.message

    @classmethod
    def inside(cls, data: Any) -> "Refusal | None":
        """The error in a response or an event that came with a 200, if it holds one."""
        if not isinstance(data, dict):  # Gemini puts an error in a list
            return cls(200, json.dumps(data))
        parts = [data, data.get("response"), *(data.get("choices") or [])]
        errors = [part["error"] for part in parts if isinstance(part, dict) and part.get("error")]
        if not errors and not str(data.get("type")).endswith("error"):
            return None
        error = errors[0] if errors else data
        labels = f"{error.get('code')} {error.get('type')}" if isinstance(error, dict) else ""
        statuses = [int(number) for number in re.findall(r"^[45]\d\d\b", labels)]
        statuses += (status for name, status in _STATUS_BY_NAME.items() if name in labels)
        return cls(statuses[0] if statuses else 200, json.dumps(error))

    @property
    def message(self) -> str:
        """Its words, without the keys of their JSON."""
        try:
            return "; ".join(dict.fromkeys(_words(parse_json(self.text)))) or self.text
        except (ValueError, RecursionError):
            return self.text

    @property
    def cause(self) -> Cause:
        status, text = self.status, self.message
        if GARBLED.search(text):  # first, since it may quote whatever the model wrote
            return "garbled"
        if status == 402 or _NO_CREDIT.search(text) or (status == 429 and _LONG_QUOTA.search(text)):
            # Only a header counts: Gemini's body names a delay of seconds even for a day's quota.
            return "busy" if "retry-after" in self.headers else "spent"
        if status == 401 or _WRONG_KEY.search(text) or (status == 403 and not _FLAG.search(text)):
            return "key"
        if status == 429:  # whose message may speak of tokens and context too
            return "request" if _NEVER_FITS.search(text) else "busy"
        if OVERFLOW.search(text):
            return "overflow"
        if status == 529 or (status >= 500 and _OVERLOADED.search(text)):
            return "busy"
        return "glitch" if status in (408, 409) or status >= 500 else "request"

    @property
    def delay(self) -> float | None:
        """The seconds that it asks us to wait."""
        return next((max(each, 0) for each in self._delays() if abs(each) < 1e9), None)

    def _delays(self) -> Iterator[float]:
        with suppress(KeyError, ValueError):
            yield float(self.headers["retry-after-ms"]) / 1000
        with suppress(KeyError, ValueError):
            yield float(self.headers["retry-after"])
        with suppress(KeyError, ValueError, OverflowError):
            yield parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time()
        if found := _DELAY.search(self.text):
            seconds = float(found[2]) / (1000 if found[3] == "ms" else 1)
            yield 60 * float(found[1] or 0) + seconds
        reset = f"x-ratelimit-reset: {self.headers.get('x-ratelimit-reset')} {self.text}"
        if found := _RESET.search(reset):
            yield int(found[1]) / 1000 - time.time()


def _words(data: object) -> Iterator[str]:
    """The `message` comes first. What a server quotes of the task says nothing about the error."""
    if isinstance(data, dict):
        keys = sorted(data.keys() - _BESIDE_THE_POINT, key=lambda key: (key != "message", key))
        data = [data[key] for key in keys]
    if isinstance(data, list):
        for each in data:
            yield from _words(each)
    elif isinstance(data, str) and data not in ("", "error"):
        yield data.strip().rstrip(".")
