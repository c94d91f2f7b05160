"""Send requests to a model's server, through OpenAI's own client.

Our agents' requests and a harness's all go through `Upstream.ask`.
"""

import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import openai

from skillbench.models.address import Address
from skillbench.models.answers import (
    WrongModel,
    is_same_model,
    require_no_notice,
    require_output,
    require_room,
)
from skillbench.models.apis import (
    MESSAGES,
    Api,
    ChatCompletionsApi,
    Exchange,
    Json,
    ServerFault,
    event_data,
    split_events,
)
from skillbench.models.lock import Settings
from skillbench.models.usage import Meter, current_meter
from skillbench.storage import MB
from skillbench.text import one_line, parse_json

log = logging.getLogger(__name__)

RETRIES = 3  # each after the server's Retry-After, or else a growing pause
CONNECT_SECONDS = 10
# A try may last this long even if the agent's time is up. Only a late answer tells a slow model,
# which is the agent's limit, from a dead server, which is an error.
REQUEST_SECONDS = 600
MIN_SECRET_LENGTH = 16  # a shorter key, such as `EMPTY`, may also be a word of a right answer
MAX_ANSWER = 64 * MB
MISDIRECTED = 421  # the HTTP status for a request that reached the wrong model or address

# How servers say that a prompt doesn't fit, and llama-server that a tool call is malformed.
OVERFLOW = re.compile(r"context[ _](size|length|window)|prompt is too long", re.IGNORECASE)
GARBLED = re.compile(r"Failed to parse (input|tool call)|does not match the expected")


class ApiClient:
    """Holds the server's key, and keeps it out of messages and answers.

    A server that we started (`is_ours`) is never retried, and its answers need no checks.
    """

    def __init__(self, address: Address, key: str, is_ours: bool = False) -> None:
        self.address, self.key, self.is_ours = address, key, is_ours
        self.headers = {} if address.is_openai else dict.fromkeys(_openai_headers(), openai.omit)
        self.length_keys: dict[str, str] = {}  # by path, where the server refused the usual key
        self.listed: list[str] = []  # the names of the server's models, once they are known
        self._aliases: dict[str, str] = {}  # the model that first answered to each name
        self._cancelled = Event()
        self.sdk = openai.OpenAI(
            base_url=address.url,
            api_key=key or "none",
            max_retries=0 if is_ours else RETRIES,
            # A redirect would take the prompt elsewhere, and a proxy could read plain HTTP.
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, trust_env=address.is_encrypted or not address.is_loopback
            ),
        )

    def list_models(self) -> Any:
        """The entries of the server's `/models`."""
        client = self.sdk.with_options(max_retries=0 if self.is_ours else 1)
        listing = client.models.with_raw_response.list(
            timeout=CONNECT_SECONDS, extra_headers=self.headers
        )
        return parse_json(listing.content)["data"]

    def require_model(self, asked: str, answered: str) -> None:
        """A name that the server lists may be an alias of one that it doesn't, but of only one."""
        if not answered or is_same_model(asked, answered):
            return
        is_alias = asked in self.listed and answered not in self.listed
        if is_alias and asked not in self._aliases:
            self._aliases[asked] = answered
            log.warning("%s answers to %s with the model %s.", self.address.url, asked, answered)
        if self._aliases.get(asked) != answered:
            raise WrongModel(
                f"{answered} answered in place of {asked}. Load that model, or name this one"
            )

    def post(
        self, path: str, body: object, headers: dict[str, str], timeout: float, buffered: bool
    ) -> Any:
        """The HTTP response, after any retries. The caller closes it.

        A `buffered` one is read whole first, so a connection lost part-way is retried too.
        """
        if self._cancelled.is_set():
            raise KeyboardInterrupt
        options: openai.RequestOptions = {
            "headers": {**self.headers, **headers},
            "timeout": openai.Timeout(max(timeout, REQUEST_SECONDS), connect=CONNECT_SECONDS),
        }
        if buffered:
            unparsed = openai.APIResponse[object]
            return self.sdk.post(path, body=body, options=options, cast_to=unparsed).http_response
        stream = openai.Stream[object]
        return self.sdk.post(
            path, body=body, options=options, cast_to=object, stream=True, stream_cls=stream
        ).response

    def describe(self, error: Exception) -> str:
        """One line for the user about a failed request."""
        cause = one_line(self.error_text(error).rstrip("."), 400)
        return f"The request to {self.address.url} failed: {cause}"

    def error_text(self, error: Exception) -> str:
        text = str(error) or type(error).__name__
        # The client's message stops at the status if the body isn't in OpenAI's form.
        if isinstance(error, openai.APIStatusError) and text.endswith(f": {error.status_code}"):
            text += f" - {error.body}" if error.body else ""
        if isinstance(error, openai.APIStatusError) and error.response.is_redirect:
            text = f"it redirects to {error.response.headers.get('location')}. Give the final URL"
        return self.redact(text)

    def redact(self, text: str) -> str:
        """Servers quote a key that they refuse."""
        return text.replace(self.key, "[key]") if self.key else text

    def redact_answer(self, answer: str) -> str:
        return self.redact(answer) if len(self.key) >= MIN_SECRET_LENGTH else answer

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self.sdk.close()


