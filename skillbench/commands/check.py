"""`check`: validate a suite's tasks again, and mark or delete those that have gone stale."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from skillbench.activity import activity
from skillbench.config import TestSettings
from skillbench.errors import SkillbenchError, explained
from skillbench.oracles.base import StaleTask
from skillbench.project import Project
from skillbench.runs.prepare import TaskSetup
from skillbench.tasks.suite import suite_folder
from skillbench.tasks.task import MinedTask
from skillbench.text import StrPath, count, listed, one_line
from skillbench.workspace.python import interpreters
from skillbench.workspace.services import require_alive

log = logging.getLogger(__name__)

TRIES = 2  # one unlucky run must not delete a task


@dataclass(frozen=True)
class Checked:
    """Task ids, with the reason where there is one."""

    sound: list[str]
    stale: dict[str, str]
    unchecked: dict[str, str]  # left as they were, since the machine or the file is at fault
    pruned: list[str]


@explained()
def check(
    suite: StrPath | None = None,
    *,
    tasks: Sequence[str] = (),
    prune: bool = False,
    python: str | None = None,
    require_sandbox: bool = False,
    root: StrPath = ".",
) -> Checked:
    """Mark the tasks that no longer validate, and unmark those that do. `prune` deletes them."""
    suite = suite and suite_folder(suite)
    project = Project.open(root, suite, python=python, require_sandbox=require_sandbox)
    loaded = project.suite.load(listed(tasks))
    mined = [task for task in loaded if isinstance(task, MinedTask)]
    if written := len(loaded) - len(mined):
        hint = "`skillbench score --agent reference --agent noop` tries their oracles."
        log.info("%s read without a problem. %s", count(written, "hand-written task"), hint)
    interpreters.named(project.config.tests.python, project.root)  # raises if it is missing
    require_alive(project.config.tests, project.root)
    unreadable = {} if tasks else project.suite.unreadable
    checked = Checked([], {}, {name: str(error) for name, error in unreadable.items()}, [])

    def record(task: MinedTask, problem: SkillbenchError | None) -> None:
        if problem and not isinstance(problem, StaleTask):
            checked.unchecked[task.id] = str(problem)
            return
        why = one_line(str(problem), 400) if problem else None
        if why or not task.origin.mutation:  # of which there may be hundreds
            log.info("%s: %s", task.id, f"stale ({why})" if why else "sound")
        if why != task.stale:
            project.suite.mark_stale(task, why)
        if why:
            checked.stale[task.id] = why
        else:
            checked.sound.append(task.id)

    with project.in_threads(partial(_problem_with, project)) as executor:
        for task in mined:
            executor.submit(task, partial(record, task))
        executor.wait()
    for task in mined:
        if prune and task.id in checked.stale:
            project.suite.remove(task)
            checked.pruned.append(task.id)
    checked.sound.sort()
    return checked


def _problem_with(project: Project, task: MinedTask) -> SkillbenchError | None:
    problem = None
    for _ in range(TRIES):
        try:
            with activity(f"{task.id}: checking it"):
                TaskSetup(task, project).prepare()
        except SkillbenchError as error:
            problem = error
        else:
            return None
    if isinstance(problem, StaleTask) and (cause := _other_cause(project.config.tests, task)):
        return SkillbenchError(f"{problem}. The cause may be {cause}, and not the task.")
    return problem


def _other_cause(tests: TestSettings, task: MinedTask) -> str | None:
    """Something that the task's tests use, that we didn't build, and that can break by itself."""
    python = task.environment.python or ""
    if tests.python not in (None, python) or "/" in python:
        return f"the Python environment {tests.python or python}"
    if tests.uses_the_machine:
        return "a file, a server or a variable that the config gives the tests"
    return None
