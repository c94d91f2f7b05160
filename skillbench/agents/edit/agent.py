"""The `edit` agent: show the model the task and the code, and apply its reply."""

from collections.abc import Sequence
from functools import partial

from skillbench.agents.base import TIMED_OUT, TOO_LONG, Assignment
from skillbench.agents.edit.document import EditError
from skillbench.agents.edit.new_test import as_test_file
from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.prompt import BEHAVIOUR, REPAIR, Briefing, brief
from skillbench.agents.edit.replies import parse_reply
from skillbench.agents.edit.stopping import reason_to_stop
from skillbench.models.chat import Chat, Completion
from skillbench.models.template import Message
from skillbench.storage import digest
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt, Setback, Transcript

_STOPS = {
    "context": TOO_LONG,
    "length": Setback("limit", "reply cut off", "The reply ran out of tokens."),
    "loop": Setback("limit", "reply in a loop", "It kept repeating itself, and was stopped."),
    "time": TIMED_OUT,
}
_UNSEEN = Setback("limit", "code did not fit", "The change spans more code than was shown.")


class EditAgent:
    """`panel` is every model in the run, so that all of them are shown the same code."""

    name = "edit"

    def __init__(self, chat: Chat, panel: Sequence[Chat], repair: bool, timeout: float) -> None:
        self._chat, self._panel, self._repair, self._timeout = chat, panel, repair, timeout
        self.sha256 = digest(self.name, BEHAVIOUR, repair)

    def attempt(self, assignment: Assignment) -> Attempt:
        task, trees, skills = assignment.task, assignment.trees, assignment.skill_set.skills
        assert isinstance(task, MinedTask)  # the true change says which code to show
        assert trees is not None
        briefing = brief(task, trees, self._panel)
        messages = briefing.messages(self._chat, skills, assignment.style)
        completion = self._ask(messages, briefing, assignment.seed_for(0), self._timeout)
        attempt = _apply([completion], briefing)
        can_repair = completion.stop in ("end", "length", "loop") and task.kind != "review"
        if self._repair and can_repair and not _crashed(attempt):
            attempt = self._second_try(attempt, completion, messages, assignment, briefing)
        if skills:
            place = self._chat.settings.skill_in if self._chat.has_system_role else "user"
            attempt = attempt.with_transcript(
                skill_in=place, skills_loaded=[s.name for s in skills]
            )
        is_unseen = not briefing.excerpt.complete and task.kind != "test"
        has_run = completion.stop != "context" and attempt.transcript.setback != TIMED_OUT
        if is_unseen and has_run and not _crashed(attempt):
            attempt = attempt.with_transcript(setback=_UNSEEN)
        return attempt

    def _ask(
        self, messages: list[Message], briefing: Briefing, seed: int, timeout: float
    ) -> Completion:
        enough = partial(reason_to_stop, briefing) if self._chat.settings.stop_early else None
        return self._chat.complete(messages, seed, timeout, enough=enough)

    def _second_try(
        self,
        first: Attempt,
        earlier: Completion,
        messages: list[Message],
        assignment: Assignment,
        briefing: Briefing,
    ) -> Attempt:
        if first.changes:
            problem = assignment.feedback(first.changes)
        else:
            problem = (
                first.transcript.setback.detail
                if first.transcript.setback
                else "The reply changes nothing."
            )
        if problem is None:
            return first
        turn = first.transcript.turns[0]
        follow_up = [Message("assistant", turn.reply), Message("user", REPAIR.format(problem))]
        completion = self._ask(
            [*messages, *follow_up], briefing, assignment.seed_for(1), self._timeout - turn.seconds
        )
        if completion.stop == "context":
            return first.with_transcript(setback=_STOPS["context"])
        # The second reply may be written against the first one's result, or the code shown.
        replies = [earlier, completion] if first.changes else [completion]
        second = _apply(replies, briefing)
        if not second.changes:
            second = _apply([completion], briefing)
        return Attempt(second.changes or first.changes, second.transcript).with_transcript(
            turns=[turn, *second.transcript.turns]
        )


def _apply(completions: list[Completion], briefing: Briefing) -> Attempt:
    """The changes that these replies make in turn, as an attempt that ends with the last."""
    last, task, trees, excerpt = completions[-1], briefing.task, briefing.trees, briefing.excerpt
    turns, setback = [last.turn], _STOPS.get(last.stop)
    if not last.turn.reply.strip():
        return Attempt({}, Transcript(turns=turns, setback=setback))
    if task.kind == "review":
        return Attempt({}, Transcript(turns=turns, setback=setback, reply=last.turn.reply))
    patcher = Patcher(trees.visible, excerpt, task.statement)
    paths = [*excerpt.shown, *excerpt.created]
    try:
        for completion in completions:
            edits = parse_reply(completion.turn.reply, paths, cut_off=completion.stop != "end")
            if task.kind == "test":
                changes = as_test_file(edits, task, trees)
            else:
                changes = patcher.apply(edits)
    except EditError as error:
        return Attempt(
            {},
            Transcript(
                turns=turns, setback=setback or Setback("failed", error.failure_mode, str(error))
            ),
        )
    except Exception as error:  # a reply is arbitrary text, and our bug must not end a long run
        return Attempt(
            {},
            Transcript(
                turns=turns, setback=Setback("error", "reply crashed our parser", repr(error))
            ),
        )
    return Attempt(changes, Transcript(turns=turns, setback=setback))


def _crashed(attempt: Attempt) -> bool:
    return attempt.transcript.setback is not None and attempt.transcript.setback.outcome == "error"
