"""The `tools` agent: ask the model for a call, carry it out, and go on until it finishes."""

import json
from collections.abc import Sequence
from dataclasses import replace

from skillbench import identity
from skillbench.agents.base import OUT_OF_TOKENS, TIMED_OUT, TOO_LONG, Assignment
from skillbench.agents.tools import formats, protocol, reminders
from skillbench.agents.tools.settings import NATIVE_SYSTEM, OTHERWISE, SYSTEM, ToolsSettings
from skillbench.agents.tools.toolbox import Toolbox
from skillbench.agents.tools.window import ContextWindow
from skillbench.agents.workdir import workdir_for
from skillbench.config import AgentSettings
from skillbench.errors import SkillbenchError
from skillbench.models.apis import ToolUse
from skillbench.models.chat import Chat, Completion, NoToolSupport
from skillbench.models.template import CallFormat, Message
from skillbench.skills import catalog
from skillbench.skills.sets import SkillSet
from skillbench.skills.styles import PLAIN, Style
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Call, Setback, Transcript, Turn, without_repetition
from skillbench.text import clip
from skillbench.workspace.trees import TooManyChanges

RESULT_SHARE = 0.75  # characters of one result, for each token of room in the prompt
MAX_REPEATS = 4  # calls that only repeat an earlier one, after which the model must finish
MAX_CALLS = 20  # in one reply

_RESULT = "<tool_result>\n{}\n</tool_result>\n{}"

VERSION = 2  # raise it when a tool or the loop behaves differently; see `identity.py`
_DESCRIPTIONS = protocol.describe(list(protocol.TOOLS), {})
_PROMPTS = (_RESULT, _DESCRIPTIONS, catalog.USAGE, NATIVE_SYSTEM, OTHERWISE, *reminders.PROMPTS)
BEHAVIOUR = identity.behaviour("tools", VERSION, *_PROMPTS)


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

    @property
    def call_format(self) -> CallFormat | None:
        """The model's own, or None for our JSON."""
        own, harness = self._chat.call_format, self._harness
        if harness.calls == "native" and own is None:
            raise SkillbenchError(
                f"{self.name} asks for the model's own tool calls, but this model has none that "
                'we can use. Set `calls = "json"`.'
            )
        is_default = harness.calls is None and harness.system == SYSTEM
        return own if harness.calls == "native" or is_default else None

    @property
    def system_prompt(self) -> str:
        """All that the model is told of its tools, for measuring."""
        offered = self._harness.offered(has_catalog=True)
        message = self._system(offered, SkillSet(), PLAIN, self.call_format)
        return "\n".join([message.content, *map(json.dumps, message.tools)])

    def attempt(self, assignment: Assignment) -> Attempt:
        try:
            return self._attempt(assignment)
        except NoToolSupport:  # the chat now has no `call_format`
            return self._attempt(assignment)

    def _attempt(self, assignment: Assignment) -> Attempt:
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
            reply=toolbox.reply,
            calls=toolbox.calls,
            skills_loaded=toolbox.loaded,
            skill_edits=workdir.skill_edits,
        )
        return Attempt(toolbox.changes, transcript)

    def _system(
        self,
        offered: Sequence[str],
        skill_set: SkillSet,
        style: Style,
        call_format: CallFormat | None,
    ) -> Message:
        harness = self._harness
        text = harness.prompt(offered, catalog.briefing(skill_set), style, call_format)
        skills = [skill.name for skill in skill_set.on_demand]
        tools = protocol.schemas(offered, harness.descriptions, skills) if call_format else []
        return Message("system", text, tools=tools)

    def _loop(
        self, assignment: Assignment, offered: list[str], toolbox: Toolbox, turns: list[Turn]
    ) -> Setback | None:
        """Adds each turn to `turns`. Returns what stopped the model, or None if it finished."""
        chat, settings, skill_set = self._chat, self._settings, assignment.skill_set
        call_format, style = self.call_format, assignment.style
        remind = reminders.Reminders(assignment.task.statement.strip(), call_format == "api")
        asked = remind.request(toolbox.files.overview(), bool(skill_set.on_demand))
        request = Message("user", style.frame(asked))
        window = ContextWindow(
            chat, [self._system(offered, skill_set, style, call_format), request]
        )
        steps = assignment.step_limit(settings.max_steps)
        out_of_steps = Setback("limit", "out of steps", f"It had {steps}.")
        # Once this is set, the next turn is the last, and is for the model's answer.
        limit: Setback | None = None

        for step in range(steps):
            if (left := toolbox.seconds_left) <= 0:
                return TIMED_OUT
            said = sum((turn.output_tokens or 0) - turn.thinking_tokens for turn in turns)
            if said >= settings.max_output_tokens:
                return OUT_OF_TOKENS
            grammar = formats.grammar(call_format, toolbox.choices())
            reply = chat.complete(window.messages(), assignment.seed_for(step), left, grammar)
            turns.append(_turn_of(reply))
            toolbox.seconds_left -= reply.turn.seconds
            if reply.stop in ("context", "time"):
                return TOO_LONG if reply.stop == "context" else TIMED_OUT

            toolbox.turn, results, loaded = step, [], len(toolbox.loaded)
            uses = [_sendable(use, step, n) for n, use in enumerate(reply.calls[:MAX_CALLS])]
            coming = out_of_steps if step == steps - 2 and not assignment.is_query else None
            for number in range(len(uses) or 1):
                call = _carry_out(reply, number, call_format, toolbox)
                if (call.tool == "finish" and call.ok) or assignment.awaits(call.loaded):
                    return limit
                if toolbox.is_repeat and toolbox.repeats >= MAX_REPEATS:
                    coming = Setback("limit", "stuck in a loop", f"It kept calling {call.tool}.")
                advice = remind.after(call, toolbox.is_repeat, bool(coming))
                results.append(_result(call, advice, call_format, uses[number : number + 1]))
            if limit:
                return limit
            if limit := coming:
                toolbox.offered = ["finish"]
            text = reply.turn.reply if reply.stop == "end" else clip(reply.turn.reply, 200)
            message = Message("assistant", text, calls=uses, echo=reply.echo)
            window.add(message, results, bool(toolbox.loaded[loaded:]))
        return out_of_steps


