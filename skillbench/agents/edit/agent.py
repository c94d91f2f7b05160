"""The `edit` agent: show the model the task and the code, and apply its reply."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from miners.tree import Changes, overlay
from skillbench.agents.base import TIMED_OUT, TOO_LONG, Assignment
from skillbench.agents.edit import blanks, calls
from skillbench.agents.edit.new_test import as_test_file
from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.prompt import (
    BEHAVIOUR,
    REPAIR,
    EditPrompt,
    build_prompt,
    can_begin_replies,
)
from skillbench.agents.edit.replies import NOT_APPLIED, EditError, parse_reply
from skillbench.agents.edit.stopping import reason_to_stop
from skillbench.models.chat import Chat, Completion, Filled, Filler
from skillbench.models.template import Message
from skillbench.storage import digest
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt, Setback, Transcript
from skillbench.text import one_line

_SETBACK_BY_STOP = {
    "context": TOO_LONG,
    "length": Setback("limit", "reply cut off", "The reply ran out of tokens."),
    "loop": Setback("limit", "reply in a loop", "It kept repeating itself, and was stopped."),
    "time": TIMED_OUT,
}
_CODE_DID_NOT_FIT = Setback(
    "limit", "code did not fit", "The change spans more code than was shown."
)


class EditAgent:
    """`panel` is every model in the run. The prompt fits them all, so all see the same code."""

    name = "edit"

    def __init__(self, chat: Chat, panel: Sequence[Chat], repair: bool, timeout: float) -> None:
        self._chat, self._panel, self._repair, self._timeout = chat, panel, repair, timeout
        self.sha256 = digest(self.name, BEHAVIOUR, repair)

    @property
    def has_cheap_repeats(self) -> bool:
        return can_begin_replies(self._chat) and not self._repair

    def attempt(self, assignment: Assignment) -> Attempt:
        task, trees, skills = assignment.task, assignment.trees, assignment.skill_set.skills
        assert isinstance(task, MinedTask)  # the true change says which code to show
        assert trees is not None
        prompt = build_prompt(task, trees, self._panel)
        messages = prompt.messages(self._chat, skills, assignment.style)
        ask = self._fill if prompt.is_begun_for(self._chat) else self._ask
        completion = ask(prompt, messages, assignment.seed_for(0), self._timeout)
        attempt = _apply(prompt, [completion])

        has_replied = completion.stop not in ("context", "time")
        if self._repair and has_replied and task.kind != "review" and not _has_crashed(attempt):
            attempt = self._repaired(attempt, completion, prompt, messages, assignment)

        lacked_code = not prompt.excerpt.complete and task.kind != "test"
        has_run = completion.stop != "context" and attempt.transcript.setback != TIMED_OUT
        if lacked_code and has_run and not _has_crashed(attempt):
            attempt = attempt.with_transcript(setback=_CODE_DID_NOT_FIT)
        if not skills:
            return attempt
        skill_in = self._chat.settings.skill_in if self._chat.has_system_role else "user"
        return attempt.with_transcript(skill_in=skill_in, skills_loaded=[s.name for s in skills])

    def _fill(
        self, prompt: EditPrompt, messages: list[Message], seed: int, timeout: float
    ) -> Completion:
        assert isinstance(self._chat, Filler)
        to_fill = blanks.blanks(prompt.excerpt.places)
        return self._chat.fill(messages, to_fill, seed, timeout, prompt.request_and_places)

    def _ask(
        self, prompt: EditPrompt, messages: list[Message], seed: int, timeout: float
    ) -> Completion:
        enough = partial(reason_to_stop, prompt) if self._chat.settings.stop_early else None
        completion = self._chat.complete(messages, seed, timeout, enough=enough)
        if not completion.calls:
            return completion
        reply = f"{completion.turn.reply}\n\n{calls.as_text(completion.calls)}".lstrip("\n")
        return replace(completion, turn=completion.turn.model_copy(update={"reply": reply}))

    def _repaired(
        self,
        attempt: Attempt,
        first: Completion,
        prompt: EditPrompt,
        messages: list[Message],
        assignment: Assignment,
    ) -> Attempt:
        """If anything is wrong with the first reply, tell the model and let it try once more."""
        if attempt.changes:
            problem = assignment.feedback(attempt.changes)
        else:
            setback = attempt.transcript.setback
            problem = setback.detail if setback else "The reply changes nothing."
        if problem is None:
            return attempt

        follow_up = [
            Message("assistant", first.turn.reply),
            Message("user", REPAIR.format(problem)),
        ]
        seconds_left = self._timeout - first.turn.seconds
        second = self._ask(prompt, messages + follow_up, assignment.seed_for(1), seconds_left)
        if second.stop == "context":
            return attempt.with_transcript(setback=TOO_LONG)
        # The second reply may build on the first, or start again from the code that was shown.
        again = _apply(prompt, [first, second] if attempt.changes else [second])
        if not again.changes:
            again = _apply(prompt, [second])
        transcript = Transcript(turns=[first.turn, second.turn], setback=again.transcript.setback)
        return Attempt(again.changes or attempt.changes, transcript)


def _apply(prompt: EditPrompt, completions: list[Completion]) -> Attempt:
    """Apply these replies, one on top of the other. The last decides how the attempt ended."""
    turns, setback = [each.turn for each in completions], _SETBACK_BY_STOP.get(completions[-1].stop)
    reply = turns[-1].reply if turns[-1].reply.strip() else ""
    if not reply or prompt.task.kind == "review":
        return Attempt({}, Transcript(turns=turns, reply=reply, setback=setback))
    changes: Changes = {}
    try:
        changes, left_out = _changes_from(prompt, completions)
        if left_out and not setback:
            detail = f"No place was found for the code from `{one_line(left_out[0])}`."
            setback = Setback("failed", NOT_APPLIED, detail)
    except EditError as error:
        setback = setback or Setback("failed", error.failure_mode, str(error))
    except Exception as error:  # a reply is arbitrary text, and our bug must not end a long run
        setback = Setback("error", "reply crashed our parser", repr(error))
    return Attempt(changes, Transcript(turns=turns, setback=setback))


def _changes_from(prompt: EditPrompt, completions: list[Completion]) -> tuple[Changes, list[str]]:
    """With the last reply's lines that found no place."""
    task, trees, excerpt = prompt.task, prompt.trees, prompt.excerpt
    changes: Changes = {}
    left_out: list[str] = []
    for completion in completions:
        if isinstance(completion, Filled):
            changes = blanks.changes_from(completion.texts, excerpt.places, trees.visible)
            continue
        edits = parse_reply(completion.turn.reply, excerpt.paths, cut_off=completion.stop != "end")
        if task.kind == "test":
            changes = as_test_file(edits, task, trees)
        else:
            patcher = Patcher(overlay(trees.visible, changes), excerpt, task.statement)
            changes = {**changes, **patcher.apply(edits)}
            left_out = patcher.left_out
    return changes, left_out


def _has_crashed(attempt: Attempt) -> bool:
    return attempt.transcript.setback is not None and attempt.transcript.setback.outcome == "error"
