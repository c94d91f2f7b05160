"""`import` of a trace."""

import logging
from pathlib import Path

from skillbench.config import SUITE
from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.otel.brief import Brief
from skillbench.integrations.otel.chat import ImportedChat
from skillbench.integrations.otel.conversation import Conversation, conversations_in
from skillbench.integrations.otel.grading import Entry
from skillbench.integrations.otel.reading import Telemetry
from skillbench.integrations.otel.served import Served
from skillbench.integrations.vscode.trial import TrialFolder
from skillbench.project import Project
from skillbench.runs.options import IMPORTED, Options
from skillbench.runs.results import manifest_of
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
        trial = TrialFolder.at(file)
        of_the_work = any([task, workspace, skill, conversation, endpoint, arm])
        if of_the_work or any([into, suite, python, judge, out, require_sandbox]):
            raise SkillbenchError(
                f"{file} is graded as it was set up. Leave out the other options."
            )
        return trial.grade()
    found = conversations_in(telemetry := Telemetry.read([file]))
    if telemetry.is_torn:
        log.warning("The last line of %s is not whole, and is left out.", file)
    if not found:
        raise SkillbenchError(
            f"{file} holds no call to a model: it is empty, or was cut off before the first."
        )
    if not (task and workspace):
        raise SkillbenchError(
            "A trace needs --task, and --workspace: the folder as the agent left it."
        )
    if not Path(workspace).is_dir():
        raise SkillbenchError(f"{workspace} is not a folder. Check --workspace.")
    if into and out:
        raise SkillbenchError("Give --into or --out, and not both.")
    earlier = manifest_of(Path(into)) if into else None
    # Other runs have their trials planned, and only those of `vscode` have a limit on steps.
    if earlier and (earlier.options.agents != IMPORTED or earlier.options.max_steps):
        raise SkillbenchError(
            f"{into} is not from an import of a trace. Leave out --into, and `compare` the two."
        )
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
    chosen = _only(project.suite.load([task]), task)
    brief = Brief(chosen, skill_sets_for([str(skill)])[0] if skill else SkillSet())
    chat = ImportedChat(brief, _choose(found, chosen, conversation), Path(workspace))
    run = Run(project, options, [chosen], earlier=earlier)
    entry = Entry(chat, Served.at(endpoint) if endpoint else None, arm and one_line(arm))
    return entry.record(run, Path(into) if into else None)


def _only(tasks: list[Task], name: str) -> Task:
    if len(tasks) != 1:
        raise SkillbenchError(f"A trace is of one task, and {name} names {len(tasks)}.")
    return tasks[0]


def _choose(found: list[Conversation], task: Task, name: str | None) -> Conversation:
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
