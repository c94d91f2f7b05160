"""One trial's folder: the workspace, VS Code's profile, and what grading needs to know."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, JsonValue

from skillbench.agents.external.custom import CustomAgent
from skillbench.errors import SkillbenchError
from skillbench.integrations.otel.brief import Brief
from skillbench.integrations.otel.chat import ImportedChat
from skillbench.integrations.otel.conversation import Conversation, conversations_in
from skillbench.integrations.otel.grading import Entry
from skillbench.integrations.otel.reading import Telemetry
from skillbench.integrations.otel.served import Served
from skillbench.integrations.vscode.profile import DATABASE, EVENTS, LAUNCHER, NAME, TREE, files_for
from skillbench.project import Project
from skillbench.runs.prepare import OpenedTask
from skillbench.runs.results import manifest_of
from skillbench.runs.run import Run
from skillbench.skills import catalog
from skillbench.skills.sets import NONE, SkillSet, skill_sets_for
from skillbench.storage import Stored
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import start_repository, write_tree

SPEC_FILE = "trial.json"
_MADE = (TREE, "home", "support", "profile", "extensions", "hooks", EVENTS, LAUNCHER)


class TrialSpec(Stored):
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

    def brief(self, task: Task, skill_set: SkillSet) -> Brief:
        custom = CustomAgent(NAME, self.spec.agent_fields, self.spec.agent_body)
        own = task.file.max_steps if isinstance(task, WrittenTask) else None
        return Brief(task, skill_set, custom, min(self.spec.max_steps, own or self.spec.max_steps))

    def build(self, brief: Brief, opened: OpenedTask, served: Served) -> None:
        folder, environment = self.folder, opened.testbed.environment
        for name in (TREE, "home", "support"):
            (folder / name).mkdir(parents=True)
        tree, scratch = brief.layout(opened, (catalog.FOLDER,)).tree, Scratch(folder, folder)
        write_tree(tree, folder / TREE)
        start_repository(tree, folder / TREE)
        environment.furnish(scratch)
        env = environment.variables(scratch)
        path = [env.get("PATH"), *environment.programs, "${env:PATH}"]
        env["PATH"] = os.pathsep.join(map(str, filter(None, path)))
        write_tree(files_for(folder, self.title, brief, served, env), folder)
        self.spec.write(folder / SPEC_FILE)

    def clear(self) -> None:
        """Leaves the spec, and whatever the user keeps beside it."""
        for entry in (self.folder / name for name in _MADE):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink(missing_ok=True)

    def plan(self) -> tuple[Run, Brief, Served]:
        """All as it was when the trial was set up, or else an error that says what is not."""
        spec, csv = self.spec, Path(self.spec.csv)
        manifest, served = manifest_of(csv), Served.at(spec.endpoint)
        options = manifest.options
        project = Project.open(
            spec.root,
            options.suite,
            csv.parent,
            python=options.python,
            require_sandbox=spec.require_sandbox,
        )
        task = next(task for task in project.suite.load([spec.task_id]) if task.id == spec.task_id)
        offered = skill_sets_for(manifest.options.skills) if spec.arm != NONE else []
        skill_set = next((each for each in offered if each.label == spec.arm), SkillSet())
        is_same = {
            f"The task {task.id}": task.sha256 == manifest.tasks.get(task.id),
            f"The skill {spec.arm}": sha256_of(skill_set) == spec.skills_sha256,
            f"The pin at {served.url}": served.columns["pin_sha256"] == spec.pin_sha256,
        }
        if changed := [name for name, same in is_same.items() if not same]:
            raise SkillbenchError(f"{changed[0]} has changed since the set-up. Restore it.")
        run = Run(project, options, [task], earlier=manifest)
        return run, self.brief(task, skill_set), served

    def conversation(self) -> Conversation | None:
        """The profile is this trial's alone, so all that was done in it is the trial."""
        files = [path for name in (EVENTS, DATABASE) if (path := self.folder / name).exists()]
        return next(iter(conversations_in(Telemetry.read(files), as_one=True)), None)

    def grade(self, has_stopped: bool = False) -> Path:
        if (conversation := self.conversation()) is None:
            raise SkillbenchError(
                "VS Code has recorded no answer from the model. Check that `skillbench serve` is "
                "running, and type /task in the chat, with the Local harness."
            )
        (run, brief, served), spec = self.plan(), self.spec
        if conversation.has_content and not conversation.quotes(brief.task.statement):
            raise SkillbenchError("The agent has not been given the task. Type /task in the chat.")
        chat = ImportedChat(brief, conversation, self.folder / TREE, has_stopped, is_ours=True)
        entry = Entry(chat, served, spec.arm, spec.repeat, spec.setup_sha256)
        return entry.record(run, Path(spec.csv))


def sha256_of(skill_set: SkillSet) -> str:
    return skill_set.columns().get("skills_sha256", "")
