"""A model behind an OpenAI-compatible URL. We can't pin it, so nothing it says is cached."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace

import openai

from skillbench.errors import SkillbenchError
from skillbench.locks import holding_only
from skillbench.models.address import Address
from skillbench.models.answers import is_same_model, require_output
from skillbench.models.apis import (
    MALFORMED,
    Answer,
    ChatCompletionsApi,
    Exchange,
    Json,
    ServerFault,
)
from skillbench.models.chat import Completion, EngineError, Enough, NoToolSupport
from skillbench.models.client import MISDIRECTED, ApiClient, RequestError, Upstream
from skillbench.models.lock import Settings
from skillbench.models.template import CallFormat, Message
from skillbench.models.thinking import split_thinking
from skillbench.tasks.trace import Turn
from skillbench.text import encodable, one_line, some

log = logging.getLogger(__name__)

MAX_FAILURES = 5  # in a row; each can take many minutes, so the run then stops
CHARACTERS_A_TOKEN = 3  # we have no tokenizer, and most need fewer tokens than this makes

_JSON_OBJECT = re.compile(r"\{.*\}", re.DOTALL)
# How Ollama, llama-server, vLLM and OpenRouter say that a model can't be given tools.
_NO_TOOLS = re.compile(r"(?i)support\w* (for )?tool|tools\W* (param|is not|are not)|tool.choice")


class _WholeAnswerApi(ChatCompletionsApi):
    """Our agents don't stream, so an answer needs a message, and may lack a `finish_reason`."""

    def add(self, answer: Answer, data: Json) -> None:
        super().add(answer, data)
        message = data["choices"][0].get("message") if data.get("choices") else None
        if message is None:
            raise ServerFault("the answer is empty")
        require_output(answer)
        answer.stop = answer.stop or "end"


_API = _WholeAnswerApi()


