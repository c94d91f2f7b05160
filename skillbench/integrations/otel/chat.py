"""An agent's work, put together from its conversation and the folder that it worked in."""

import logging
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from miners.tree import Blob, Changes
from skillbench.agents.external.commands import names
from skillbench.integrations.otel.authorship import Authorship
from skillbench.integrations.otel.brief import AGENTS_MD, SKILL_FOLDERS, Brief
from skillbench.integrations.otel.calls import LostSpans, Translator, has_arguments, root_of
from skillbench.integrations.otel.conversation import Conversation
from skillbench.oracles.written.artifact import check_calls, watched
from skillbench.runs.prepare import OpenedTask
from skillbench.tasks.oracles import ArtifactOracle
from skillbench.tasks.trace import Attempt, Call, Setback, Transcript
from skillbench.tasks.written import WrittenTask
from skillbench.text import printable, some
from skillbench.workspace.trees import LITTER, TooManyChanges

log = logging.getLogger(__name__)

_BLANK = {"prompt": "", "shared": 0, "reply": "", "thinking": ""}
_EDITORS_OWN = (".DS_Store", ".vscode/settings.json")
_MISMATCH = Setback("error", "workspace does not match")


@dataclass(frozen=True)
class ImportedChat:
    """One agent's time in one folder."""

    brief: Brief
    conversation: Conversation
    workspace: Path
    has_stopped: bool = False  # as a Stop hook knows, before the trace does
    is_ours: bool = False  # whether the folder is known to have begun as the task does

    def work(self, opened: OpenedTask) -> Attempt:
        """Whatever could make the verdict someone else's is an `error` setback."""
        conversation = self.conversation
        setbacks = list(
            filter(None, [conversation.setback(self.has_stopped, self.brief.max_steps)])
        )
        turns, calls, changes = conversation.turns(), list[Call](), dict[str, Blob | None]()
        try:
            found = self.brief.layout(opened).changes(self.workspace)
            calls = self._calls({*opened.start, *found})
            changes = {p: blob for p, blob in found.items() if not self._is_given(p, calls)}
        except TooManyChanges as error:
            too_large = Setback("limit", "edit too large", str(error))
            mismatch = replace(_MISMATCH, detail=f"Check --workspace: {error}.")
            setbacks.append(too_large if self.is_ours else mismatch)
        except LostSpans as error:
            setbacks.append(Setback("error", "trace incomplete", str(error)))
        if name := next(self.brief.missing_from(conversation), None):
            why = f"{name} never reached the model."
            setbacks.append(Setback("error", "prompt not delivered", why))
        if conversation.has_content and has_arguments(conversation):
            authorship = Authorship.of(calls, list(map(printable, changes)), opened.start)
            setbacks += self._objections(authorship, changes)
            calls = authorship.likeliest()
        else:  # part of it would be taken for the whole
            log.warning("The trace has no content, so it can't confirm what the agent was told.")
            turns = [turn.model_copy(update=_BLANK) for turn in turns]
        transcript = Transcript(
            turns=turns,
            calls=calls,
            reply=printable(conversation.reply),
            skills_loaded=self._loaded(calls),
            skill_in=self.brief.skill_in,
            setback=max(setbacks, key=lambda setback: setback.outcome == "error", default=None),
        )
        return Attempt(changes, transcript)

    def _is_given(self, path: str, calls: list[Call]) -> bool:
        """Whether it is the editor's own file, or the arm's instructions as a person put them."""
        skills = self.brief.skill_set.skills
        files = {n for skill in skills if skill.is_instructions for n in (skill.name, AGENTS_MD)}
        return (posixpath.basename(path) in files or path.endswith(_EDITORS_OWN)) and not any(
            path in call.changed or names(str(call.arguments.get("command", "")), path)
            for call in calls
        )

    def _loaded(self, calls: list[Call]) -> list[str]:
        skill_set = self.brief.given
        loaded = [skill.name for skill in skill_set.up_front] + [n for c in calls for n in c.loaded]
        if strangers := sorted(set(loaded) - {skill.name for skill in skill_set.skills}):
            log.warning("The agent loaded %s, which its arm doesn't have.", some(strangers))
        return list(dict.fromkeys(loaded))

    def _calls(self, files: set[str]) -> list[Call]:
        here = [os.path.abspath(self.workspace), os.path.realpath(self.workspace)]
        root = root_of(self.conversation, here, files)
        return Translator(self.conversation, self.brief.given.on_demand, root).calls()

    def _objections(self, authorship: Authorship, changes: Changes) -> Iterator[Setback]:
        if authorship.orphans:
            why = "A skill's files need --skill. Anything else must be as the task starts."
            yield replace(_MISMATCH, detail=f"No call changed {some(authorship.orphans)}. {why}")
        if not changes and (lost := list(filter(_is_read, authorship.lasting()))):
            why = "Save the file if it is open, and check that this is the folder it worked in."
            yield replace(_MISMATCH, detail=f"The agent's edit to {some(lost)} isn't there. {why}")
        task = self.brief.task
        for oracle in task.file.oracle if isinstance(task, WrittenTask) else []:
            if isinstance(oracle, ArtifactOracle) and (paths := _swaying(oracle, authorship)):
                why = f"A check needs to know which call changed {some(paths)}, and several could."
                yield Setback("error", "order of changes unknown", why)


def _is_read(path: str) -> bool:
    """An edit to a skill, a dependency or git's own files is never among the changes."""
    return not path.startswith(SKILL_FOLDERS) and {".git", *LITTER}.isdisjoint(path.split("/"))


def _swaying(oracle: ArtifactOracle, authorship: Authorship) -> list[str]:
    def verdict(calls: list[Call]) -> list[bool]:
        return [check.passed for check in check_calls(oracle, calls)]

    paths = watched(oracle, sorted({path for _, path in authorship.doubts}))
    counts = oracle.weight or oracle.required
    return paths if counts and authorship.sways(verdict, paths) else []
