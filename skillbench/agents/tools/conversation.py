"""What the model has said and been told, kept within its context."""

from dataclasses import dataclass, replace

from skillbench.models.chat import Chat
from skillbench.models.template import Message
from skillbench.tasks.trace import Call
from skillbench.text import clip

LONGEST_CYCLE = 4  # steps
# Of the room for steps, freed on an overflow. Each change to an old step makes the model read
# all that follows again, so a few large changes cost less than one at every turn.
SLACK = 0.25
DROPPED = "[Dropped, to make room.]"


@dataclass(frozen=True)
class _Step:
    reply: str
    result: str
    is_skill: bool  # and so never dropped


class Conversation:
    def __init__(self, chat: Chat, system: str, request: str) -> None:
        self._chat = chat
        self._opening = [Message("system", system), Message("user", request)]
        self._steps: list[_Step] = []

    def add(self, reply: str, result: str, is_skill: bool) -> None:
        self._steps.append(_Step(reply, result, is_skill))

    def messages(self) -> list[Message]:
        """To make them fit, old steps are shortened, then dropped, and then the newest is cut."""
        room = self._chat.settings.prompt_room
        if self._size() > room:
            roomy = room - SLACK * max(0, room - self._chat.measure(self._opening))
            while self._shorten_an_old_step() and self._size() > roomy:
                pass
            while self._size() > room and self._shrink():
                pass
        return self._all()

    def _size(self) -> int:
        return self._chat.measure(self._all())

    def _all(self) -> list[Message]:
        pairs = ((Message("assistant", s.reply), Message("user", s.result)) for s in self._steps)
        return [*self._opening, *(message for pair in pairs for message in pair)]

    def _shorten_an_old_step(self) -> bool:
        for index, step in enumerate(self._steps[:-1]):
            if not step.is_skill and len(step.reply + step.result) > 400:
                self._steps[index] = _Step(clip(step.reply, 200), DROPPED, False)
                return True
        return False

    def _shrink(self) -> bool:
        steps = self._steps
        if old := [index for index, step in enumerate(steps[:-1]) if not step.is_skill]:
            del steps[old[0]]
            return True
        if not steps or steps[-1].is_skill or len(steps[-1].reply + steps[-1].result) <= 400:
            return False
        size = len(max(steps[-1].reply, steps[-1].result, key=len)) * 3 // 4
        steps[-1] = replace(
            steps[-1], reply=clip(steps[-1].reply, size), result=clip(steps[-1].result, size)
        )
        return True


def laps(calls: list[Call]) -> int:
    """How many times running the last few calls have come round, with the same results."""
    steps = [(call.tool, call.arguments, call.result) for call in reversed(calls)]
    most = 1
    for size in range(1, min(LONGEST_CYCLE, len(steps)) + 1):
        while steps[: size * (most + 1)] == steps[:size] * (most + 1):
            most += 1
    return most
