"""A model's chat format, which renders messages as a prompt."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from skillbench.errors import SkillbenchError
from skillbench.models.apis import Json, ToolUse
from skillbench.models.thinking import opened_by
from skillbench.text import one_line

# Some templates print today's date, which would change every prompt daily.
FROZEN_DATE = datetime(2026, 1, 1)
# What a template is given in place of a message's text: its number, between private-use characters.
_PLACEHOLDER = "\U0010fffd{}\U0010fffd"

# How a model calls a tool: through an endpoint's API, or between <tool_call> tags, in JSON as
# SmolLM3 does or in XML as Qwen3.5 does.
CallFormat = Literal["api", "json", "xml"]


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tools: Sequence[Json] = ()  # on the first message: those that the model may call
    calls: Sequence[ToolUse] = ()  # that an endpoint made, apart from its `content`
    call_id: str = ""  # the one of those that a tool's message answers
    echo: Json = field(default_factory=dict)  # what an endpoint gave with it, and wants back


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and renders as its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """A Jinja chat template. It raises if it leaves a message out of the prompt.

    It lays the messages out, but never reads them. Some templates obey or delete words in a
    message, such as the `/think` in `src/thinking.py`.
    """

    def __init__(self, source: str, bos: str = "", eos: str = "", thinking: bool = False) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, "jinja2.ext.loopcontrols"],
        )
        environment.filters["tojson"] = _to_json
        variables = {
            "bos_token": bos,
            "eos_token": eos,
            "add_generation_prompt": True,
            "raise_exception": _raise,
            "strftime_now": FROZEN_DATE.strftime,
        }
        try:
            self._template = environment.from_string(source, variables)
        except (jinja2.TemplateError, RecursionError) as error:
            raise _unusable(error) from error
        self._thinking = thinking
        question = [Message("user", "A question.")]
        instructed = [Message("system", "An instruction."), *question]
        prompt = self._render(question, thinking)
        has_switch = thinking and prompt != self._render(question, False)
        # Whether thinking was asked for, and the prompt does nothing to bring it about.
        self.ignores_thinking = thinking and not has_switch and opened_by(prompt) is None
        try:
            prompt = self._render(instructed, thinking)
            # Granite asks for thinking in its own system message, which one of ours would replace.
            self.has_system_role = not has_switch or prompt != self._render(instructed, False)
        except SkillbenchError:
            self.has_system_role = False

    @property
    def call_format(self) -> CallFormat | None:
        """None if it shows the model no tools, or asks for calls in a way that we can't read."""
        schema = {"type": "object", "properties": {}, "required": []}
        function = {"name": "probe_tool", "description": "A tool.", "parameters": schema}
        question = Message("user", "A question.", [{"type": "function", "function": function}])
        try:
            prompt = self.render([question, Message("assistant", "A call."), Message("tool", "42")])
        except SkillbenchError:
            return None
        if "probe_tool" not in prompt or "<tool_call>" not in prompt:
            return None
        return "xml" if "<parameter=" in prompt else "json" if '"arguments"' in prompt else None

    def render(self, messages: Sequence[Message]) -> str:
        """The prompt. With no system role, that message opens the user's turn instead."""
        if messages[0].role == "system" and not self.has_system_role:
            system, user, *rest = messages
            messages = [
                replace(system, role="user", content=f"{system.content}\n\n{user.content}"),
                *rest,
            ]
        return self._render(messages, self._thinking)

    def _render(self, messages: Sequence[Message], thinking: bool) -> str:
        texts: dict[str, str] = {}  # by placeholder
        shown = []
        for number, message in enumerate(messages):
            content = message.content
            if text := content.strip():  # the white space around it is the template's to trim
                placeholder = _PLACEHOLDER.format(number)
                texts[placeholder], content = text, content.replace(text, placeholder, 1)
            shown.append({"role": message.role, "content": content})
        variables = {"enable_thinking": thinking, **other_thinking_switches(thinking)}
        variables |= {"tools": list(messages[0].tools)} if messages[0].tools else {}
        try:
            layout = self._template.render(messages=shown, **variables)
        except Exception as error:  # a template is a program, and can fail in any way
            raise _unusable(error) from error
        for each in shown:
            if each["role"] != "assistant" and each["content"].strip() not in layout:
                raise _unusable(f"it drops or alters the {each['role']} message")
        return re.sub(_PLACEHOLDER.format(r"\d+"), lambda m: texts.get(m[0], m[0]), layout)


def other_thinking_switches(thinking: bool) -> dict[str, object]:
    """What some templates read in place of `enable_thinking`. The rest ignore them."""
    return {
        "thinking": thinking,  # Granite 3, Kimi K3
        "reasoning": thinking,  # Cohere
        "disable_reasoning": not thinking,  # Muse
        "thinking_budget": -1 if thinking else 0,  # Seed-OSS, for which -1 is no limit
        "thinking_mode": "enabled" if thinking else "disabled",  # MiniMax M3
    }


def _unusable(cause: object) -> SkillbenchError:
    return SkillbenchError(
        f"The model's chat template can't be used: {one_line(str(cause))}. "
        "Give another with `skillbench pin MODEL --chat-template FILE`."
    )


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)
