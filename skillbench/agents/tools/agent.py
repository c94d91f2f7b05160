"""The `tools` agent: ask the model for a call, carry it out, and go on until it finishes."""

from dataclasses import dataclass

from skillbench import identity
from skillbench.agents.base import OUT_OF_TOKENS, TIMED_OUT, TOO_LONG, Assignment
from skillbench.agents.tools import protocol
from skillbench.agents.tools.settings import ToolsSettings
from skillbench.agents.tools.toolbox import Toolbox
from skillbench.agents.workdir import workdir_for
from skillbench.config import AgentSettings
from skillbench.models.chat import Chat, Completion
from skillbench.models.template import Message
from skillbench.skills import catalog
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Call, Setback, Transcript, Turn, without_repetition
from skillbench.text import clip
from skillbench.workspace.trees import TooManyChanges

RESULT_SHARE = 0.75  # characters of one result, for each token of room in the prompt
MAX_REPEATS = 3  # of the same calls with the same results, at which the trial ends
LONGEST_CYCLE = 4  # calls, in such a repetition
SHORT_STEP = 400  # characters. A step of this size is not worth shortening
# The share of the steps' room to free when the context is full. Changing an old step makes the
# model read all that follows it again, so a few large cuts cost less than one at every turn.
SLACK = 0.25

_RESULT = "<tool_result>\n{}\n</tool_result>\n{}"
_GO_ON = "If the task is done, call finish. If not, make the next call."
_AGAIN = "You have done this before, with the same result. Do something else, or call finish."
_DROPPED = "[Dropped, to make room.]"

VERSION = 1  # raise it when a tool or the loop behaves differently; see `identity.py`
_DESCRIPTIONS = protocol.describe(list(protocol.TOOLS), {})
BEHAVIOUR = identity.behaviour(
    "tools", VERSION, _RESULT, _GO_ON, _AGAIN, _DESCRIPTIONS, catalog.USAGE
)


class ToolsAgent:
    """The limits that `harness` sets take the place of those in `settings`."""

    def __init__(
        self, name: str, harness: ToolsSettings, chat: Chat, settings: AgentSettings
    ) -> None:
        limits = harness.model_dump(include={"max_steps", "max_output_tokens"}, exclude_none=True)
        self.name, self._harness, self._chat = name, harness, chat
        self._settings = settings.model_copy(update=limits)
        self.sha256 = digest(
            BEHAVIOUR,
            identity.settings("harness", harness),
            identity.settings("agent", self._settings),
        )

    def attempt(self, assignment: Assignment) -> Attempt:
        skill_set, turns = assignment.skill_set, list[Turn]()
        offered = self._harness.offered(has_catalog=bool(skill_set.on_demand))
        room = max(400, int(self._chat.settings.prompt_room * RESULT_SHARE))
        skill_files = catalog.installed(skill_set.skills)
        with workdir_for(assignment.start, assignment.testbed, skill_files) as workdir:
            toolbox = Toolbox(workdir, skill_set, offered, self._settings, room)
            try:
                setback = self._loop(assignment, offered, toolbox, turns)
            except TooManyChanges as error:
                setback = Setback("limit", "edit too large", str(error))
        up_front = "system" if self._chat.has_system_role else "user"
        skill_in = up_front if skill_set.up_front else "files" if skill_set.skills else ""
        transcript = Transcript(
            turns=without_repetition(turns),
            setback=setback,
            skill_in="catalog" if skill_set.on_demand else skill_in,
            reply="" if setback else str(toolbox.calls[-1].arguments["reply"]),
            calls=toolbox.calls,
            skills_loaded=toolbox.loaded,
        )
        return Attempt(toolbox.changes, transcript)

    def _loop(
        self, assignment: Assignment, offered: list[str], toolbox: Toolbox, turns: list[Turn]
    ) -> Setback | None:
        """Adds each turn to `turns`. Returns what stopped the model, or None if it finished."""
        chat, settings, skill_set = self._chat, self._settings, assignment.skill_set
        system = self._harness.prompt(offered, catalog.briefing(skill_set), assignment.style)
        request = assignment.style.frame(assignment.task.statement.strip())
        window = ContextWindow(chat, system, request)
        grammar = protocol.grammar(offered, [skill.name for skill in skill_set.on_demand])
        steps = assignment.step_limit(settings.max_steps)

        for step in range(steps):
            if (left := toolbox.seconds_left) <= 0:
                return TIMED_OUT
            if sum(turn.output_tokens or 0 for turn in turns) >= settings.max_output_tokens:
                return OUT_OF_TOKENS
            reply = chat.complete(window.messages(), assignment.seed_for(step), left, grammar)
            turns.append(reply.turn)
            toolbox.seconds_left -= reply.turn.seconds
            if reply.stop in ("context", "time"):
                return TOO_LONG if reply.stop == "context" else TIMED_OUT

            call = _carry_out(reply, toolbox)
            if call.tool == "finish" and call.ok:
                return None
            if (repeats := _repeats(toolbox.calls)) >= MAX_REPEATS:
                return Setback("limit", "stuck in a loop", f"Its last call was {call.tool}.")
            said = reply.turn.reply if reply.stop == "end" else clip(reply.turn.reply, 200)
            result = _RESULT.format(call.result, _AGAIN if repeats > 1 else _GO_ON)
            window.add(said, result, is_skill=bool(call.loaded))
        return Setback("limit", "out of steps", f"It had {steps}.")


def _carry_out(reply: Completion, toolbox: Toolbox) -> Call:
    try:
        return toolbox.call(*protocol.parse(reply.turn.reply))
    except protocol.ToolError as error:
        if reply.stop == "length":
            return toolbox.refuse("Your reply was cut off. Make a shorter call.")
        return toolbox.refuse(str(error))


def _repeats(calls: list[Call]) -> int:
    """How many times in a row the last call, or last few, have been made with the same results."""
    latest = [(call.tool, call.arguments, call.result) for call in reversed(calls)]
    most = 1
    for size in range(1, min(LONGEST_CYCLE, len(latest)) + 1):
        while latest[: size * (most + 1)] == latest[:size] * (most + 1):
            most += 1
    return most


@dataclass(eq=False)
class _Step:
    reply: str
    result: str
    is_skill: bool  # a skill's text is never cut

    @property
    def can_shorten(self) -> bool:
        return not self.is_skill and len(self.reply + self.result) > SHORT_STEP


class ContextWindow:
    """The messages so far, cut down as needed to fit the model's context."""

    def __init__(self, chat: Chat, system: str, request: str) -> None:
        self._chat = chat
        self._opening = [Message("system", system), Message("user", request)]
        self._steps: list[_Step] = []

    def add(self, reply: str, result: str, is_skill: bool) -> None:
        self._steps.append(_Step(reply, result, is_skill))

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
                step.reply, step.result = clip(step.reply, 200), _DROPPED
        for step in older:
            if not step.is_skill and self._size() > room:
                self._steps.remove(step)
        while last.can_shorten and self._size() > room:
            size = max(len(last.reply), len(last.result)) * 3 // 4
            last.reply, last.result = clip(last.reply, size), clip(last.result, size)

    def _size(self) -> int:
        return self._chat.measure(self._all())

    def _all(self) -> list[Message]:
        messages = list(self._opening)
        for step in self._steps:
            messages += [Message("assistant", step.reply), Message("user", step.result)]
        return messages
