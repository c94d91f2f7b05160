"""The conversation so far, cut down as needed to fit the model's context."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from skillbench.models.apis import THINKING_KEYS, ToolUse
from skillbench.models.chat import Chat
from skillbench.models.template import Message
from skillbench.text import clip

SHORT_STEP = 400  # characters. A step of this size is not worth shortening
# The share of the steps' room to free when the context is full. Changing an old step makes the
# model read all that follows it again, so a few large cuts cost less than one at every turn.
SLACK = 0.25

_DROPPED = "[Dropped, to make room.]"


@dataclass(eq=False)
class _Step:
    reply: Message
    results: Sequence[Message]
    is_skill: bool  # a skill's text is never cut

    @property
    def _thinking(self) -> dict[str, str]:
        """The part of its `echo` that is plain text. What is signed must go back unchanged."""
        return {key: str(self.reply.echo[key]) for key in THINKING_KEYS if key in self.reply.echo}

    @property
    def sizes(self) -> list[int]:
        texts = [message.content for message in (self.reply, *self.results)]
        texts += self._thinking.values()
        return list(map(len, [*texts, *(use.arguments for use in self.reply.calls)]))

    @property
    def can_shorten(self) -> bool:
        return not self.is_skill and sum(self.sizes) > SHORT_STEP

    def shorten(self, size: int, result: str = "") -> None:
        """Cut each text to about `size`. A `result` takes the place of them all."""
        calls = [_clipped(use, size) for use in self.reply.calls]
        echo = self.reply.echo | {key: clip(text, size) for key, text in self._thinking.items()}
        content = clip(self.reply.content, size)
        self.reply = replace(self.reply, content=content, calls=calls, echo=echo)
        self.results = [replace(m, content=result or clip(m.content, size)) for m in self.results]


def _clipped(use: ToolUse, size: int) -> ToolUse:
    """Servers parse the arguments of earlier calls, so these must stay JSON."""
    given = use.parsed() or {}
    kept = {key: clip(x, size) if isinstance(x, str) else x for key, x in given.items()}
    return replace(use, arguments=json.dumps(kept, ensure_ascii=False))


class ContextWindow:
    def __init__(self, chat: Chat, opening: Sequence[Message]) -> None:
        self._chat, self._opening = chat, opening
        self._steps: list[_Step] = []

    def add(self, reply: Message, results: Sequence[Message], is_skill: bool) -> None:
        self._steps.append(_Step(reply, results, is_skill))

    def messages(self) -> list[Message]:
        room = self._chat.settings.prompt_room
        if self._steps and self._size() > room:
            self._shrink_to(room)
        return self._all()

    def _shrink_to(self, room: int) -> None:
        """Old steps are shortened, then dropped, and then the newest is cut."""
        *older, last = self._steps
        goal = room - SLACK * max(0, room - self._chat.measure(self._opening))
        for step in older:
            if step.can_shorten and self._size() > goal:
                step.shorten(200, _DROPPED)
        for step in older:
            if not step.is_skill and self._size() > room:
                self._steps.remove(step)
        size = max(last.sizes)
        while last.can_shorten and size and self._size() > room:
            last.shorten(size := size * 3 // 4)

    def _size(self) -> int:
        return self._chat.measure(self._all())

    def _all(self) -> list[Message]:
        return [*self._opening, *(m for step in self._steps for m in (step.reply, *step.results))]
