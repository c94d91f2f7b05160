"""Get one answer from a model's server. Our agents' requests and a harness's all come this way."""

import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field

from skillbench.models import client as http
from skillbench.models.answers import WrongModel, require_no_notice, require_output, require_room
from skillbench.models.apis import (
    MESSAGES,
    Answer,
    Api,
    ChatCompletionsApi,
    Exchange,
    Json,
    ServerFault,
    event_data,
    split_events,
)
from skillbench.models.client import MISDIRECTED, SPENT, ApiClient, RequestError
from skillbench.models.lock import Settings
from skillbench.models.pacing import Stopped, WaitClock, pause_after
from skillbench.models.parameters import Substitutes, settings_in, substitute_for, substituted
from skillbench.models.refusals import Refusal
from skillbench.models.usage import Meter, current_meter
from skillbench.text import duration, parse_json

log = logging.getLogger(__name__)

NOTABLE_PAUSE = 5  # seconds
KEEP_ALIVE = ": waiting\n\n"  # a comment in a stream

_SAMPLING = ("temperature", "top_p")
# Those of a harness's headers that choose features, name it, or find its prompts in a cache.
_PASSED_ON = re.compile(r"anthropic-.*|openai-beta|user-agent|originator|(x-)?session[-_]\w+")


@dataclass(frozen=True)
class Upstream:
    """A model on a server, for one trial.

    Our own server is sent the pin's sampling and no other. An endpoint is sent each request as it
    comes, but for the `settings` that are `imposed`.
    """

    client: ApiClient
    model: str  # the server's name for it
    settings: Settings
    seed: int
    timeout: float = 0  # the agent's
    imposed: frozenset[str] = frozenset()
    is_watched: bool = True  # whether anyone reads a stream as it comes
    meter: Meter = field(default_factory=current_meter)
    waiting: WaitClock = field(default_factory=WaitClock)

    def ask(
        self,
        api: Api,
        body: Json,
        exchange: Exchange,
        headers: Mapping[str, str] | None = None,
        forward: Callable[[str], None] | None = None,
    ) -> None:
        """Send the request, and fill in `exchange`. Raises `RequestError` if no whole answer comes.

        For a harness's request, `headers` are its own, and `forward` passes it the response, or
        each event of a stream. A `ConnectionError` from `forward` is raised again.
        """
        started = time.monotonic()
        relay = _Relay(forward, body, self.is_watched)
        try:
            self._ask_until_answered(api, self._request(api, body), exchange, headers or {}, relay)
        except ConnectionError:  # the harness hung up: the client wraps those of the server
            exchange.ending = "abandoned" if exchange.answer.stop is None else "answered"
            raise
        except Exception as error:
            raise self._record_failure(error, exchange) from None
        else:
            exchange.ending = "answered"
        finally:
            exchange.seconds = time.monotonic() - started
            # In Responses, neither llama-server nor Ollama says that it cut a reply off.
            limit = api.limit_in(exchange.sent)
            if forward and limit and (exchange.answer.output_tokens or 0) >= limit:
                exchange.answer.stop = "length"

    def count_tokens(self, body: Json, headers: Mapping[str, str]) -> str:
        """The server's response to the Messages API's `count_tokens`."""
        request: Json = {key: body[key] for key in ("messages", "system", "tools") if key in body}
        request["model"] = self.model
        path, sent = f"{MESSAGES.path}/count_tokens", self._headers(MESSAGES, headers)
        try:
            return self.client.redact_answer(json.dumps(self.client.fetch(path, request, sent)))
        except (Refusal, ValueError) as error:
            raise RequestError(404, self.client.describe(error)) from None

    def _request(self, api: Api, body: Json) -> Json:
        settings, imposed = self.settings, self.imposed
        request, is_chat = dict(body), isinstance(api, ChatCompletionsApi)
        if self.client.is_ours:  # no API has keys for the other samplers, so those are its flags
            kept = ("tools", "tool_choice", "stream", *api.content_keys)
            request = api.with_one_system_message({key: body[key] for key in kept if key in body})
            request |= {"seed": self.seed} if is_chat else {}
            imposed = frozenset([*_SAMPLING, "max_tokens"])
        request |= {key: getattr(settings, key) for key in _SAMPLING if key in imposed}
        if "max_tokens" in imposed:
            limit = settings.max_tokens + settings.thinking_cap
            keys = [key for key in api.length_keys if key in request] or api.length_keys[:1]
            request |= dict.fromkeys(keys, min(api.limit_in(body) or limit, limit))
        if is_chat and request.get("stream"):
            request["stream_options"] = _stream_options(body) | {"include_usage": True}
        return request | {"model": self.model}

    def _ask_until_answered(
        self,
        api: Api,
        request: Json,
        exchange: Exchange,
        headers: Mapping[str, str],
        relay: "_Relay",
    ) -> None:
        """Waits out rate limits, tries again after a glitch, and leaves out what is refused."""
        client, pace = self.client, self.client.pace
        substitutes: Substitutes = dict(client.substitutes.get(api.path, {}))
        started, glitches, not_before = time.monotonic(), 0, 0.0
        while True:
            sent, asked_at = substituted(request, substitutes), time.monotonic()
            with pace.turn(self.waiting, not_before):
                sent_at = time.monotonic()
                exchange.waited += sent_at - asked_at
                exchange.retry_seconds = sent_at - started
                try:
                    self._ask_once(api, sent, exchange, headers, relay)
                except Refusal as refusal:
                    cause = refusal.cause
                    if client.is_ours or relay.has_begun:
                        raise
                    if cause in ("busy", "spent"):
                        self._slow_down(refusal, sent_at)
                    elif cause == "glitch" and (glitches := glitches + 1) <= http.RETRIES:
                        delay = refusal.delay and min(refusal.delay, http.MAX_GLITCH_PAUSE)
                        not_before = time.monotonic() + pause_after(glitches, delay)
                    elif cause == "request" and (more := _remedy(api, sent, refusal)):
                        # The key that it refuses may itself be a substitute.
                        substitutes = {k: more.get(v or "", v) for k, v in substitutes.items()}
                        substitutes |= more
                    else:
                        raise
                else:
                    pace.answered()
                    client.remember(api.path, sent, substitutes)
                    return

    def _slow_down(self, refusal: Refusal, sent_at: float) -> None:
        client = self.client
        pause = client.pace.refused(sent_at, refusal.delay) if refusal.cause == "busy" else None
        if pause is None:
            client.pace.stop(client.describe(refusal))
        elif pause >= NOTABLE_PAUSE:
            log.info("%s is limiting requests. Waiting %s.", client.address.host, duration(pause))

    def _ask_once(
        self, api: Api, sent: Json, exchange: Exchange, headers: Mapping[str, str], relay: "_Relay"
    ) -> None:
        client, started = self.client, time.monotonic()
        exchange.answer = answer = Answer()
        exchange.sent, exchange.first_byte_seconds = settings_in(sent), None
        relay.discard()
        chunks = client.send(api.path, api.encode(sent), self._headers(api, headers), self.timeout)
        try:
            with closing(chunks):
                for text, data in self._read(chunks, is_stream=bool(sent.get("stream"))):
                    if exchange.first_byte_seconds is None:
                        exchange.first_byte_seconds = time.monotonic() - started
                    if refusal := Refusal.inside(data):
                        raise refusal
                    api.add(answer, data)
                    if answer.stop and not client.is_ours:
                        self._check(exchange, api.limit_in(sent))
                    relay.add(text, data, answer)
        finally:
            if not client.is_ours:
                self.meter.add(answer.usage)
        if answer.stop is None:
            raise ServerFault("the answer broke off")
        relay.flush()

    def _read(self, chunks: Iterator[bytes], is_stream: bool) -> Iterator[tuple[str, Json]]:
        """The whole response, or each event of a stream: as text, and parsed."""
        if is_stream:
            for event in map(self.client.redact_answer, split_events(chunks)):
                yield event, event_data(event)
        else:
            text = self.client.redact_answer(b"".join(chunks).decode("utf-8-sig"))
            yield text, parse_json(text)

    def _check(self, exchange: Exchange, max_tokens: int | None) -> None:
        answer = exchange.answer
        self.client.require_model(self.model, answer.model)
        if answer.output_tokens is not None:  # in a stream, the counts come after the end
            require_output(answer)
        require_no_notice(exchange.prompt, answer)
        require_room(exchange.prompt, answer, max_tokens)

    def _headers(self, api: Api, given: Mapping[str, str]) -> Json:
        headers = {k.title(): v for k, v in given.items() if _PASSED_ON.fullmatch(k.lower())}
        return (self.client.anthropic_headers() if api is MESSAGES else {}) | headers

    def _record_failure(self, error: Exception, exchange: Exchange) -> RequestError:
        if isinstance(error, ServerFault):  # whose `finish_reason` may name the cause
            error = Refusal(200, str(error))
        status, cause = (error.status, error.cause) if isinstance(error, Refusal) else (502, None)
        exchange.detail = self.client.describe(error)
        if isinstance(error, Stopped):
            status, exchange.detail = SPENT, str(error)
        elif isinstance(error, WrongModel) or 300 <= status < 400:
            status = MISDIRECTED
        elif cause in ("key", "spent"):
            status = 401 if cause == "key" else SPENT
        exchange.status = status if status >= 400 else 502
        exchange.ending = cause if cause in ("overflow", "garbled") else "failed"
        return RequestError(exchange.status, self.client.redact(str(error)))


