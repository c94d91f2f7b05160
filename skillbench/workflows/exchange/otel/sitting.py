"""An agent's work, put together from its conversation and the folder that it worked in."""

import logging
import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from miners.tree import Changes
from skillbench.oracles.written.artifact import check_calls, watched
from skillbench.runs.stage import Scene
from skillbench.tasks.oracles import ArtifactOracle
from skillbench.tasks.trace import Call, Setback, Transcript
from skillbench.tasks.written import WrittenTask
from skillbench.text import printable, some
from skillbench.workflows.exchange.otel.authorship import Authorship
from skillbench.workflows.exchange.otel.brief import AGENTS_MD, Brief
from skillbench.workflows.exchange.otel.calls import LostSpans, Translator, has_arguments, root_of
from skillbench.workflows.exchange.otel.conversation import Conversation
from skillbench.workspace.trees import TooManyChanges

log = logging.getLogger(__name__)

_EDITORS_OWN = (".DS_Store", ".vscode/settings.json")


@dataclass(frozen=True)
class Sitting:
    """One agent's time in one folder."""

    brief: Brief
    conversation: Conversation
    workspace: Path
    has_stopped: bool = False  # as a Stop hook knows, before the trace does

    def work(self, scene: Scene) -> tuple[Transcript, Changes]:
        """Whatever could make the verdict someone else's is an `error` setback."""
        brief, conversation = self.brief, self.conversation
        setback = conversation.setback(self.has_stopped)
        told = Transcript(turns=conversation.turns(), skill_in=brief.skill_in, calls=None)
        try:
            changes = brief.layout(scene).changes(self.workspace)
            calls = self._calls({*scene.start, *changes})
        except TooManyChanges as error:
            setback = setback or Setback("limit", "edit too large", str(error))
            return told.model_copy(update={"setback": setback}), {}
        except LostSpans as error:
            setback = setback or Setback("error", "trace incomplete", str(error))
            return told.model_copy(update={"setback": setback}), {}
        edited = {path for call in calls for path in call.changed}
        given = [n for s in brief.loadout.skills if s.is_instructions for n in (s.name, AGENTS_MD)]
        unasked = {p for p in changes if posixpath.basename(p) in given or p.endswith(_EDITORS_OWN)}
        changes = {path: blob for path, blob in changes.items() if path not in unasked - edited}
        if conversation.has_content and has_arguments(conversation):
            authorship = Authorship.of(calls, list(map(printable, changes)))
            if not (setback and setback.outcome == "error"):
                setback = next(self._objections(authorship, changes), setback)
            told = told.model_copy(update={"reply": printable(conversation.reply)})
            calls = authorship.likeliest()
        else:
            log.warning(
                "The trace has no content, so nothing in it can confirm the task or skills."
            )
            blank = {"prompt": "", "shared": 0, "reply": "", "thinking": ""}
            told = told.model_copy(
                update={"turns": [t.model_copy(update=blank) for t in told.turns]}
            )
        loaded = [s.name for s in brief.given.up_front] + [n for c in calls for n in c.loaded]
        if strangers := sorted(set(loaded) - {skill.name for skill in brief.loadout.skills}):
            log.warning("The agent loaded %s, which its arm doesn't have.", some(strangers))
        update = {"calls": calls, "skills_loaded": list(dict.fromkeys(loaded)), "setback": setback}
        return told.model_copy(update=update), changes

    def _calls(self, files: set[str]) -> list[Call]:
        names = [os.path.abspath(self.workspace), os.path.realpath(self.workspace)]
        root = root_of(self.conversation, names, files)
        return Translator(self.conversation, self.brief.given.on_demand, root).calls()

    def _objections(self, authorship: Authorship, changes: Changes) -> Iterator[Setback]:
        for name in self.brief.missing_from(self.conversation):
            yield Setback("error", "prompt not delivered", f"{name} never reached the model.")
        mismatch = Setback("error", "workspace does not match")
        if authorship.orphans:
            why = "A skill's files need --skill. Anything else must be as the task starts."
            yield replace(mismatch, detail=f"No call changed {some(authorship.orphans)}. {why}")
        if not changes and (lost := _lasting(authorship.calls)):
            why = "Save the file if it is open, and check that this is the folder it worked in."
            yield replace(mismatch, detail=f"The agent's edit to {some(lost)} isn't there. {why}")
        task = self.brief.task
        for oracle in task.file.oracle if isinstance(task, WrittenTask) else []:
            if isinstance(oracle, ArtifactOracle) and (paths := _swaying(oracle, authorship)):
                why = (
                    f"Several commands could have changed {some(paths)}, and a check needs to know."
                )
                yield Setback("error", "order of changes unknown", why)


def _lasting(calls: Sequence[Call]) -> list[str]:
    """The paths whose edit can't have been undone, by another or by a later command."""
    edits = Counter(path for call in calls for path in call.changed)
    last = takewhile(lambda call: call.tool != "run", reversed(calls))
    return [path for call in last for path in call.changed if edits[path] == 1]


def _swaying(oracle: ArtifactOracle, authorship: Authorship) -> list[str]:
    def verdict(calls: list[Call]) -> list[bool]:
        return [check.passed for check in check_calls(oracle, calls)]

    paths = watched(oracle, sorted({path for _, path in authorship.doubts}))
    counts = oracle.weight or oracle.required
    return paths if counts and authorship.sways(verdict, paths) else []