def _openai_headers() -> list[str]:
    """The headers that the client fills from the environment, which are meant for OpenAI alone."""
    custom = re.findall(r"(?m)^\s*([^:\s]+)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
    return ["OpenAI-Organization", "OpenAI-Project", *custom]


class RequestError(Exception):
    """A request that gets no answer, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Upstream:
    """A model on a server, and the sampling that every request to it gets."""

    client: ApiClient
    model: str  # the server's name for it
    settings: Settings
    seed: int
    timeout: float = 0  # the agent's
    meter: Meter = field(default_factory=current_meter)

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
        started, answer = time.monotonic(), exchange.answer
        try:
            with self._post(api, body, headers or {}, exchange, buffered=not forward) as response:
                for text, data in self._read(response, is_stream=bool(body.get("stream"))):
                    if exchange.first_byte_seconds is None:
                        exchange.first_byte_seconds = time.monotonic() - started
                    if data.get("error") or str(data.get("type")).endswith("error"):
                        raise ServerFault(json.dumps(data.get("error") or data))
                    api.add(answer, data)
                    if answer.stop and not self.client.is_ours:
                        self._check(exchange, self._max_tokens(api, body))
                    if forward and not _is_unwanted_usage(body, data):
                        forward(text)
            if answer.stop is None:
                raise ServerFault("the answer broke off")
        except ConnectionError:  # the harness hung up: the client wraps those of the server
            exchange.ending = "abandoned" if answer.stop is None else "answered"
            raise
        except Exception as error:  # in mid-stream, the client lets its transport's errors through
            raise self._record_failure(error, exchange) from None
        else:
            exchange.ending = "answered"
        finally:
            exchange.seconds = time.monotonic() - started
            if not self.client.is_ours:
                self.meter.add(answer.usage)
            # To a harness that uses Responses, llama-server doesn't say that it cut a reply off.
            if forward and (answer.output_tokens or 0) >= self._max_tokens(api, body):
                answer.stop = "length"

    def count_tokens(self, body: Json, headers: Mapping[str, str]) -> str:
        """The server's response to the Messages API's `count_tokens`."""
        request: Json = {key: body[key] for key in ("messages", "system", "tools") if key in body}
        request["model"] = self.model
        path, sent = f"{MESSAGES.path}/count_tokens", self._headers(MESSAGES, headers)
        try:
            response = self.client.post(path, request, sent, self.timeout, buffered=True)
        except openai.OpenAIError as error:
            raise RequestError(404, self.client.describe(error)) from None
        return self.client.redact_answer(response.text)

    def _check(self, exchange: Exchange, max_tokens: int) -> None:
        answer = exchange.answer
        self.client.require_model(self.model, answer.model)
        if answer.output_tokens is not None:  # in a stream, the counts come after the end
            require_output(answer)
        require_no_notice(exchange.prompt, answer)
        require_room(exchange.prompt, answer, max_tokens)

    def _max_tokens(self, api: Api, body: Json) -> int:
        """The cap on the reply: ours, or the request's if that is lower."""
        asked = [n for n in map(body.get, api.length_keys) if type(n) is int and n > 0]
        return min([self.settings.max_tokens + self.settings.thinking_cap, *asked])

    @contextmanager
    def _post(
        self, api: Api, body: Json, headers: Mapping[str, str], exchange: Exchange, buffered: bool
    ) -> Iterator[Any]:
        """The HTTP response. When the block ends, `exchange` is told what retries cost."""

        def post(length_key: str) -> Any:
            request = self._with_our_sampling(api, body) | {length_key: self._max_tokens(api, body)}
            sent = self._headers(api, headers)
            return self.client.post(api.path, request, sent, self.timeout, buffered)

        started = time.monotonic()
        length_key = self.client.length_keys.get(api.path, api.length_keys[0])
        try:
            response = post(length_key)
            was_retried = response.request.headers["x-stainless-retry-count"] != "0"
        except openai.BadRequestError as error:
            # Some models take only the newer key for the cap, and name it when they refuse.
            newer_key = api.length_keys[-1]
            if length_key == newer_key or newer_key not in error.message:
                raise
            self.client.length_keys[api.path] = newer_key
            response, was_retried = post(newer_key), True
        try:
            yield response
        finally:
            response.close()  # which fixes `elapsed`, the time that the last try took
            if was_retried:
                seconds = time.monotonic() - started
                exchange.retry_seconds = max(0, seconds - response.elapsed.total_seconds())

    def _with_our_sampling(self, api: Api, body: Json) -> Json:
        """No API has keys for the other samplers. Our own server gets those as flags."""
        kept = ("tools", "tool_choice", "stream", *api.content_keys)
        request = {key: body[key] for key in kept if key in body}
        request |= {"model": self.model, "temperature": self.settings.temperature}
        if self.settings.temperature and self.settings.top_p < 1:
            request["top_p"] = self.settings.top_p
        if isinstance(api, ChatCompletionsApi):
            request["seed"] = self.seed
            if body.get("stream"):
                request["stream_options"] = {"include_usage": True}
        return api.with_one_system_message(request) if self.client.is_ours else request

    def _headers(self, api: Api, given: Mapping[str, str]) -> dict[str, str]:
        """Of a harness's headers, only Anthropic's versions and betas go on to the server."""
        headers = {k.lower(): v for k, v in given.items() if k.lower().startswith("anthropic-")}
        if api is MESSAGES and self.client.key:
            headers["x-api-key"] = self.client.key
        return headers

    def _read(self, response: Any, is_stream: bool) -> Iterator[tuple[str, Json]]:
        """The whole response, or each event of a stream: as text, and parsed."""
        chunks = _bounded(response.iter_bytes())
        if is_stream:
            for event in map(self.client.redact_answer, split_events(chunks)):
                yield event, event_data(event)
        else:
            text = self.client.redact_answer(b"".join(chunks).decode("utf-8-sig"))
            yield text, parse_json(text)

    def _record_failure(self, error: Exception, exchange: Exchange) -> RequestError:
        status = error.status_code if isinstance(error, openai.APIStatusError) else 502
        status = MISDIRECTED if isinstance(error, WrongModel) or status < 400 else status
        text = self.client.error_text(error)
        exchange.status, exchange.detail = status, self.client.describe(error)
        # A rate limit's message may speak of tokens and context too.
        is_diagnosis = isinstance(error, openai.APIStatusError | ServerFault) and status != 429
        if is_diagnosis and GARBLED.search(text):
            exchange.ending = "garbled"
        elif is_diagnosis and OVERFLOW.search(text):
            exchange.ending = "overflow"
        else:
            exchange.ending = "failed"
        return RequestError(status, text)


def _is_unwanted_usage(body: Json, data: Json) -> bool:
    """Whether `data` is the event with the token counts, and only we asked for it."""
    options = body.get("stream_options")
    is_wanted = isinstance(options, dict) and options.get("include_usage")
    return data.get("choices") == [] and bool(data.get("usage")) and not is_wanted


def _bounded(chunks: Iterable[bytes]) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > MAX_ANSWER:
            raise ValueError(f"the answer is over {MAX_ANSWER // MB} MB")
        yield chunk