class _Relay:
    """Passes a response on to a harness. Until some of it has gone, the request can be made again.

    So a stream is held until the model begins, or until its end if nobody is watching.
    """

    def __init__(self, forward: Callable[[str], None] | None, body: Json, is_watched: bool) -> None:
        self._forward, self._is_watched, self._is_stream = forward, is_watched, body.get("stream")
        self._wants_usage = _stream_options(body).get("include_usage")
        self._held: list[str] = []
        self.has_begun = False

    def add(self, text: str, data: Json, answer: Answer) -> None:
        is_usage = data.get("choices") == [] and data.get("usage")
        if self._forward is None or (is_usage and not self._wants_usage):
            return
        self._held.append(text)
        if self._is_stream and (answer.text or answer.thinking or answer.uses):
            if self._is_watched:
                self.flush()
            else:
                self._forward(KEEP_ALIVE)  # which raises if the harness has hung up

    def flush(self) -> None:
        if self._forward and self._held:
            self.has_begun = True
            self._forward("".join(self._held))
        self.discard()

    def discard(self) -> None:
        self._held.clear()


def _remedy(api: Api, sent: Json, refusal: Refusal) -> Substitutes:
    return substitute_for(api, sent, refusal.message) if refusal.status in (400, 422) else {}


def _stream_options(body: Json) -> Json:
    options = body.get("stream_options")
    return options if isinstance(options, dict) else {}
