"""Pass a harness's request on to the model, with our sampling in place of its own."""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import openai

from skillbench.models.link import Link, patience
from skillbench.models.lock import Settings
from skillbench.models.serving.protocols import CHAT, MESSAGES, Protocol
from skillbench.models.serving.wire import Exchange, Json, ServerFault
from skillbench.storage import MB

MAX_ANSWER = 64 * MB
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

OVERFLOW = re.compile(r"context[ _](size|length|window)|prompt is too long", re.IGNORECASE)
# What llama-server says when the model's tool call is no such thing.
GARBLED = re.compile(r"Failed to parse (input|tool call)|does not match the expected")


class Refused(Exception):
    """An error to answer the harness with."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Upstream:
    link: Link
    model: str  # as the server knows it
    settings: Settings
    seed: int
    timeout: float = 0  # of the agent

    def ask(
        self,
        protocol: Protocol,
        body: Json,
        headers: Mapping[str, str],
        exchange: Exchange,
        send: Callable[[str], None],
    ) -> None:
        """Fills in `exchange`, and sends on the whole answer or each event of its stream.

        Raises `Refused` if the server gave no answer, and what `send` raises.
        """
        started, answer = time.monotonic(), exchange.answer
        wants_usage = isinstance(o := body.get("stream_options"), dict) and o.get("include_usage")
        try:
            with closing(self._post(protocol, self._pinned(protocol, body), headers)) as response:
                if response.request.headers["x-stainless-retry-count"] != "0":
                    exchange.retry_seconds = time.monotonic() - started
                chunks = _bounded(response.iter_bytes())
                for text in _events(chunks) if body.get("stream") else [b"".join(chunks).decode()]:
                    text = self.link.without_secret(text)
                    if exchange.first_byte_seconds is None:
                        exchange.first_byte_seconds = time.monotonic() - started
                    data = _data(text) if body.get("stream") else json.loads(text)
                    if data.get("error") or str(data.get("type")).endswith("error"):
                        raise ServerFault(json.dumps(data.get("error") or data))
                    protocol.add(answer, data)
                    if wants_usage or data.get("choices") != [] or not data.get("usage"):
                        send(text)
            if answer.stop is None:
                raise ServerFault("the answer broke off")
        except ConnectionError:  # the harness's; the client wraps those of the server
            exchange.ending = "abandoned" if answer.stop is None else "answered"
            raise
        except Exception as error:  # the client lets its transport's errors through mid-stream
            raise self._refusal(error, exchange) from None
        else:
            exchange.ending = "answered"
        finally:
            exchange.seconds = time.monotonic() - started
            if (answer.output_tokens or 0) >= self._length(protocol, body):
                answer.stop = "length"  # which llama-server doesn't say in Responses

    def count_tokens(self, body: Json, headers: Mapping[str, str]) -> str:
        kept = {key: body[key] for key in ("messages", "system", "tools") if key in body}
        try:
            counted = self.link.client.post(
                f"{MESSAGES.path}/count_tokens",
                body=kept | {"model": self.model},
                cast_to=object,
                options=self._options(MESSAGES, headers),
            )
        except openai.OpenAIError as error:
            raise Refused(404, self.link.complaint(error)) from None
        return self.link.without_secret(json.dumps(counted))

    def _pinned(self, protocol: Protocol, body: Json) -> Json:
        """Our own server's flags hold the rest of the pin, which no protocol has keys for."""
        settings, kept = self.settings, {key: body[key] for key in protocol.keys if key in body}
        kept |= {"model": self.model, "temperature": settings.temperature}
        kept[protocol.lengths[0]] = self._length(protocol, body)
        if settings.temperature and settings.top_p < 1:
            kept["top_p"] = settings.top_p
        if protocol is CHAT:
            kept["seed"] = self.seed
            kept |= {"stream_options": {"include_usage": True}} if body.get("stream") else {}
        return protocol.with_one_system_message(kept) if self.link.is_ours else kept

    def _length(self, protocol: Protocol, body: Json) -> int:
        asked = [n for n in map(body.get, protocol.lengths) if type(n) is int and n > 0]
        return min([self.settings.max_tokens + self.settings.thinking_cap, *asked])

    def _post(self, protocol: Protocol, body: Json, headers: Mapping[str, str]) -> Any:
        try:
            return self.link.client.post(
                protocol.path,
                body=body,
                cast_to=object,
                options=self._options(protocol, headers),
                stream=True,
                stream_cls=openai.Stream[object],
            ).response
        except openai.BadRequestError as error:
            usual, other = protocol.lengths[0], protocol.lengths[-1]
            if usual == other or usual not in body or other not in error.message:
                raise
            renamed = {other if key == usual else key: value for key, value in body.items()}
            return self._post(protocol, renamed, headers)  # the only name that some models take

    def _options(self, protocol: Protocol, headers: Mapping[str, str]) -> openai.RequestOptions:
        own = {k.lower(): v for k, v in headers.items() if k.lower().startswith("anthropic-")}
        own |= {"x-api-key": self.link.key} if protocol is MESSAGES and self.link.key else {}
        return {"headers": {**self.link.headers, **own}, "timeout": patience(self.timeout)}

    def _refusal(self, error: Exception, exchange: Exchange) -> Refused:
        status = error.status_code if isinstance(error, openai.APIStatusError) else 502
        said = self.link.words_of(error)
        is_reported = isinstance(error, openai.APIStatusError | ServerFault) and status != 429
        if is_reported and GARBLED.search(said):
            exchange.ending = "garbled"
        elif is_reported and OVERFLOW.search(said):
            exchange.ending = "overflow"
        else:
            exchange.ending = "failed"
        exchange.status, exchange.detail = status, self.link.complaint(error)
        return Refused(status, said)


def _bounded(chunks: Iterable[bytes]) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        if (total := total + len(chunk)) > MAX_ANSWER:
            raise ValueError(f"the answer is over {MAX_ANSWER // MB} MB")
        yield chunk


def _events(chunks: Iterable[bytes]) -> Iterator[str]:
    """Server-sent events, each with the blank line that ends it."""
    rest = b""
    for chunk in chunks:
        *whole, rest = re.split(rb"\r?\n\r?\n", rest + chunk)
        yield from (f"{event.decode()}\n\n" for event in whole)
    if rest.strip():
        yield f"{rest.decode()}\n\n"


def _data(event: str) -> Json:
    data = "\n".join(re.findall(r"(?m)^data: ?(.*?)\r?$", event))
    return {} if data.strip() in ("", "[DONE]") else dict(json.loads(data))
