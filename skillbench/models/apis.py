"""Read requests and answers in the three chat APIs: Chat Completions, Responses and Messages.

Each is read into the same few records. Nothing is translated from one API to another.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

from skillbench.tasks.trace import Usage
from skillbench.text import encodable, one_line, parse_json

Json = dict[str, Any]
Ending = Literal[
    "answered",
    "overflow",  # the conversation outgrew the context
    "garbled",  # the server could not parse the model's tool call
    "failed",  # the server's fault
    "abandoned",  # the harness hung up
]

MAX_COUNT = 10**8  # tokens, which is more than any context holds
SYSTEM_ROLES = ("system", "developer")
# What this module raises on JSON of the wrong shape, or too deeply nested to write out again.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
# Each server has its own `finish_reason` for a reply that it, and not the model, ended.
_INTERRUPTED = re.compile(r"(?i)error|abort|cancel|insufficient|filter|safety|sensitive|recitation")
_OUT_OF_ROOM = ("length", "model_length", "max_tokens", "model_context_window_exceeded")
# What servers add to a model's message, and want back with it: its thinking, as text or signed.
THINKING_KEYS = ("reasoning_content", "reasoning")
ECHOED = (*THINKING_KEYS, "reasoning_details", "thinking_blocks", "extra_content")
_CACHED = ("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens")


class ServerFault(Exception):
    """The server sent a success status, and then an error or no whole answer."""


@dataclass(frozen=True)
class Part:
    """A message, or a tool's result."""

    role: str
    text: str
    call_id: str = ""  # for a result, the call that it answers
    is_error: bool = False


@dataclass(frozen=True)
class Prompt:
    """What a request shows the model."""

    parts: list[Part]
    tools: list[Json] = field(default_factory=list)  # each with a name, description and parameters

    @property
    def text(self) -> str:
        tools = [Part("tool", json.dumps(tool, ensure_ascii=False)) for tool in self.tools]
        return encodable("".join(f"<{part.role}>\n{part.text}\n" for part in tools + self.parts))


@dataclass
class ToolUse:
    id: str = ""
    name: str = ""
    arguments: str = ""  # as the model wrote them
    echo: Json = field(default_factory=dict)  # its `ECHOED` keys, such as Gemini's signature

    def parsed(self) -> Json | None:
        """The arguments, or None if they are not a JSON object."""
        try:
            found = parse_json(self.arguments or "{}")
        except ValueError:
            return None
        return found if isinstance(found, dict) else None


@dataclass
class Answer:
    """What the model said. It is filled in as the response arrives."""

    text: str = ""
    thinking: str = ""
    uses: dict[object, ToolUse] = field(default_factory=dict)  # by their index in the response
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    thinking_tokens: int | None = None  # those of the output's, if the server says
    cost: float | None = None  # in US dollars
    stop: Literal["end", "length", None] = None
    model: str = ""  # who answered, if the server says
    provider: str = ""  # to whom a router passed the request
    echo: Json = field(default_factory=dict)  # the `ECHOED` keys of a whole message

    @property
    def usage(self) -> Usage:
        return Usage(
            prompt_tokens=self.prompt_tokens or 0,
            cached_tokens=self.cached_tokens,
            output_tokens=self.output_tokens or 0,
            cost=self.cost,
        )

    @property
    def is_usable(self) -> bool:
        """Whether a harness could act on it."""
        if self.uses:
            return all(use.parsed() is not None for use in self.uses.values())
        return bool(self.text.strip())


@dataclass
class Exchange:
    """One request to a model, and what came of it."""

    prompt: Prompt
    sent: Json = field(default_factory=dict)  # the request's settings
    answer: Answer = field(default_factory=Answer)
    ending: Ending | None = None  # None while the request is under way
    detail: str = ""  # why it was not answered
    status: int = 200  # of the server's response
    seconds: float = 0.0
    first_byte_seconds: float | None = None
    retry_seconds: float = 0.0  # the part of `seconds` spent on failed tries and on waiting
    waited: float = 0.0  # the part of that spent on waiting


