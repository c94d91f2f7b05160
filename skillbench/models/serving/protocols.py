"""Read requests and answers in Chat Completions, Responses and Messages. Nothing is translated."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from skillbench.models.serving.wire import SYSTEM, Answer, Json, Part, Prompt, ServerFault, ToolUse


@dataclass(frozen=True)
class Protocol:
    """Its functions raise what any lookup would, on JSON of the wrong shape."""

    path: str
    keys: tuple[str, ...]  # of a request, which say what to answer and not how to sample
    lengths: tuple[str, ...]  # the keys that cap the reply; the first is the usual one
    parts: Callable[[Json], Iterator[Part]]
    add: Callable[[Answer, Json], None]  # a whole response, or one event of a stream
    history: str = "messages"  # the key of the conversation
    system: str = ""  # and that of the system prompt, if it has its own

    def with_one_system_message(self, body: Json) -> Json:
        """Many chat templates refuse or drop a second. So the first few are joined, and any later
        one is the user's."""
        messages = body[self.history]
        if isinstance(messages, str):
            return body
        first = list(takewhile(lambda message: message.get("role") in SYSTEM, messages))
        rest = [
            m | {"role": "user"} if m.get("role") in SYSTEM else m for m in messages[len(first) :]
        ]
        contents = [body.get(self.system), *(message.get("content") for message in first)]
        if not (text := "\n\n".join(filter(None, map(_text, contents)))):
            return body | {self.history: rest}
        if self.system:
            return body | {self.history: rest, self.system: text}
        return body | {self.history: [{"role": "system", "content": text}, *rest]}

    def prompt(self, body: Json) -> Prompt:
        parts = [
            Part(_text(p.role), p.text, _text(p.call_id), p.is_error) for p in self.parts(body)
        ]
        return Prompt(parts, [tool for group in body.get("tools") or [] for tool in _tools(group)])


def _tools(group: Json) -> Iterator[Json]:
    """One tool, or a namespace of them."""
    for tool in group.get("tools") or [group.get("function", group)]:
        schema = dict(tool.get("parameters") or tool.get("input_schema") or {})
        if not isinstance(schema.get("required", []), list):
            del schema["required"]
        yield {
            "name": _text(tool.get("name") or tool["type"]),
            "description": _text(tool.get("description")),
            "parameters": schema,
        }


def _text(content: Any) -> str:
    """Content is text, or a list of blocks of which some hold text."""
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if block.get("text"))
    return "" + (content or "")


def _count(answer: Answer, usage: Json | None, read: tuple[str, ...], written: str) -> None:
    usage = usage or {}
    if usage.get(read[0]) is not None:
        answer.prompt_tokens = sum(int(usage.get(key) or 0) for key in read)
    if usage.get(written) is not None:
        answer.output_tokens = int(usage[written])


def _chat_parts(body: Json) -> Iterator[Part]:
    for message in body["messages"]:
        uses = [json.dumps(use.get("function")) for use in message.get("tool_calls") or []]
        text = "\n".join(filter(None, [_text(message.get("content")), *uses]))
        yield Part(message["role"], text, str(message.get("tool_call_id") or ""))


def _chat_add(answer: Answer, data: Json) -> None:
    _count(answer, data.get("usage"), ("prompt_tokens",), "completion_tokens")
    for choice in (data.get("choices") or [])[:1]:
        said = choice.get("delta") or choice.get("message") or {}
        answer.text += _text(said.get("content"))
        answer.thinking += _text(said.get("reasoning_content") or said.get("reasoning"))
        for place, piece in enumerate(said.get("tool_calls") or []):
            use, function = answer.use(piece.get("index", place)), piece.get("function") or {}
            use.id = str(piece.get("id") or use.id)
            use.name = _text(function.get("name")) or use.name
            use.arguments += function.get("arguments") or ""
        if (reason := choice.get("finish_reason")) in ("error", "abort", "content_filter"):
            raise ServerFault(f"the answer ended with {reason}")
        if reason:
            answer.stop = "length" if reason == "length" else "end"


