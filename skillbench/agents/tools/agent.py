"""The `tools` agent: ask the model for a call, carry it out, and go on until it finishes."""

from skillbench import identity
from skillbench.agents.base import TIMED_OUT, TOO_LONG, Assignment
from skillbench.agents.tools import protocol
from skillbench.agents.tools.conversation import Conversation, laps
from skillbench.agents.tools.harness import Harness
from skillbench.agents.tools.toolbox import Toolbox
from skillbench.agents.workdir import workdir_for
from skillbench.config import AgentSettings
from skillbench.models.chat import Chat, Completion
from skillbench.skills import catalog
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Call, Setback, Transcript, Turn, without_repetition
from skillbench.text import clip
from skillbench.workspace.trees import TooManyChanges

RESULT_SHARE = 0.75  # characters of one result, for each token of room in the prompt
MAX_LAPS = 3

_RESULT = "<tool_result>\n{}\n</tool_result>\n{}"
_GO_ON = "If the task is done, call finish. If not, make the next call."
_AGAIN = "You have done this before, with the same result. Do something else, or call finish."

VERSION = 1  # raise it when a tool or the loop behaves differently; see `identity.py`
_DESCRIPTIONS = protocol.describe(list(protocol.TOOLS), {})
BEHAVIOUR = identity.behaviour(
    "tools", VERSION, _RESULT, _GO_ON, _AGAIN, _DESCRIPTIONS, catalog.USAGE
)


class ToolsAgent:
    def __init__(self, name: str, harness: Harness, chat: Chat, settings: AgentSettings) -> None:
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
        with workdir_for(
            assignment.start, assignment.testbed, catalog.installed(skill_set.skills)
        ) as workdir:
            toolbox = Toolbox(workdir, skill_set, offered, self._settings, room)
            try:
                setback = self._work(assignment, offered, toolbox, turns)
            except TooManyChanges as error:
                setback = Setback("limit", "edit too large", str(error))
        up_front = "system" if self._chat.has_system_role else "user"
        transcript = Transcript(
            turns=without_repetition(turns),
            setback=setback,
            skill_in="catalog" if skill_set.on_demand else up_front if skill_set.skills else "",
            reply="" if setback else str(toolbox.calls[-1].arguments["reply"]),
            calls=toolbox.calls,
            skills_loaded=toolbox.loaded,
        )
        return Attempt(toolbox.changes, transcript)

    def _work(
        self, assignment: Assignment, offered: list[str], toolbox: Toolbox, turns: list[Turn]
    ) -> Setback | None:
        """Returns None if the model finished, and otherwise what stopped it."""
        chat, settings, skill_set = self._chat, self._settings, assignment.skill_set
        system = self._harness.prompt(offered, catalog.briefing(skill_set), assignment.style)
        request = assignment.style.frame(assignment.task.statement.strip())
        conversation = Conversation(chat, system, request)
        grammar = protocol.grammar(offered, [skill.name for skill in skill_set.on_demand])
        steps = min(settings.max_steps, assignment.max_steps or settings.max_steps)

        for step in range(steps):
            if (left := toolbox.seconds_left) <= 0:
                return TIMED_OUT
            if sum(turn.output_tokens or 0 for turn in turns) >= settings.max_output_tokens:
                return Setback("limit", "out of tokens", "Raise `agent.max_output_tokens`.")
            reply = chat.complete(conversation.messages(), assignment.seed_for(step), left, grammar)
            turns.append(reply.turn)
            toolbox.seconds_left -= reply.turn.seconds
            if reply.stop in ("context", "time"):
                return TOO_LONG if reply.stop == "context" else TIMED_OUT

            call = _act(reply, toolbox)
            if call.tool == "finish" and call.ok:
                return None
            if (lap := laps(toolbox.calls)) >= MAX_LAPS:
                return Setback("limit", "stuck in a loop", f"Its last call was {call.tool}.")
            said = reply.turn.reply if reply.stop == "end" else clip(reply.turn.reply, 200)
            result = _RESULT.format(call.result, _AGAIN if lap > 1 else _GO_ON)
            conversation.add(said, result, is_skill=bool(call.loaded))
        return Setback("limit", "out of steps", f"It had {steps}.")


def _act(reply: Completion, toolbox: Toolbox) -> Call:
    try:
        return toolbox.call(*protocol.parse(reply.turn.reply))
    except protocol.ToolError as error:
        is_cut = reply.stop == "length"
        return toolbox.refuse(
            "Your reply was cut off. Make a shorter call." if is_cut else str(error)
        )