class Api(ABC):
    """How one API spells a request and an answer."""

    path: str
    content_keys: tuple[str, ...]  # a request's keys that say what to answer, not how to sample
    length_keys: tuple[str, ...]  # the keys that cap the reply; the first is the usual one
    required_keys: tuple[str, ...] = ()  # the settings that a request can't do without
    history_key = "messages"
    system_key = ""  # if the system prompt is kept apart from the history

    @abstractmethod
    def parts(self, body: Json) -> Iterator[Part]:
        """The conversation in a request."""

    @abstractmethod
    def add(self, answer: Answer, data: Json) -> None:
        """Add a whole response, or one event of a stream, to `answer`."""

    def encode(self, request: Json) -> Json:
        """The body to send."""
        return request

    def limit_in(self, request: Json) -> int | None:
        """The request's cap on the reply."""
        limits = map(request.get, self.length_keys)
        return min((n for n in limits if type(n) is int and n > 0), default=None)

    def prompt(self, body: Json) -> Prompt:
        tools = [tool for group in body.get("tools") or [] for tool in _tools(group)]
        return Prompt(list(self.parts(body)), tools)

    def with_one_system_message(self, body: Json) -> Json:
        """Join the leading system messages, and make any later one the user's.

        Many chat templates refuse or drop a second system message.
        """
        messages = body[self.history_key]
        if isinstance(messages, str):
            return body
        leading = list(takewhile(_is_system, messages))
        rest = [m | {"role": "user"} if _is_system(m) else m for m in messages[len(leading) :]]
        contents = [body.get(self.system_key), *(message.get("content") for message in leading)]
        system = "\n\n".join(filter(None, map(_text, contents)))
        if not system:
            return body | {self.history_key: rest}
        if self.system_key:
            return body | {self.history_key: rest, self.system_key: system}
        return body | {self.history_key: [{"role": "system", "content": system}, *rest]}


class ChatCompletionsApi(Api):
    path = "/chat/completions"
    content_keys = ("messages", "parallel_tool_calls", "stop", "response_format")
    length_keys = ("max_tokens", "max_completion_tokens")

    def parts(self, body: Json) -> Iterator[Part]:
        for message in body["messages"]:
            uses = [json.dumps(use.get("function")) for use in message.get("tool_calls") or []]
            text = "\n".join(filter(None, [_text(message.get("content")), *uses]))
            yield Part(_text(message["role"]), text, str(message.get("tool_call_id") or ""))

    def add(self, answer: Answer, data: Json) -> None:
        _add_facts(answer, data, ["prompt_tokens"], "completion_tokens")
        if not data.get("choices"):
            return
        choice = data["choices"][0]
        message = choice.get("delta") or choice.get("message") or {}
        self.add_message(answer, message)
        reason = choice.get("finish_reason")
        if _INTERRUPTED.search(str(reason)):
            raise ServerFault(f"the answer ended with {reason}")
        if reason:
            answer.stop = "length" if reason in _OUT_OF_ROOM else "end"

    def add_message(self, answer: Answer, message: Json) -> None:
        content = message.get("content") or message.get("refusal")
        parts = content if isinstance(content, list) else [{"text": content}]
        answer.text += "".join(_text(part.get("text")) for part in parts)
        answer.thinking += "".join(_text(part.get("thinking")) for part in parts)
        answer.thinking += _text(message.get("reasoning_content") or message.get("reasoning"))
        answer.echo |= _echo(message)
        for index, call in enumerate(message.get("tool_calls") or []):
            key = call.get("index", index)
            # Gemini streams each call whole, under one index or none.
            if call.get("id") and key in answer.uses and answer.uses[key].id != call["id"]:
                answer.uses[len(answer.uses), key] = answer.uses.pop(key)
            use = answer.uses.setdefault(key, ToolUse())
            function = call.get("function") or {}
            use.echo |= _echo(call)
            use.id = str(call.get("id") or use.id)
            use.name = _text(function.get("name")) or use.name
            given = function.get("arguments") or ""  # some servers send them parsed
            use.arguments += given if isinstance(given, str) else json.dumps(given)


