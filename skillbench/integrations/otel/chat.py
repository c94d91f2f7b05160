"""An agent's attempt, rebuilt from its conversation and the folder that it worked in."""

import logging
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from miners.tree import Blob, Changes
from skillbench.agents.external.adapter import CustomAgentFile, SkillSupport
from skillbench.agents.external.attribution import Attribution, mentions
from skillbench.agents.external.briefing import HarnessInput
from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.workdir import ArmFiles
from skillbench.integrations.otel.calls import MissingSpan, calls_in, has_arguments, workspace_root
from skillbench.integrations.otel.conversation import TracedConversation
from skillbench.oracles.base import Undecided
from skillbench.oracles.written.calls import check_calls, watched
from skillbench.oracles.written.paths import Paths
from skillbench.runs.prepare import OpenedTask
from skillbench.skills import catalog
from skillbench.skills.sets import SkillSet
from skillbench.tasks.oracles import ArtifactOracle
from skillbench.tasks.suite import Task
from skillbench.tasks.trace import Attempt, Call, Setback, Transcript
from skillbench.tasks.written import WrittenTask
from skillbench.text import printable, some
from skillbench.workspace.trees import LITTER, TooManyChanges

log = logging.getLogger(__name__)

AGENTS_MD = "AGENTS.md"
# How VS Code and Copilot CLI take skills. A person may have put them in any of `SKILL_FOLDERS`.
COPILOT = SkillSupport(
    skills="native",
    instructions_file=AGENTS_MD,
    custom_agent=CustomAgentFile(file="{agent}.agent.md"),
)
SKILL_FOLDERS = (catalog.FOLDER, ".github/skills", ".claude/skills")

_EDITOR_FILES = (".DS_Store", ".vscode/settings.json")
_NO_TEXT = {"prompt": "", "shared": 0, "reply": "", "thinking": ""}


def briefing_for(
    task: Task, skill_set: SkillSet, custom: CustomAgent | None = None, max_steps: int | None = None
) -> HarnessInput:
    """What the agent should be given, in a trial that a person runs."""
    is_forced = isinstance(task, WrittenTask) and task.file.force_skills
    skill_set, statement = replace(skill_set, forced=is_forced), task.statement.strip()
    return HarnessInput(COPILOT, custom, skill_set, statement, by_hand=True, max_steps=max_steps)


