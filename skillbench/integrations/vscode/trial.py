"""One trial's folder: setting it up, and grading it when the agent stops."""

import io
import json
import logging
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import Field, JsonValue

from skillbench.agents.external.briefing import HarnessInput
from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.workdir import ArmFiles
from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.otel.chat import ImportedChat, briefing_for
from skillbench.integrations.otel.conversation import TracedConversation, conversations_in
from skillbench.integrations.otel.grading import ImportedTrial, ServedModel
from skillbench.integrations.otel.spans import Telemetry
from skillbench.integrations.vscode.environment import COPIES, populate_with_copy
from skillbench.integrations.vscode.profile import DATABASE, EVENTS, LAUNCHER, NAME, TREE, files_for
from skillbench.project import Project
from skillbench.runs.prepare import OpenedTask
from skillbench.runs.results import manifest_of
from skillbench.runs.rules import rules_for
from skillbench.runs.run import Run
from skillbench.skills.sets import NONE, SkillSet, skill_sets_for
from skillbench.storage import Stored
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask
from skillbench.text import printable
from skillbench.workspace.checkout import checked_out
from skillbench.workspace.trees import start_repository, write_tree

SPEC_FILE = "trial.json"
FLUSH_SECONDS = 12  # VS Code writes its file in batches, 5 seconds apart
_GENERATED = (TREE, COPIES, "home", "support", "profile", "extensions", "hooks", EVENTS, LAUNCHER)


class TrialSpec(Stored):
    """What `SPEC_FILE` holds: enough to grade the trial, and to tell if anything has changed."""

    csv: str
    root: str
    task_id: str
    arm: str
    repeat: int = Field(ge=1)
    skills_sha256: str
    agent_fields: dict[str, JsonValue]
    agent_body: str
    max_steps: int
    setup_sha256: str
    endpoint: str
    pin_sha256: str
    require_sandbox: bool


class TrialPlan(NamedTuple):
    """The things that a `TrialSpec` names, loaded."""

    run: Run
    task: Task
    skill_set: SkillSet
    served: ServedModel


