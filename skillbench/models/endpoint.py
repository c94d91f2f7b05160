"""A model behind an OpenAI-compatible URL. We can't pin it, so nothing it says is cached."""

import math
import re
import time
from collections.abc import Sequence
from typing import Any

import openai

from skillbench.errors import SkillbenchError
from skillbench.models.address import Address
from skillbench.models.chat import Completion, EngineError, Enough, Stop
from skillbench.models.link import CONNECT_SECONDS, Link, patience
from skillbench.models.lock import Settings
from skillbench.models.template import Message
from skillbench.tasks.trace import Turn
from skillbench.text import encodable, one_line, some

MAX_FAILURES = 5  # in a row; each can take many minutes, so the run then stops
CHARACTERS_A_TOKEN = 3  # we have no tokenizer, and most need fewer tokens than this makes

# Some templates open the block themselves, so only its end is sure to be in the reply.
_THINKING = re.compile(r"\A\s*<think>(.*?)(?:</think>|\Z)|\A(.*?)^</think>$", re.DOTALL | re.M)
_REFUSALS = (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError)
_OBJECT = re.compile(r"\{.*\}", re.DOTALL)


class Endpoint:
    """A `Chat`. Making one asks the server for its models, so a wrong address fails at once."""

    has_system_role = True

    def __init__(self, address: Address, settings: Settings) -> None:
        self.settings, self._address = settings, address
        self.link = Link(address, address.key())
        self._length_field, self._has_answered, self._failures = "max_tokens", False, 0
        self.name = self._chosen_model()

    def count(self, text: str) -> int:
        return math.ceil(len(text) / CHARACTERS_A_TOKEN)

    def measure(self, messages: Sequence[Message]) -> int:
        return self.count(_shown(messages))

    def complete(
        self,
        messages: Sequence[Message],
        seed: int,
        timeout: float,
        grammar: str | None = None,
        enough: Enough | None = None,
    ) -> Completion:
        """Servers don't agree on grammars, so the prompt alone asks for the JSON object."""
        turn = Turn(prompt=_shown(messages), reply="", seed=seed)
        if self.measure(messages) > self.settings.prompt_room:
            return Completion(turn, "context")
        if timeout <= 0:
            return Completion(turn, "time")
        try:
            response, seconds = self._request(messages, seed, timeout)
            said, stop = _read(response)
            answer = _OBJECT.search(said["reply"]) if grammar else None
            said |= {"reply": answer[0]} if answer else {}
            said |= {name: self.link.without_secret(said[name]) for name in ("reply", "thinking")}
            turn = Turn(**dict(turn) | said | {"seconds": seconds})
        except openai.OpenAIError as error:
            # Once it has answered, a refusal may be of this prompt alone.
            if isinstance(error, _REFUSALS) and not self._has_answered:
                raise self._refusal(error) from None
            raise self._failure(self.link.complaint(error)) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            why = one_line(self.link.without_key(f"{type(error).__name__}: {error}"))
            raise self._failure(f"{self._address.url} sent no reply ({why})") from None
        self._has_answered, self._failures = True, 0
        return Completion(turn, "time" if seconds > timeout else stop)

    def surprise(
        self, messages: Sequence[Message], reply: str, timeout: float
    ) -> list[tuple[bytes, float]] | None:
        """The protocol has no way to score a given reply."""
        return None

    def close(self) -> None:
        self.link.client.close()

    def _request(self, messages: Sequence[Message], seed: int, timeout: float) -> tuple[Any, float]:
        """The response, and the seconds that its last try took: waiting our turn is no cost."""
        settings = self.settings
        body = {self._length_field: settings.max_tokens + settings.thinking_cap}
        top_p, started = settings.top_p if settings.temperature else 1, time.monotonic()
        try:
            raw = self.link.client.chat.completions.with_raw_response.create(
                model=self.name,
                messages=[{"role": m.role, "content": m.content} for m in messages],  # type: ignore[misc]
                seed=seed,
                temperature=settings.temperature,
                top_p=top_p if top_p < 1 else openai.omit,
                extra_body=body,
                extra_headers=self.link.headers,
                timeout=patience(timeout),
            )
        except openai.BadRequestError as error:
            if "max_tokens" not in body or "max_completion_tokens" not in error.message:
                raise
            self._length_field = "max_completion_tokens"  # the only name that some models take
            return self._request(messages, seed, timeout)
        seconds = raw.elapsed.total_seconds() if raw.retries_taken else time.monotonic() - started
        return raw.http_response.json(), seconds

    def _chosen_model(self) -> str:
        address = self._address
        try:
            listing = self.link.client.with_options(max_retries=1).models.with_raw_response.list(
                timeout=CONNECT_SECONDS, extra_headers=self.link.headers
            )
            names = [str(model["id"]) for model in listing.http_response.json()["data"]]
        except openai.APIConnectionError as error:
            raise SkillbenchError(
                f"{self.link.complaint(error)}. Start it, or check the URL."
            ) from None
        except openai.AuthenticationError as error:
            raise self._refusal(error) from None
        except (openai.OpenAIError, ValueError, LookupError, TypeError, RecursionError):
            names = []  # not every server lists its models
        if address.model or len(names) == 1:
            return address.model or self.link.without_key(names[0])
        has = self.link.without_key(f"has {some(names)}") if names else "lists no models"
        raise SkillbenchError(f"{address.url} {has}. Name one, as in --model NAME@{address.url}.")

    def _failure(self, complaint: str) -> Exception:
        self._failures += 1
        if self._failures < MAX_FAILURES:
            return EngineError(complaint)
        return SkillbenchError(f"{complaint}. That is {MAX_FAILURES} in a row: see to the server.")

    def _refusal(self, error: openai.APIStatusError) -> SkillbenchError:
        remedy = f"Set {self._address.key_variable} to a key that it takes."
        if isinstance(error, openai.NotFoundError):
            remedy = "Check the URL and the model's name."
        return SkillbenchError(f"{self.link.complaint(error)}. {remedy}")


def _shown(messages: Sequence[Message]) -> str:
    return "".join(f"<{message.role}>\n{message.content}\n" for message in messages)


def _read(response: Any) -> tuple[dict[str, Any], Stop]:
    """The fields of a `Turn`. It raises if the server, and not the model, ended the reply."""
    choice, usage = response["choices"][0], response.get("usage") or {}
    message, reason = choice["message"], choice.get("finish_reason")
    if reason in ("error", "abort", "content_filter"):
        raise ValueError(f"it ended with {reason}")
    reply = encodable(message.get("content") or "")
    thinking = encodable(message.get("reasoning_content") or message.get("reasoning") or "")
    has_spoken = thinking or message.get("tool_calls") or usage.get("completion_tokens")
    if message.get("content") is None and not has_spoken:
        raise ValueError("it is empty")
    if not thinking and (found := _THINKING.match(reply)):
        thinking, reply = found[1] or found[2] or "", reply[found.end() :].lstrip("\n")
    said = {"reply": reply, "thinking": thinking.strip()}
    counts = {
        "prompt_tokens": usage.get("prompt_tokens"),
        "output_tokens": usage.get("completion_tokens"),
    }
    return {**said, **counts}, "length" if reason == "length" else "end"