class ResponsesApi(Api):
    path = "/responses"
    content_keys = ("input", "instructions", "parallel_tool_calls", "text", "store", "include")
    length_keys = ("max_output_tokens",)
    history_key = "input"
    system_key = "instructions"

    def parts(self, body: Json) -> Iterator[Part]:
        if body.get("instructions"):
            yield Part("system", _text(body["instructions"]))
        items = body["input"]
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        for item in items:
            if "output" in item:
                yield Part("tool", _text(item["output"]), str(item.get("call_id") or ""))
            elif "role" in item:
                yield Part(_text(item["role"]), _text(item.get("content")))
            elif "call_id" in item:
                yield Part("assistant", f"{item.get('name')} {self._arguments(item)}")

    def add(self, answer: Answer, data: Json) -> None:
        # The last event repeats the whole response. The deltas matter only if it never comes.
        if data.get("type") == "response.output_text.delta":
            answer.text += data["delta"]
        response = data.get("response", data)
        status = response.get("status")
        reason = (response.get("incomplete_details") or {}).get("reason")
        if status == "failed" or _INTERRUPTED.search(str(reason)):
            raise ServerFault(f"the answer ended with {reason or status}")
        if status not in ("completed", "incomplete"):
            return
        answer.text = ""
        answer.stop = "end" if status == "completed" else "length"
        _add_facts(answer, response, ["input_tokens"], "output_tokens")
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                answer.text += _text(item["content"])
            elif item["type"] == "reasoning":
                answer.thinking += _text(item.get("content") or item.get("summary"))
            elif item["type"] in ("function_call", "custom_tool_call"):
                name, arguments = _text(item["name"]), self._arguments(item)
                answer.uses[index] = ToolUse(str(item["call_id"]), name, arguments)

    def _arguments(self, call: Json) -> str:
        if "arguments" in call:
            return _text(call["arguments"])
        return json.dumps({"input": call["input"]})  # a custom tool, which takes plain text


class MessagesApi(Api):
    path = "/messages"
    content_keys = ("messages", "system", "stop_sequences")
    length_keys = required_keys = ("max_tokens",)
    system_key = "system"

    def parts(self, body: Json) -> Iterator[Part]:
        if body.get("system"):
            yield Part("system", _text(body["system"]))
        for message in body["messages"]:
            blocks = message["content"]
            if isinstance(blocks, str):
                blocks = [{"type": "text", "text": blocks}]
            for block in blocks:
                if block["type"] == "tool_result":
                    text, call_id = _text(block.get("content")), _text(block["tool_use_id"])
                    yield Part("tool", text, call_id, bool(block.get("is_error")))
                elif block["type"] == "tool_use":
                    yield Part("assistant", f"{block['name']} {json.dumps(block['input'])}")
                elif block["type"] == "text":
                    yield Part(_text(message["role"]), _text(block["text"]))

    def add(self, answer: Answer, data: Json) -> None:
        message, delta = data.get("message", data), data.get("delta") or {}
        input_keys = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"]
        _add_facts(answer, message, input_keys, "output_tokens")
        blocks = list(enumerate(message.get("content") or []))
        if "index" in data:  # an event that starts or continues one block
            blocks.append((data["index"], data.get("content_block") or delta))
        for index, block in blocks:
            answer.text += block.get("text") or ""
            answer.thinking += block.get("thinking") or ""
            if block.get("type") == "tool_use":
                arguments = json.dumps(block["input"]) if block.get("input") else ""
                answer.uses[index] = ToolUse(str(block["id"]), _text(block["name"]), arguments)
            elif block.get("partial_json") and index in answer.uses:
                answer.uses[index].arguments += block["partial_json"]
        if reason := delta.get("stop_reason") or message.get("stop_reason"):
            answer.stop = "length" if reason in _OUT_OF_ROOM else "end"