@dataclass(frozen=True)
class TrialFolder:
    folder: Path
    spec: TrialSpec

    @classmethod
    def at(cls, folder: Path) -> "TrialFolder":
        if not (folder / SPEC_FILE).is_file():
            raise SkillbenchError(
                f"{folder} is a folder, and has no {SPEC_FILE}. Give a file, or one of the "
                "numbered folders that `skillbench vscode` writes."
            )
        return cls(folder.resolve(), TrialSpec.read(folder / SPEC_FILE))

    @property
    def title(self) -> str:
        return f"{self.spec.task_id} {self.spec.arm} #{self.spec.repeat}"

    def build(
        self, task: Task, skill_set: SkillSet, opened: OpenedTask, served: ServedModel
    ) -> None:
        briefing = self._briefing(task, skill_set)
        folder = self.folder
        for name in (TREE, "home", "support"):
            (folder / name).mkdir(parents=True)
        skill_files, instructions = briefing.skill_files, briefing.instructions
        tree = ArmFiles.of(opened.start, opened.testbed, skill_files, instructions).tree
        write_tree(checked_out(tree), folder / TREE)
        start_repository(tree, folder / TREE)

        env = populate_with_copy(opened.testbed.environment, folder)
        write_tree(files_for(folder, self.title, briefing, served, env), folder)
        self.spec.write(folder / SPEC_FILE)

    def clear(self) -> None:
        """Delete what `build` and VS Code wrote. The spec and the user's own files stay."""
        for entry in (self.folder / name for name in _GENERATED):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink(missing_ok=True)

    def plan(self) -> TrialPlan:
        """Raises if the task, the skills or the pin has changed since the trial was set up."""
        spec, csv = self.spec, Path(self.spec.csv)
        manifest, served = manifest_of(csv), ServedModel.at(spec.endpoint)
        options = manifest.options
        project = Project.open(
            spec.root,
            options.suite,
            csv.parent,
            python=options.python,
            require_sandbox=spec.require_sandbox,
        )
        task = next(task for task in project.suite.load([spec.task_id]) if task.id == spec.task_id)
        offered = skill_sets_for(options.skills) if spec.arm != NONE else []
        skill_set = next((each for each in offered if each.label == spec.arm), SkillSet())
        is_same = {
            f"The task {task.id}": task.sha256 == manifest.tasks.get(task.id),
            f"The skill {spec.arm}": skills_sha256(skill_set) == spec.skills_sha256,
            f"The pin at {served.url}": served.columns["pin_sha256"] == spec.pin_sha256,
        }
        if changed := [name for name, same in is_same.items() if not same]:
            raise SkillbenchError(f"{changed[0]} has changed since the set-up. Restore it.")
        rules = rules_for(project.root, [skill_set])
        run = Run(project, options, [task], earlier=manifest, rules=rules)
        return TrialPlan(run, task, skill_set, served)

    def conversation(self) -> TracedConversation | None:
        """No other trial uses this profile, so all of its chats count as one."""
        files = [path for name in (EVENTS, DATABASE) if (path := self.folder / name).exists()]
        return next(iter(conversations_in(Telemetry(files), as_one=True)), None)

    def grade(self, has_stopped: bool = False) -> Path:
        if (conversation := self.conversation()) is None:
            raise SkillbenchError(
                "VS Code has recorded no answer from the model. Check that `skillbench serve` is "
                "running, and type /task in the chat, with the Local harness."
            )
        run, task, skill_set, served = self.plan()
        if conversation.has_content and not conversation.quotes(task.statement):
            raise SkillbenchError("The agent has not been given the task. Type /task in the chat.")
        spec, briefing, tree = self.spec, self._briefing(task, skill_set), self.folder / TREE
        chat = ImportedChat(task, briefing, conversation, tree, has_stopped, we_made_workspace=True)
        trial = ImportedTrial(chat, skill_set, served, spec.arm, spec.repeat, spec.setup_sha256)
        return trial.record(run, Path(spec.csv))

    def _briefing(self, task: Task, skill_set: SkillSet) -> HarnessInput:
        custom = CustomAgent(NAME, self.spec.agent_fields, self.spec.agent_body)
        max_steps = self.spec.max_steps
        if isinstance(task, WrittenTask) and task.file.max_steps:
            max_steps = min(max_steps, task.file.max_steps)
        return briefing_for(task, skill_set, custom, max_steps)


def skills_sha256(skill_set: SkillSet) -> str:
    return skill_set.columns().get("skills_sha256", "")


def on_stop(folder: Path) -> str:
    """Grade the trial in `folder`, and return the JSON that VS Code expects of a Stop hook.

    It never asks the agent to go on, since that would tell the agent how it did.
    """
    messages, logger = io.StringIO(), logging.getLogger("skillbench")
    logger.addHandler(logging.StreamHandler(messages))
    logger.setLevel(logging.INFO)
    try:
        with explained():
            trial = TrialFolder.at(folder)
            os.chdir(trial.spec.root)
            _wait_for_spans(trial)
            logger.info("%s", trial.grade(has_stopped=True))
    except SkillbenchError as error:
        logger.error("Not graded. %s\nThen, to grade it: skillbench import %s", error, folder)
    return json.dumps({"systemMessage": f"skillbench: {printable(messages.getvalue().strip())}"})


def _wait_for_spans(trial: TrialFolder) -> None:
    """The database gets each span at once, but only the file gives the harness's version."""
    deadline = time.monotonic() + FLUSH_SECONDS
    while time.monotonic() < deadline:
        with suppress(SkillbenchError):  # its first line may be half written
            conversation = trial.conversation()
            if conversation and conversation.version:
                has_database = (trial.folder / DATABASE).exists()
                if has_database or not conversation.setback(has_stopped=True):
                    return
        time.sleep(0.5)
