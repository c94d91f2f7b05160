"""Which of a suite's tasks a run takes."""

import logging
from collections.abc import Sequence

from miners.manifests import table, tables
from skillbench.errors import SkillbenchError
from skillbench.runs.options import Manifest, Options
from skillbench.skills.sets import SkillSet
from skillbench.skills.skill import SKILL_MD
from skillbench.tasks.filters import TaskFilter
from skillbench.tasks.suite import Suite, Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.written import WrittenTask
from skillbench.text import count, some

log = logging.getLogger(__name__)

QUOTES_FIX = "message quotes the fix"  # a flag in format 1, which kept the quotation


def choose_tasks(suite: Suite, options: Options, earlier: Manifest | None) -> list[Task]:
    if earlier and options.tasks == earlier.options.tasks:
        loaded = suite.runnable(list(earlier.tasks))
    else:
        loaded = suite.runnable(options.tasks)
    wanted = TaskFilter(options.tags, options.paths)
    tasks = [
        task
        for task in loaded
        if not options.kinds or task.kind in options.kinds
        if wanted.admits(task.tags, _source_of(task))
    ]
    if not tasks:
        raise SkillbenchError(
            f"No task in {suite.folder} has that --kind, --tag and --path. `skillbench show` "
            "lists the tasks with their tags."
        )
    sound = [task for task in tasks if earlier or not task.stale]
    if not sound:
        raise SkillbenchError(
            f"Every chosen task is marked stale, such as {tasks[0].id}: {tasks[0].stale}. "
            "`skillbench check` tries them again."
        )
    if stale := len(tasks) - len(sound):
        log.warning("Leaving out %s marked stale. See `skillbench check`.", count(stale, "task"))
    return sound


def without_own_skills(tasks: list[Task], skill_sets: Sequence[SkillSet]) -> list[Task]:
    """Leave out the tasks whose workspace holds a skill under test: every arm would have it."""
    ends = tuple(f"/{s.name}/{SKILL_MD}".lower() for each in skill_sets for s in each.skills)
    holders = [
        task.id
        for task in tasks
        if isinstance(task, WrittenTask)
        if any(f"/{path}".lower().endswith(ends) for path in task.workspace)
    ]
    problem = f"{some(holders)}, whose workspace holds a skill under test. Remove that copy."
    if holders and len(holders) == len(tasks):
        raise SkillbenchError(f"Every arm would have the skill in {problem}")
    if holders:
        log.warning("Leaving out %s", problem)
    return [task for task in tasks if task.id not in holders]


def within_baseline(tasks: list[Task], baseline: dict[str, object]) -> list[Task]:
    """The tasks that the baseline has. If the suite lacks one of them, the gate will say so."""
    arms = tables(baseline.get("arms"))
    names = {name for arm in arms for name in table(arm, "tasks")}
    if new := [task.id for task in tasks if task.id not in names]:
        if len(new) == len(tasks):
            raise SkillbenchError("The baseline has none of these tasks. Record a new one.")
        log.info("Not in the baseline, and so not run: %s.", count(len(new), "task"))
    return [task for task in tasks if task.id in names]


def without_quoted_fixes(tasks: list[Task]) -> list[Task]:
    quoting = [t.id for t in tasks if isinstance(t, MinedTask) and QUOTES_FIX in t.flags]
    why = f"The statement of {some(quoting)} quotes the fix. Reword it, and empty its `flags`."
    if quoting and len(quoting) == len(tasks):
        raise SkillbenchError(why)
    if quoting:
        log.warning("Leaving out %s. %s", count(len(quoting), "task"), why)
    return [task for task in tasks if task.id not in quoting]


def _source_of(task: Task) -> list[str]:
    return task.origin.source if isinstance(task, MinedTask) else list(task.workspace)


def log_notes(tasks: Sequence[Task], skill_sets: Sequence[SkillSet]) -> None:
    """Say what may surprise the user about these tasks, before the run starts."""
    flags = [flag for task in tasks if isinstance(task, MinedTask) for flag in task.flags]
    for flag in sorted(set(flags)):
        log.info("Flagged in %s: %s.", count(flags.count(flag), "task"), flag)
    named = {name for task in tasks if isinstance(task, WrittenTask) for name in task.file.skills}
    given = {skill.name for skill_set in skill_sets for skill in skill_set.skills}
    if lacking := named - given:
        log.info("No arm has these skills, which tasks exercise: %s.", ", ".join(sorted(lacking)))