@dataclass(frozen=True)
class ImportedChat:
    """One conversation, and the folder as the agent left it."""

    task: Task
    briefing: HarnessInput
    conversation: TracedConversation
    workspace: Path
    has_stopped: bool = False  # a Stop hook knows this before the trace shows it
    we_made_workspace: bool = False  # so it is known to have begun as the task does

    def attempt(self, opened: OpenedTask) -> Attempt:
        """If the trace and the folder can't be trusted for a verdict, the setback is an `error`."""
        conversation, briefing = self.conversation, self.briefing
        setbacks = []
        if setback := conversation.setback(self.has_stopped, briefing.max_steps):
            setbacks.append(setback)

        calls, changes = list[Call](), dict[str, Blob | None]()
        try:
            found, _ = self._starting_files(opened).edits(self.workspace)
            calls = self._calls({*opened.start, *found})
            changes = {p: blob for p, blob in found.items() if not self._is_users_file(p, calls)}
        except TooManyChanges as error:
            if self.we_made_workspace:
                setbacks.append(Setback("limit", "edit too large", str(error)))
            else:
                setbacks.append(_mismatch(f"Check --workspace: {error}."))
        except MissingSpan as error:
            setbacks.append(Setback("error", "trace incomplete", str(error)))

        if part := next(self._undelivered(), None):
            why = f"The model was not sent {part}."
            setbacks.append(Setback("error", "prompt not delivered", why))

        turns, unattributed = conversation.turns(), []
        if conversation.has_content and has_arguments(conversation):
            attribution = Attribution.of(calls, list(map(printable, changes)), opened.start)
            setbacks += _mismatches(attribution, changes)
            setbacks += _ambiguities(attribution, self.task, changes)
            calls, unattributed = attribution.best_guess(), list(attribution.suspects)
        else:  # drop what text there is, or an oracle would take it for the whole
            log.warning("The trace has no content, so it can't confirm what the agent was told.")
            turns = [turn.model_copy(update=_NO_TEXT) for turn in turns]

        loaded = briefing.skills_loaded(calls)
        if others := sorted(set(loaded) - {skill.name for skill in briefing.skill_set.skills}):
            log.warning("The agent loaded %s, which its arm doesn't have.", some(others))
        transcript = Transcript(
            turns=turns,
            calls=calls,
            unattributed=unattributed,
            reply=printable(conversation.reply),
            skills_loaded=loaded,
            skill_in=briefing.skill_in,
            # The first error, or else the first of any kind.
            setback=max(setbacks, key=lambda setback: setback.outcome == "error", default=None),
        )
        return Attempt(changes, transcript)

    def _starting_files(self, opened: OpenedTask) -> ArmFiles:
        skill_files = dict[str, Blob]()
        for folder in SKILL_FOLDERS:
            skill_files |= catalog.installed(self.briefing.skill_set.skills, folder)
        return ArmFiles.of(opened.start, opened.testbed, skill_files, self.briefing.instructions)

    def _calls(self, files: set[str]) -> list[Call]:
        current_paths = [os.path.abspath(self.workspace), os.path.realpath(self.workspace)]
        root = workspace_root(self.conversation, current_paths, files)
        return calls_in(self.conversation, self.briefing.skill_set.on_demand, root)

    def _is_users_file(self, path: str, calls: Sequence[Call]) -> bool:
        """Whether the editor wrote it, or a person copied the arm's instructions there."""
        names = [skill.name for skill in self.briefing.skill_set.skills if skill.is_instructions]
        is_instructions = names and posixpath.basename(path) in [*names, AGENTS_MD]
        if not (is_instructions or path.endswith(_EDITOR_FILES)):
            return False
        return not any(
            path in call.changed or mentions(str(call.arguments.get("command", "")), path)
            for call in calls
        )

    def _undelivered(self) -> Iterator[str]:
        if self.conversation.has_content:
            yield from self.briefing.undelivered(self.conversation.prompts)
        elif (offered := self.conversation.skills_offered) is not None:
            skills = self.briefing.skill_set.on_demand
            yield from (f"the skill {skill.name}" for skill in skills if skill.name not in offered)


def _mismatches(attribution: Attribution, changes: Changes) -> Iterator[Setback]:
    """Signs that the folder is not as this agent left it."""
    if attribution.unexplained:
        yield _mismatch(
            f"No call changed {some(attribution.unexplained)}. A skill's files need --skill. "
            "Anything else must be as the task starts."
        )
    if not changes and (lost := list(filter(_counts_as_work, attribution.lasting_edits()))):
        yield _mismatch(
            f"The agent's edit to {some(lost)} isn't there. Save the file if it is open, and "
            "check that this is the folder it worked in."
        )


def _mismatch(detail: str) -> Setback:
    return Setback("error", "workspace does not match", detail)


def _counts_as_work(path: str) -> bool:
    """An edit to a skill, a dependency or git's own files is never among the changes."""
    return not path.startswith(SKILL_FOLDERS) and {".git", *LITTER}.isdisjoint(path.split("/"))


def _ambiguities(attribution: Attribution, task: Task, changes: Changes) -> Iterator[Setback]:
    """One for each oracle whose verdict depends on which of several calls changed a file."""
    if not isinstance(task, WrittenTask):
        return
    paths = Paths(task.workspace, changes, task.solution_paths)
    for oracle in task.file.oracle:
        if isinstance(oracle, ArtifactOracle) and oracle.counts:
            with suppress(Undecided):  # grading will say so
                files = watched(oracle, list(attribution.suspects), paths)
                if attribution.is_ambiguous(partial(_checks_passed, oracle, paths), files):
                    why = f"A check needs to know which of several calls changed {some(files)}."
                    yield Setback("error", "order of changes unknown", why)


def _checks_passed(oracle: ArtifactOracle, paths: Paths, calls: list[Call]) -> list[bool]:
    return [check.passed for check in check_calls(oracle, calls, paths)]
