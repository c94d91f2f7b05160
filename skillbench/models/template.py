"""A model's chat format: render messages as a prompt, and tell its thinking from its answer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from skillbench.errors import SkillbenchError
from skillbench.text import one_line

# Some templates print today's date, which would change every prompt daily.
FROZEN_DATE = datetime(2026, 1, 1)

THINK_OPEN, THINK_CLOSE = b"<think>", b"</think>"
FORCED_CLOSE = "\n</think>\n\n"  # fed to the model when its thinking reaches the cap


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and renders as its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """A Jinja chat template. It raises if it leaves any of a message out of the prompt."""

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
            "enable_thinking": thinking,
            "add_generation_prompt": True,
            "raise_exception": _raise,
            "strftime_now": FROZEN_DATE.strftime,
        }
        try:
            self._template = environment.from_string(source, variables)
        except (jinja2.TemplateError, RecursionError) as error:
            raise _unusable(error) from error
        question = Message("user", "A question.")
        self._render([question])
        try:
            self._render([Message("system", "An instruction."), question])
            self.has_system_role = True
        except SkillbenchError:
            self.has_system_role = False

    def render(self, messages: Sequence[Message]) -> str:
        """The prompt. With no system role, that message opens the user's turn instead."""
        if messages[0].role == "system" and not self.has_system_role:
            system, user, *rest = messages
            messages = [Message("user", f"{system.content}\n\n{user.content}"), *rest]
        return self._render(messages)

    def _render(self, messages: Sequence[Message]) -> str:
        try:
            prompt = self._template.render(messages=[vars(message) for message in messages])
        except Exception as error:  # a template is a program, and can fail in any way
            raise _unusable(error) from error
        squeezed = "".join(prompt.split())  # a template may trim or add white space
        for message in messages:
            if message.role != "assistant" and "".join(message.content.split()) not in squeezed:
                raise _unusable(f"it drops or alters the {message.role} message")
        return prompt


def opens_thinking(prompt: str) -> bool:
    return prompt.rstrip().endswith(THINK_OPEN.decode())


class ReplyBuffer:
    """Collects a reply token by token, sorts it into thinking and answer, and caps the thinking."""

    def __init__(self, prompt: str, thinking_cap: int) -> None:
        self._cap = thinking_cap
        # Either the template opens the thinking, or the model may do so as its first words.
        self._is_thinking = opens_thinking(prompt)
        self._may_open = not self._is_thinking
        self._thinking = self._answer = b""
        self.thinking_tokens = self.answer_tokens = 0

    @property
    def thinking(self) -> str:
        return self._thinking.decode(errors="replace").strip()

    @property
    def answer(self) -> str:
        return self._answer.decode(errors="replace")

    def is_answer(self, piece: bytes) -> bool:
        """Whether a token, if it came next, would be part of the answer."""
        can_start_thinking = self._cap > 0 and self._may_open and not self._answer
        starts_thinking = can_start_thinking and piece.strip() == THINK_OPEN
        return not (self._is_thinking or starts_thinking)

    def add(self, piece: bytes) -> str | None:
        """Take a token's bytes. Returns the text to feed the model if it must stop thinking now."""
        if self._is_thinking:
            self.thinking_tokens += 1
            self._add_thinking(piece)
        else:
            self.answer_tokens += 1
            self._answer += piece
            if self._may_open and self._answer.lstrip().startswith(THINK_OPEN):
                self._may_open = False
                self.thinking_tokens, self.answer_tokens = self.answer_tokens, 0
                self._add_thinking(self._answer.partition(THINK_OPEN)[2])
        if self._is_thinking and self.thinking_tokens >= self._cap:
            self._is_thinking = False
            return FORCED_CLOSE
        return None

    def _add_thinking(self, piece: bytes) -> None:
        self._thinking, closed, self._answer = (self._thinking + piece).partition(THINK_CLOSE)
        self._is_thinking = not closed


def _unusable(cause: object) -> SkillbenchError:
    return SkillbenchError(
        f"The model's chat template can't be used: {one_line(str(cause))}. "
        "Give another with `skillbench pin MODEL --chat-template FILE`."
    )


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)
