"""A model behind an OpenAI-compatible URL. We can't pin it, so nothing it says is cached."""

import math
import re
from collections.abc import Sequence

import openai

from skillbench.errors import SkillbenchError
from skillbench.models.address import Address
from skillbench.models.apis import (
    MALFORMED,
    Answer,
    ChatCompletionsApi,
    Exchange,
    Json,
    ServerFault,
)
from skillbench.models.chat import Completion, EngineError, Enough
from skillbench.models.client import ApiClient, RequestError, Upstream
from skillbench.models.lock import Settings
from skillbench.models.template import Message
from skillbench.tasks.trace import Turn
from skillbench.text import encodable, some

MAX_FAILURES = 5  # in a row; each can take many minutes, so the run then stops
CHARACTERS_A_TOKEN = 3  # we have no tokenizer, and most need fewer tokens than this makes

# Some templates open the block themselves, so only its end is sure to be in the reply.
_THINKING = re.compile(r"\A\s*<think>(.*?)(?:</think>|\Z)|\A(.*?)^</think>$", re.DOTALL | re.M)
_JSON_OBJECT = re.compile(r"\{.*\}", re.DOTALL)


class _WholeAnswerApi(ChatCompletionsApi):
    """Our agents don't stream, so an answer needs a message, and may lack a `finish_reason`."""

    def add(self, answer: Answer, data: Json) -> None:
        super().add(answer, data)
        message = data["choices"][0].get("message") if data.get("choices") else None
        shows_work = answer.thinking or answer.uses or answer.output_tokens
        if message is None or (message.get("content") is None and not shows_work):
            raise ServerFault("the answer is empty")
        answer.stop = answer.stop or "end"


_API = _WholeAnswerApi()


class Endpoint:
    """A `Chat`. Making one asks the server for its models, so a wrong address fails at once."""

    has_system_role = True

    def __init__(self, address: Address, settings: Settings) -> None:
        self.settings = settings
        self.client = ApiClient(address, address.key())
        self.name = self._choose_model()
        self._has_answered = False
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
            self.upstream(seed, timeout).ask(_API, body, exchange)
        except RequestError:
            raise self._error_for(exchange) from None
        self._has_answered, self._failures_in_a_row = True, 0

        answer = exchange.answer
        thinking, reply = _split_thinking(answer)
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
        )
        return Completion(turn, "time" if turn.seconds > timeout else answer.stop or "end")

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
        if address.model:
            return address.model
        if len(names) == 1:
            return client.redact(names[0])
        has = client.redact(f"has {some(names)}") if names else "lists no models"
        raise SkillbenchError(f"{address.url} {has}. Name one, as in --model NAME@{address.url}.")

    def _error_for(self, failed: Exchange) -> SkillbenchError:
        """An `EngineError` costs one trial. Any other error stops the run."""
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
    return {"messages": [vars(message) for message in messages]}


def _split_thinking(answer: Answer) -> tuple[str, str]:
    """The thinking and the reply, whether or not the server has told them apart."""
    thinking, reply = encodable(answer.thinking), encodable(answer.text)
    if not thinking and (found := _THINKING.match(reply)):
        thinking = found[1] or found[2] or ""
        reply = reply[found.end() :].lstrip("\n")
    return thinking.strip(), reply
