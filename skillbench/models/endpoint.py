"""A model behind an OpenAI-compatible URL. We can't pin it, so nothing it says is cached."""

import copy
import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import Lock

from skillbench import identity
from skillbench.errors import SkillbenchError
from skillbench.locks import holding_only
from skillbench.models.address import Address
from skillbench.models.answers import is_same_model, thinking_tokens
from skillbench.models.apis import MALFORMED, THINKING_KEYS, Exchange, Json
from skillbench.models.chat import (
    Completion,
    ContextOverflow,
    EngineError,
    Enough,
    NoToolSupport,
    Stop,
)
from skillbench.models.client import MISDIRECTED, SPENT, ApiClient, RequestError, Unreachable
from skillbench.models.dialects import LmStudio, Server
from skillbench.models.lock import Settings
from skillbench.models.ollama import Ollama
from skillbench.models.refusals import Refusal
from skillbench.models.template import CallFormat, Message
from skillbench.models.thinking import split_thinking
from skillbench.models.upstream import Upstream
from skillbench.storage import digest
from skillbench.tasks.trace import Turn
from skillbench.text import encodable, one_line, some

log = logging.getLogger(__name__)

MAX_FAILURES = 5  # in a row; each can take many minutes, so the run then stops
CHARACTERS_A_TOKEN = 3  # we have no tokenizer, and most need fewer tokens than this makes
# Tokens for a model that is seen to think. Asking for the most at once would draw refusals from
# small servers, and count against a rate limit.
THINKING_ROOMS = (4096, 16384, 32768)
# What a harness is told if neither the user nor the server says.
HARNESS_CONTEXT, HARNESS_MAX_TOKENS = 131072, 32000
MAX_CONTEXT = 2**20  # that `Settings` allows
THINKING_CUT_OFF = "thinking cut off"

_USUALLY_OURS = {"temperature", "max_tokens"}
_JSON_OBJECT = re.compile(r"\{.*\}", re.DOTALL)
_CALL = re.compile(r"<tool_call>|<function=")
# How Ollama, llama-server, vLLM and OpenRouter say that a model can't be given tools.
_NO_TOOLS = re.compile(r"(?i)support\w* (for )?tool|tools\W* (param|is not|are not)|tool.choice")