def _turn_of(reply: Completion) -> Turn:
    """An endpoint gives the calls apart from the text, and a trace needs both."""
    lines = [reply.turn.reply, *(f"{use.name} {use.arguments}" for use in reply.calls)]
    return reply.turn.model_copy(update={"reply": "\n".join(filter(None, lines))})


def _sendable(use: ToolUse, step: int, number: int) -> ToolUse:
    """Servers refuse an earlier call that has no id, or arguments that they can't parse."""
    arguments = use.arguments if use.arguments and use.parsed() is not None else "{}"
    return replace(use, id=use.id or f"call_{step}_{number}", arguments=arguments)


def _carry_out(
    reply: Completion, number: int, call_format: CallFormat | None, toolbox: Toolbox
) -> Call:
    is_whole = reply.stop != "length"
    try:
        if not reply.calls:
            return toolbox.call(*formats.parse(reply.turn.reply, bool(call_format) and is_whole))
        if (arguments := reply.calls[number].parsed()) is None:
            raise protocol.ToolError("The arguments are not a JSON object.")
        return toolbox.call(reply.calls[number].name, arguments)
    except protocol.ToolError as error:
        return toolbox.refuse(
            str(error) if is_whole else "Your reply was cut off. Make a shorter call."
        )


def _result(
    call: Call, advice: str, call_format: CallFormat | None, uses: Sequence[ToolUse]
) -> Message:
    """An endpoint takes a tool's message only in answer to one of its `uses`."""
    if uses or call_format in ("json", "xml"):
        text = f"{call.result}\n\n{advice}" if advice else call.result
        return Message("tool", text, call_id=uses[0].id if uses else "")
    return Message("user", _RESULT.format(call.result, advice))
