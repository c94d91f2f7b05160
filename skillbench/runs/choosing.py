"""Which of a suite's tasks a run takes."""

import logging
from collections.abc import Sequence

from skillbench.errors import SkillbenchError
from skillbench.runs.options import Manifest, Options
from skillbench.skills.loadout import Loadout
from skillbench.tasks.filters import Filter
from skillbench.tasks.suite import Suite, Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.written import WrittenTask
from skillbench.text import count

log = logging.getLogger(__name__)


def choose_tasks(suite: Suite, options: Options, earlier: Manifest | None) -> list[Task]:
    if earlier and options.tasks == earlier.options.tasks:
        loaded = suite.load(list(earlier.tasks))
    else:
        loaded = suite.load(options.tasks)
    wanted = Filter(options.tags, options.paths)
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


def _source_of(task: Task) -> list[str]:
    return task.origin.source if isinstance(task, MinedTask) else list(task.workspace)


def mention_notes(tasks: Sequence[Task], loadouts: Sequence[Loadout]) -> None:
    flags = [flag for task in tasks if isinstance(task, MinedTask) for flag in task.flags]
    for flag in sorted(set(flags)):
        log.info("Flagged in %s: %s.", count(flags.count(flag), "task"), flag)
    named = {name for task in tasks if isinstance(task, WrittenTask) for name in task.file.skills}
    if lacking := named - {skill.name for loadout in loadouts for skill in loadout.skills}:
        log.info("No arm has these skills, which tasks exercise: %s.", ", ".join(sorted(lacking)))