class Endpoint:
    """A `Chat` that threads may share.

    Making one asks the server for its models, so a wrong address fails at once.
    """

    has_system_role = True

    def __init__(self, address: Address, settings: Settings) -> None:
        self.settings = settings
        self.client = ApiClient(address, address.key())
        cards = self._list_models()
        self.name = self._choose_model(list(cards))
        card = cards.get(self.name, {})
        kind = LmStudio if card.get("owned_by") == LmStudio.OWNER else Server
        self.server = Ollama.find(self.client, self.name) or kind(self.client, self.name, card)
        self.call_format: CallFormat | None = "api"
        self.imposed: frozenset[str] | None = None  # on a harness's requests, if it is for one
        self._lock = Lock()
        self._thinking_room = settings.thinking_cap
        self._has_answered = self._has_called = False
        self._failures_in_a_row = 0

    @property
    def most_context(self) -> int:
        return min(self.server.context or MAX_CONTEXT, MAX_CONTEXT)

    @property
    def sha256(self) -> str:
        """Covers its name, and what we send. The last three count only if they apply."""
        switches = sorted(self.settings.model_fields_set & {"thinking", "thinking_tokens"})
        left_to_harness = set() if self.imposed is None else _USUALLY_OURS - self.imposed
        more = filter(None, [self.server.weights, switches, sorted(left_to_harness)])
        return digest(self.name, identity.settings("pin", self.settings), *more)

    def with_settings(self, changes: Json) -> "Endpoint":
        """The same model, on the same connection."""
        other = copy.copy(self)
        given = self.settings.model_dump(exclude_unset=True) | changes
        other.settings = Settings.parse(given, f"Settings for {self.client.address.url}")
        return other

    def for_harness(self) -> "Endpoint":
        """A harness keeps its own settings, but for those that the user gave."""
        given = self.settings.model_dump(exclude_unset=True)
        context = self.server.context_for_harness(given.get("context")) or HARNESS_CONTEXT
        context = min(context, MAX_CONTEXT)
        defaults = {"context": context, "max_tokens": min(HARNESS_MAX_TOKENS, context // 4)}
        other = self.with_settings(defaults | given)
        other.imposed = frozenset(given)
        return other

    def count(self, text: str) -> int:
        """An estimate of the text's tokens."""
        return math.ceil(len(text) / CHARACTERS_A_TOKEN)

    def measure(self, messages: Sequence[Message]) -> int:
        thinking = (str(m.echo.get(key, "")) for m in messages for key in THINKING_KEYS)
        return self.count(self.server.api.prompt(_body(messages)).text + "".join(thinking))

    def complete(
        self,
        messages: Sequence[Message],
        seed: int,
        timeout: float,
        grammar: str | None = None,
        enough: Enough | None = None,
    ) -> Completion:
        """Servers don't agree on grammars, so with one the JSON object is cut out of the reply."""
        body, size = _body(messages), self.measure(messages)
        unanswered = Turn(prompt=self.server.api.prompt(body).text, reply="", seed=seed)
        if size > self.settings.prompt_room:
            return Completion(unanswered, "context")
        if timeout <= 0:
            return Completion(unanswered, "time")

        exchange = self._ask_with_room(body, size, seed, timeout)
        if exchange.ending == "garbled" and "tools" in body:  # the model's fault
            return Completion(unanswered, "end")
        if "tools" in body and not self._has_called and _NO_TOOLS.search(exchange.detail):
            with self._lock:
                if self.call_format:
                    log.warning("The server of %s takes no tools, so calls go in JSON.", self.name)
                self.call_format = None
            raise NoToolSupport(exchange.detail)
        if error := self.error_for(exchange):
            raise error
        self._has_called |= bool(exchange.answer.uses)
        return self._completion(exchange, timeout, grammar)

    def surprise(
        self, messages: Sequence[Message], reply: str, timeout: float
    ) -> list[tuple[bytes, float]] | None:
        """The API has no way to score a given reply."""
        return None

    def upstream(self, seed: int, timeout: float) -> Upstream:
        imposed = self.imposed or frozenset()
        return Upstream(self.client, self.name, self.settings, seed, timeout, imposed)

    def error_for(self, exchange: Exchange) -> SkillbenchError | None:
        """None if it was answered. An `EngineError` costs a trial; any other stops the run."""
        detail = exchange.detail
        with self._lock:
            is_answered = exchange.ending == "answered"
            self._has_answered |= is_answered
            self._failures_in_a_row = 0 if is_answered else self._failures_in_a_row + 1
            failures = self._failures_in_a_row
        if is_answered:
            return None
        if exchange.status == MISDIRECTED:
            return SkillbenchError(f"{detail}.")
        if exchange.status == SPENT:
            return SkillbenchError(f"{detail}. Go on when the account's limit allows it.")
        if not self._has_answered:  # once it has, a refusal may be of this prompt alone
            if exchange.status == 401:
                return self._wrong_key(detail)
            if exchange.status == 404:
                return SkillbenchError(f"{detail}. Check the URL and the model's name.")
        if failures >= MAX_FAILURES:
            return SkillbenchError(f"{detail}. That is {failures} in a row: see to the server.")
        return (ContextOverflow if exchange.ending == "overflow" else EngineError)(detail)

    def close(self) -> None:
        self.client.close()

    def _ask_with_room(self, body: Json, size: int, seed: int, timeout: float) -> Exchange:
        """A server's cap covers thinking too. If that used it up, ask again with a higher one."""
        settings, server = self.settings, self.server
        most = max((server.context or math.inf) - size, settings.max_tokens)
        is_fixed = "thinking_tokens" in settings.model_fields_set
        room = settings.thinking_tokens if is_fixed else self._thinking_room
        is_inherited = not is_fixed  # from earlier requests
        while True:
            limit = min(settings.max_tokens + room, most)
            request = body | server.parameters(settings, seed, room) | {"max_tokens": limit}
            exchange = self._ask(request, seed, timeout)
            answer = exchange.answer
            if exchange.ending != "answered":
                return exchange
            thought = thinking_tokens(answer, exchange.prompt.text)
            written, is_capped = answer.output_tokens or 0, server.api.limit_in(exchange.sent)
            # An answer may not fill room that its own thinking didn't earn, or a trial's outcome
            # would depend on which trials came before it.
            own = next((n for n in (settings.thinking_cap, *THINKING_ROOMS) if n >= thought), room)
            is_overlong = own < room and written > settings.max_tokens + own and not answer.uses
            if is_inherited and is_capped and is_overlong:
                room, is_inherited = own, False
                continue
            is_inherited, said = False, written - thought
            is_starved = bool(thought) and answer.stop == "length" and said < settings.max_tokens
            more = next((each for each in THINKING_ROOMS if each > (room if is_starved else 0)), 0)
            with self._lock:
                self._thinking_room = max(self._thinking_room, more if thought else 0)
            if not is_starved or exchange.seconds - exchange.retry_seconds > timeout:
                return exchange
            if is_fixed or not more or limit >= most or not is_capped:
                remedy = "the server's context" if limit >= most else "--thinking-tokens"
                raise EngineError(
                    f"{self.name} thought for about {thought:,} tokens, which left no room for "
                    f"its answer. Raise {remedy}, or give --no-thinking.",
                    THINKING_CUT_OFF,
                )
            room = more

    def _ask(self, request: Json, seed: int, timeout: float) -> Exchange:
        api = self.server.api
        exchange = Exchange(api.prompt(request))
        ask = partial(self.upstream(seed, timeout).ask, api, request, exchange)
        with holding_only(), suppress(RequestError):
            self.client.unless_cancelled(ask)
        return exchange

    def _completion(self, exchange: Exchange, timeout: float, grammar: str | None) -> Completion:
        # Again, since JSON's escapes can hide the key in the response's raw text.
        answer, prompt, redact = exchange.answer, exchange.prompt.text, self.client.redact_answer
        thinking, reply = split_thinking(encodable(answer.text), prompt, not answer.thinking)
        thinking = f"{encodable(answer.thinking)}\n{thinking}".strip()
        # A server that finds no end to the thinking takes the answer for more of it.
        has_only_thought = answer.stop == "end" and not (reply.strip() or answer.uses)
        if has_only_thought and (_CALL.search(thinking) or not exchange.prompt.tools):
            reply, thinking = thinking, ""
        if grammar and (found := _JSON_OBJECT.search(reply)):
            reply = found[0]
        turn = Turn(
            prompt=prompt,
            reply=redact(reply),
            thinking=redact(thinking),
            seed=exchange.sent.get("seed"),
            prompt_tokens=answer.prompt_tokens,
            output_tokens=answer.output_tokens,
            thinking_tokens=thinking_tokens(answer, prompt),
            seconds=exchange.seconds - exchange.retry_seconds,
            model=redact(answer.model),
            provider=redact(answer.provider),
            sent=exchange.sent,
        )
        uses = answer.uses.values()
        calls = [replace(use, arguments=redact(encodable(use.arguments))) for use in uses]
        stop: Stop = "time" if turn.seconds > timeout else answer.stop or "end"
        return Completion(turn, stop, calls=calls, echo=answer.echo)

    def _list_models(self) -> dict[str, Json]:
        client = self.client
        try:
            cards = {str(card["id"]): dict(card) for card in client.list_models()}
        except Unreachable as error:
            raise SkillbenchError(
                f"{client.describe(error)}. Start it, or check the URL."
            ) from None
        except (Refusal, *MALFORMED) as error:
            # Not every server lists its models, and a key may be allowed to chat but not to list.
            if isinstance(error, Refusal) and error.cause == "key" and not client.address.model:
                raise self._wrong_key(client.describe(error)) from None
            cards = {}
        # A name may end up in the CSV, so one that no cell could hold is left out.
        cards = {client.redact_answer(n): c for n, c in cards.items() if n and n == one_line(n)}
        client.listed = list(cards)
        return cards

    def _choose_model(self, names: list[str]) -> str:
        address = self.client.address
        # A server with one model tends to answer to any name. A longer list may leave some out.
        if address.model and len(names) == 1 and not is_same_model(address.model, names[0]):
            raise SkillbenchError(
                f"{address.url} has only {names[0]}, and not {address.model}. "
                f"Load that model, or give {names[0]}@{address.url}."
            )
        if address.model or len(names) == 1:
            return address.model or names[0]
        has = self.client.redact(f"has {some(names)}") if names else "lists no models"
        raise SkillbenchError(f"{address.url} {has}. Name one, as in --model NAME@{address.url}.")

    def _wrong_key(self, detail: str) -> SkillbenchError:
        variable = self.client.address.key_variable
        return SkillbenchError(f"{detail}. Set {variable} to a key that it takes.")


def _body(messages: Sequence[Message]) -> Json:
    tools = {"tools": list(messages[0].tools)} if messages[0].tools else {}
    return {"messages": list(map(_message, messages)), **tools}


def _message(message: Message) -> Json:
    sent: Json = {"role": message.role, "content": message.content, **message.echo}
    if message.calls:
        sent["tool_calls"] = [
            {
                "id": use.id,
                "type": "function",
                "function": {"name": use.name, "arguments": use.arguments},
                **use.echo,
            }
            for use in message.calls
        ]
    return sent | ({"tool_call_id": message.call_id} if message.call_id else {})