CHAT, RESPONSES, MESSAGES = ChatCompletionsApi(), ResponsesApi(), MessagesApi()
APIS = {api.path: api for api in (CHAT, RESPONSES, MESSAGES)}


def split_events(chunks: Iterable[bytes]) -> Iterator[str]:
    """The server-sent events in a stream, each with the blank line that ends it."""
    rest = b""
    for chunk in chunks:
        *whole, rest = re.split(rb"\r?\n\r?\n", rest + chunk)
        yield from (f"{event.decode()}\n\n" for event in whole)
    if rest.strip():
        yield f"{rest.decode()}\n\n"


def event_data(event: str) -> Json:
    """The JSON object in a server-sent event. It is empty for a comment or the closing mark."""
    data = "\n".join(re.findall(r"(?m)^data: ?(.*?)\r?$", event))
    return {} if data.strip() in ("", "[DONE]") else dict(parse_json(data))


def _is_system(message: Json) -> bool:
    return message.get("role") in SYSTEM_ROLES


def _echo(message: Json) -> Json:
    return {key: message[key] for key in ECHOED if message.get(key) is not None}


def _text(content: Any) -> str:
    """Content is a string, or a list of blocks of which some hold text."""
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if block.get("text"))
    if content and not isinstance(content, str):
        raise TypeError(f"expected text, not {type(content).__name__}")
    return content or ""


def _tools(group: Json) -> Iterator[Json]:
    """`group` is one tool, or a namespace that holds several."""
    for tool in group.get("tools") or [group.get("function", group)]:
        schema = dict(tool.get("parameters") or tool.get("input_schema") or {})
        if not isinstance(schema.get("required", []), list):
            del schema["required"]
        yield {
            "name": _text(tool.get("name") or tool["type"]),
            "description": _text(tool.get("description")),
            "parameters": schema,
        }


def _add_facts(answer: Answer, response: Json, input_keys: list[str], output_key: str) -> None:
    """Who answered, and what it cost. They go in the CSV, so nonsense is left out."""
    if isinstance(model := response.get("model"), str):
        answer.model = one_line(model) or answer.model
    if isinstance(provider := response.get("provider"), str):
        answer.provider = one_line(provider) or answer.provider
    if not isinstance(usage := response.get("usage"), dict):
        return
    inner = (item for each in usage.values() if isinstance(each, dict) for item in each.items())
    numbers = dict(inner) | usage
    counts = {key: n for key, value in numbers.items() if (n := _count(value)) is not None}
    if input_keys[0] in counts:
        answer.prompt_tokens = sum(counts.get(key, 0) for key in input_keys)
        answer.cached_tokens = max(counts.get(key, 0) for key in _CACHED)
    # Gemini and Grok bill their thinking as output, but count it only in the total.
    rest = counts.get("total_tokens", 0) - (answer.prompt_tokens or MAX_COUNT)
    if output_key in counts or rest > 0:
        counted = counts.get(output_key, 0)
        answer.output_tokens = max(counted, rest)
        answer.thinking_tokens = answer.output_tokens - counted or counts.get("reasoning_tokens")
    if (cost := _dollars(usage.get("cost"))) is not None:
        # With the user's own key for a provider, OpenRouter's `cost` is only its fee.
        own = _dollars(numbers.get("upstream_inference_cost")) if usage.get("is_byok") else None
        answer.cost = cost + (own or 0)


def _dollars(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value <= MAX_COUNT else None


def _count(value: Any) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= int(value) <= MAX_COUNT:
            return int(value)
    return None