def _responses_parts(body: Json) -> Iterator[Part]:
    if body.get("instructions"):
        yield Part("system", _text(body["instructions"]))
    given = body["input"]
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        if "output" in item:
            yield Part("tool", _text(item["output"]), str(item.get("call_id") or ""))
        elif "role" in item:
            yield Part(item["role"], _text(item.get("content")))
        elif "call_id" in item:
            yield Part("assistant", f"{item.get('name')} {_arguments(item)}")


def _arguments(item: Json) -> str:
    """A custom tool takes plain text."""
    return _text(item["arguments"]) if "arguments" in item else json.dumps({"input": item["input"]})


def _responses_add(answer: Answer, data: Json) -> None:
    response = data.get("response", data)
    if data.get("type") == "response.output_text.delta":  # in case the stream is cut short
        answer.text += data["delta"]
    if response.get("status") == "failed":
        raise ServerFault(json.dumps(response.get("error")))
    if response.get("status") not in ("completed", "incomplete"):
        return
    answer.text, answer.stop = "", "end" if response["status"] == "completed" else "length"
    _count(answer, response.get("usage"), ("input_tokens",), "output_tokens")
    for place, item in enumerate(response["output"]):
        if item["type"] == "message":
            answer.text += _text(item["content"])
        elif item["type"] == "reasoning":
            answer.thinking += _text(item.get("content") or item.get("summary"))
        elif item["type"] in ("function_call", "custom_tool_call"):
            answer.uses[place] = ToolUse(
                str(item["call_id"]), _text(item["name"]), _arguments(item)
            )


def _messages_parts(body: Json) -> Iterator[Part]:
    if body.get("system"):
        yield Part("system", _text(body["system"]))
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_result":
                result = (_text(block.get("content")), block["tool_use_id"])
                yield Part("tool", *result, bool(block.get("is_error")))
            elif block["type"] == "tool_use":
                yield Part("assistant", f"{block['name']} {json.dumps(block['input'])}")
            elif block["type"] == "text":
                yield Part(message["role"], _text(block["text"]))


def _messages_add(answer: Answer, data: Json) -> None:
    message, delta = data.get("message", data), data.get("delta") or {}
    read = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    _count(answer, message.get("usage"), read, "output_tokens")
    streamed = [(data["index"], data.get("content_block") or delta)] if "index" in data else []
    for place, block in [*enumerate(message.get("content") or []), *streamed]:
        answer.text += block.get("text") or ""
        answer.thinking += block.get("thinking") or ""
        if block.get("type") == "tool_use":
            given = json.dumps(block["input"]) if block.get("input") else ""
            answer.uses[place] = ToolUse(str(block["id"]), _text(block["name"]), given)
        elif block.get("partial_json") and place in answer.uses:
            answer.uses[place].arguments += block["partial_json"]
    if reason := delta.get("stop_reason") or message.get("stop_reason"):
        answer.stop = "length" if reason == "max_tokens" else "end"


_SHARED = ("tools", "tool_choice", "stream")
CHAT = Protocol(
    "/chat/completions",
    (*_SHARED, "messages", "parallel_tool_calls", "stop", "response_format"),
    ("max_tokens", "max_completion_tokens"),
    _chat_parts,
    _chat_add,
)
RESPONSES = Protocol(
    "/responses",
    (*_SHARED, "input", "instructions", "parallel_tool_calls", "text", "store", "include"),
    ("max_output_tokens",),
    _responses_parts,
    _responses_add,
    history="input",
    system="instructions",
)
MESSAGES = Protocol(
    "/messages",
    (*_SHARED, "messages", "system", "stop_sequences"),
    ("max_tokens",),
    _messages_parts,
    _messages_add,
    system="system",
)
PROTOCOLS = {protocol.path: protocol for protocol in (CHAT, RESPONSES, MESSAGES)}
