"""`import` for a trace: grade work that was done in another harness, and give it a row."""

import logging
from pathlib import Path

from skillbench.config import SUITE
from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.otel.chat import ImportedChat, briefing_for
from skillbench.integrations.otel.conversation import TracedConversation, conversations_in
from skillbench.integrations.otel.grading import ImportedTrial, ServedModel
from skillbench.integrations.otel.spans import Telemetry
from skillbench.integrations.vscode.trial import TrialFolder
from skillbench.project import Project
from skillbench.runs.options import IMPORTED, Manifest, Options
from skillbench.runs.results import manifest_of
from skillbench.runs.rules import rules_for
from skillbench.runs.run import Run
from skillbench.skills.sets import SkillSet, skill_sets_for
from skillbench.tasks.suite import Task
from skillbench.text import StrPath, count, one_line, some

log = logging.getLogger(__name__)


@explained()
def import_trace(
    file: StrPath,
    *,
    task: str | None = None,
    workspace: StrPath | None = None,
    skill: StrPath | None = None,
    conversation: str | None = None,
    endpoint: str | None = None,
    arm: str | None = None,
    into: StrPath | None = None,
    suite: StrPath | None = None,
    python: str | None = None,
    judge: StrPath | None = None,
    out: StrPath | None = None,
    require_sandbox: bool = False,
    root: StrPath = ".",
) -> Path:
    """Grade the work on `task` that `file` records and `workspace` holds, and return a CSV's path.

    The row goes `into` an earlier import's CSV, or else into a new one. It is unpinned, unless
    `endpoint` is the `serve` that answered. `file` may instead be a trial's folder from `vscode`,
    which knows all the rest.
    """
    file, root = Path(file), Path(root)
    if file.is_dir():
        folder = TrialFolder.at(file)
        about_the_work = [task, workspace, skill, conversation, endpoint, arm]
        about_the_run = [into, suite, python, judge, out, require_sandbox]
        if any(about_the_work) or any(about_the_run):
            raise SkillbenchError(
                f"{file} is graded as it was set up. Leave out the other options."
            )
        return folder.grade()

    conversations = _read(file)
    if not (task and workspace):
        raise SkillbenchError(
            "A trace needs --task, and --workspace: the folder as the agent left it."
        )
    if not Path(workspace).is_dir():
        raise SkillbenchError(f"{workspace} is not a folder. Check --workspace.")
    if into and out:
        raise SkillbenchError("Give --into or --out, and not both.")

    earlier = _earlier_import(Path(into)) if into else None
    defaults = earlier.options if earlier else Options(suite=str((root / SUITE).resolve()))
    given = {
        "suite": str(Path(suite).resolve()) if suite else None,
        "agents": IMPORTED,
        "python": python,
        "judge": str(judge) if judge else None,
    }
    options = defaults.overriding(given, "import")
    project = Project.open(
        root, options.suite, out, python=options.python, require_sandbox=require_sandbox
    )
    chosen = _only_task(project.suite.load([task]), task)
    skill_set = skill_sets_for([str(skill)])[0] if skill else SkillSet()
    traced = _choose(conversations, chosen, conversation)
    chat = ImportedChat(chosen, briefing_for(chosen, skill_set), traced, Path(workspace))
    run = Run(project, options, [chosen], earlier=earlier, rules=rules_for(root, [skill_set]))
    served = ServedModel.at(endpoint) if endpoint else None
    trial = ImportedTrial(chat, skill_set, served, arm and one_line(arm))
    return trial.record(run, Path(into) if into else None)


def _read(file: Path) -> list[TracedConversation]:
    telemetry = Telemetry([file])
    if telemetry.is_truncated:
        log.warning("The last line of %s is not whole, and is left out.", file)
    if not (conversations := conversations_in(telemetry)):
        raise SkillbenchError(
            f"{file} holds no call to a model: it is empty, or was cut off before the first."
        )
    return conversations


def _earlier_import(csv: Path) -> Manifest:
    """The runs of `score` and `vscode` have their trials planned, and so can take no others."""
    manifest = manifest_of(csv)
    is_from_vscode = bool(manifest.options.max_steps)  # a plain import has no limit on steps
    if manifest.options.agents != IMPORTED or is_from_vscode:
        raise SkillbenchError(
            f"{csv} is not from an import of a trace. Leave out --into, and `compare` the two."
        )
    return manifest


def _only_task(tasks: list[Task], name: str) -> Task:
    if len(tasks) != 1:
        raise SkillbenchError(f"A trace is of one task, and {name} names {len(tasks)}.")
    return tasks[0]


def _choose(found: list[TracedConversation], task: Task, name: str | None) -> TracedConversation:
    """The one that is named, or else the one that was given the task's statement."""
    if name:
        fitting = [each for each in found if each.id.startswith(name)]
    else:
        fitting = [each for each in found if not each.has_content or each.quotes(task.statement)]
    if len(fitting) == 1:
        return fitting[0]
    wanted = f"start with {one_line(name)}" if name else f"may be of {task.id}, by its statement"
    names = some([each.id for each in fitting or found], 20)
    raise SkillbenchError(
        f"Of the trace's {count(len(found), 'conversation')}, {len(fitting) or 'none'} {wanted}. "
        f"Give --conversation one of these, oldest first: {names}."
    )