class Endpoint:
    """A `Chat`. Making one asks the server for its models, so a wrong address fails at once."""

    has_system_role = True

    def __init__(self, address: Address, settings: Settings) -> None:
        self.settings = settings
        self.client = ApiClient(address, address.key())
        self.name = self._choose_model()
        self.call_format: CallFormat | None = "api"
        self._has_answered = self._has_called = False
        self._failures_in_a_row = 0

    def count(self, text: str) -> int:
        """An estimate of the text's tokens."""
        return math.ceil(len(text) / CHARACTERS_A_TOKEN)

    def measure(self, messages: Sequence[Message]) -> int:
        return self.count(_API.prompt(_body(messages)).text)

    def complete(
        self,
        messages: Sequence[Message],
        seed: int,
        timeout: float,
        grammar: str | None = None,
        enough: Enough | None = None,
    ) -> Completion:
        """Servers don't agree on grammars, so with one the JSON object is cut out of the reply."""
        body = _body(messages)
        exchange = Exchange(_API.prompt(body))
        prompt = exchange.prompt.text
        if self.count(prompt) > self.settings.prompt_room:
            return Completion(Turn(prompt=prompt, reply="", seed=seed), "context")
        if timeout <= 0:
            return Completion(Turn(prompt=prompt, reply="", seed=seed), "time")

        try:
            with holding_only():
                self.upstream(seed, timeout).ask(_API, body, exchange)
        except RequestError:
            if "tools" in body and exchange.ending == "garbled":  # the model's fault
                return Completion(Turn(prompt=prompt, reply="", seed=seed), "end")
            if "tools" in body and not self._has_called and _NO_TOOLS.search(exchange.detail):
                self.call_format = None
                log.warning("The server of %s takes no tools, so calls will be in JSON.", self.name)
                raise NoToolSupport(exchange.detail) from None
            raise self._error_for(exchange) from None
        self._has_answered, self._failures_in_a_row = True, 0

        answer = exchange.answer
        self._has_called |= bool(answer.uses)
        thinking, reply = split_thinking(encodable(answer.text), prompt, not answer.thinking)
        thinking = f"{encodable(answer.thinking)}\n{thinking}".strip()
        if grammar and (found := _JSON_OBJECT.search(reply)):
            reply = found[0]
        turn = Turn(
            prompt=prompt,
            # Again, since JSON's escapes can hide the key in the response's raw text.
            reply=self.client.redact_answer(reply),
            thinking=self.client.redact_answer(thinking),
            seed=seed,
            prompt_tokens=answer.prompt_tokens,
            output_tokens=answer.output_tokens,
            seconds=exchange.seconds - exchange.retry_seconds,
            model=self.client.redact_answer(answer.model),
        )
        calls = [
            replace(use, arguments=self.client.redact_answer(encodable(use.arguments)))
            for use in answer.uses.values()
        ]
        stop = "time" if turn.seconds > timeout else answer.stop or "end"
        return Completion(turn, stop, calls=calls)

    def surprise(
        self, messages: Sequence[Message], reply: str, timeout: float
    ) -> list[tuple[bytes, float]] | None:
        """The API has no way to score a given reply."""
        return None

    def upstream(self, seed: int, timeout: float) -> Upstream:
        return Upstream(self.client, self.name, self.settings, seed, timeout)

    def close(self) -> None:
        self.client.close()

    def _choose_model(self) -> str:
        client, address = self.client, self.client.address
        try:
            names = [str(model["id"]) for model in client.list_models()]
        except openai.APIConnectionError as error:
            raise SkillbenchError(
                f"{client.describe(error)}. Start it, or check the URL."
            ) from None
        except openai.AuthenticationError as error:
            raise self._wrong_key(client.describe(error)) from None
        except (openai.OpenAIError, *MALFORMED):
            names = []  # not every server lists its models
        # A name may end up in the CSV, so one that no cell could hold is left out.
        names = client.listed = [client.redact_answer(n) for n in names if n and n == one_line(n)]
        # A server with one model tends to answer to any name. A longer list may leave some out.
        if address.model and len(names) == 1 and not is_same_model(address.model, names[0]):
            raise SkillbenchError(
                f"{address.url} has only {names[0]}, and not {address.model}. "
                f"Load that model, or give {names[0]}@{address.url}."
            )
        if address.model or len(names) == 1:
            return address.model or names[0]
        has = client.redact(f"has {some(names)}") if names else "lists no models"
        raise SkillbenchError(f"{address.url} {has}. Name one, as in --model NAME@{address.url}.")

    def _error_for(self, failed: Exchange) -> SkillbenchError:
        """An `EngineError` costs one trial. Any other error stops the run."""
        if failed.status == MISDIRECTED:
            return SkillbenchError(f"{failed.detail}.")
        if not self._has_answered:  # once it has, a refusal may be of this prompt alone
            if failed.status in (401, 403):
                return self._wrong_key(failed.detail)
            if failed.status == 404:
                return SkillbenchError(f"{failed.detail}. Check the URL and the model's name.")
        self._failures_in_a_row += 1
        if self._failures_in_a_row < MAX_FAILURES:
            return EngineError(failed.detail)
        return SkillbenchError(
            f"{failed.detail}. That is {MAX_FAILURES} in a row: see to the server."
        )

    def _wrong_key(self, detail: str) -> SkillbenchError:
        variable = self.client.address.key_variable
        return SkillbenchError(f"{detail}. Set {variable} to a key that it takes.")


def _body(messages: Sequence[Message]) -> Json:
    tools = {"tools": list(messages[0].tools)} if messages[0].tools else {}
    return {"messages": list(map(_message, messages)), **tools}


def _message(message: Message) -> Json:
    sent: Json = {"role": message.role, "content": message.content}
    if message.calls:
        sent["tool_calls"] = [
            {
                "id": use.id,
                "type": "function",
                "function": {"name": use.name, "arguments": use.arguments},
            }
            for use in message.calls
        ]
    return sent | ({"tool_call_id": message.call_id} if message.call_id else {})
