"""The connection to a model's server, through OpenAI's own client. Threads may share one."""

import logging
import os
import re
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from threading import Lock, Thread
from typing import Any

import openai

from skillbench.models.address import Address
from skillbench.models.answers import WrongModel, is_same_model
from skillbench.models.apis import Json
from skillbench.models.pacing import Pace
from skillbench.models.parameters import Substitutes
from skillbench.models.refusals import Refusal
from skillbench.storage import MB
from skillbench.text import one_line, parse_json

log = logging.getLogger(__name__)

RETRIES, MAX_GLITCH_PAUSE = 3, 60  # after a fault that is no rate limit; and seconds
CONNECT_SECONDS = 10
# A try may last this long even if the agent's time is up. Only a late answer tells a slow model,
# which is the agent's limit, from a dead server, which is an error.
REQUEST_SECONDS = 600
MIN_SECRET_LENGTH = 16  # a shorter key, such as `EMPTY`, may also be a word of a right answer
MAX_ANSWER = 64 * MB
# The HTTP statuses for a spent quota, and for a request that reached the wrong model or address.
SPENT, MISDIRECTED = 402, 421
ANTHROPIC_VERSION = "2023-06-01"


class RequestError(Exception):
    """A request that gets no answer, with the HTTP status that says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(Refusal):
    """The connection failed, broke or timed out."""

    def __init__(self, error: Exception) -> None:
        super().__init__(502, str(error) or type(error).__name__)

    def __str__(self) -> str:
        return self.text


class ApiClient:
    """Holds the server's key, and keeps it out of messages and answers.

    A server that we started (`is_ours`) is never retried, and its answers need no checks.
    """

    def __init__(self, address: Address, key: str, is_ours: bool = False) -> None:
        self.address, self.key, self.is_ours = address, key, is_ours
        self.pace = Pace()
        self.substitutes: dict[str, Substitutes] = {}  # by path, for the settings that it refused
        self._accepted: set[tuple[str, str]] = set()  # each path and setting that got an answer
        self._left_out: set[str] = set()  # the settings that the user has been warned of
        self.listed: list[str] = []  # the names of the server's models, once they are known
        self._aliases: dict[str, str] = {}  # the model that first answered to each name
        self._refuses_bearer = False  # outside Chat Completions
        self._lock, self._cancelled = Lock(), Future[None]()
        self._headers = {} if address.is_openai else dict.fromkeys(_openai_headers(), openai.omit)
        self.sdk = openai.OpenAI(
            base_url=address.url,
            api_key=key or "none",
            max_retries=0,  # its own would not be shared among threads
            # A redirect would take the prompt elsewhere, and a proxy could read plain HTTP.
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, trust_env=address.is_encrypted or not address.is_loopback
            ),
        )

    def list_models(self) -> Any:
        """The entries of the server's `/models`."""
        try:
            return self.fetch("/models")["data"]
        except Refusal as refusal:
            if refusal.cause not in ("key", "glitch") or self.is_ours:
                raise
            headers = self.anthropic_headers() | {"Authorization": openai.omit}
            is_for_key = refusal.cause == "key"
            try:
                found = self.fetch("/models", headers=headers if is_for_key else {})["data"]
            except Refusal:
                raise refusal from None
            self._refuses_bearer = is_for_key
            return found

    def anthropic_headers(self) -> Json:
        """Anthropic's own routes take the key in a header of their own."""
        headers: Json = {"Anthropic-Version": ANTHROPIC_VERSION}
        headers |= {"X-Api-Key": self.key} if self.key else {}
        return headers | ({"Authorization": openai.omit} if self._refuses_bearer else {})

    def fetch(self, path: str, body: Json | None = None, headers: Json | None = None) -> Any:
        """The JSON of a response. It is asked for once, with a GET unless there is a `body`."""
        return parse_json(b"".join(self.send(path, body, headers or {})))

    def send(
        self, path: str, body: Json | None, headers: Mapping[str, Any], timeout: float = 0
    ) -> Generator[bytes, None, None]:
        """The response, as it arrives. Raises `Refusal`. `path` may be a URL on the same server."""
        seconds = CONNECT_SECONDS if body is None else max(timeout, REQUEST_SECONDS)
        options: openai.RequestOptions = {
            "headers": {**self._headers, **headers},
            "timeout": openai.Timeout(seconds, connect=CONNECT_SECONDS),
        }
        given: Json = {"options": options, "cast_to": object, "stream_cls": openai.Stream[object]}
        try:
            if body is None:
                stream = self.sdk.get(path, stream=True, **given)
            else:
                stream = self.sdk.post(path, body=body, stream=True, **given)
            with closing(stream.response) as response:
                total = 0
                for chunk in response.iter_bytes():
                    if (total := total + len(chunk)) > MAX_ANSWER:
                        raise Refusal(200, f"the answer is over {MAX_ANSWER // MB} MB")
                    yield chunk
        except openai.APIStatusError as error:
            raise _refusal(error) from None
        except Refusal:
            raise
        except Exception as error:  # in mid-stream, the client lets its transport's errors through
            raise Unreachable(error) from None

    def remember(self, path: str, sent: Json, substitutes: Substitutes) -> None:
        """Keep to the changes that got `sent` answered.

        A setting that the model has taken before was refused for this request alone.
        """
        with self._lock:
            new = {k: v for k, v in substitutes.items() if (path, k) not in self._accepted}
            self.substitutes[path] = new | self.substitutes.get(path, {})
            self._accepted.update((path, key) for key in sent)
            left_out = {key for key in substitutes if not substitutes[key]} - self._left_out
            self._left_out |= left_out
        for key in sorted(left_out):
            log.warning("%s refuses `%s`, so that is left out.", sent["model"], one_line(key))

    def require_model(self, asked: str, answered: str) -> None:
        """A name that the server lists may be an alias of one that it doesn't, but of only one."""
        if not answered or is_same_model(asked, answered):
            return
        is_listed = any(is_same_model(asked, name) for name in self.listed)
        with self._lock:
            if is_listed and answered not in self.listed and asked not in self._aliases:
                self._aliases[asked] = answered
                log.warning(
                    "%s answers to %s with the model %s.", self.address.url, asked, answered
                )
        if self._aliases.get(asked) != answered:
            raise WrongModel(
                f"{answered} answered in place of {asked}. Load that model, or name this one"
            )

    def describe(self, error: Exception) -> str:
        """One line for the user about a failed request."""
        cause = one_line(self.redact(str(error) or type(error).__name__), 400).rstrip(".")
        return f"The request to {self.address.url} failed: {cause}"

    def redact(self, text: str) -> str:
        """Servers quote a key that they refuse."""
        return text.replace(self.key, "[key]") if self.key else text

    def redact_answer(self, answer: str) -> str:
        return self.redact(answer) if len(self.key) >= MIN_SECRET_LENGTH else answer

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled.done()

    def unless_cancelled(self, work: Callable[[], None]) -> None:
        """Do `work` in a thread that can be left behind, since a read can't be interrupted."""
        done = Future[None]()

        def run() -> None:
            try:
                work()
                done.set_result(None)
            except BaseException as error:
                done.set_exception(error)

        Thread(target=run, daemon=True).start()
        wait([done, self._cancelled], return_when=FIRST_COMPLETED)
        if self.is_cancelled:
            raise KeyboardInterrupt
        done.result()

    def cancel(self) -> None:
        with self._lock:
            if not self.is_cancelled:
                self._cancelled.set_result(None)
        self.pace.stop("The run is over")

    def close(self) -> None:
        self.cancel()
        self.sdk.close()


def _refusal(error: openai.APIStatusError) -> Refusal:
    response, text = error.response, error.message
    if response.is_redirect:
        text = f"it redirects to {response.headers.get('location')}. Give the final URL"
    elif error.body is not None:
        text = error.body if isinstance(error.body, str) else response.text
    return Refusal(error.status_code, text, dict(response.headers))


def _openai_headers() -> list[str]:
    """The headers that the client fills from the environment, which are meant for OpenAI alone."""
    custom = re.findall(r"(?m)^\s*([^:\s]+)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
    return ["OpenAI-Organization", "OpenAI-Project", *custom]
