"""A folder of tasks, each in `<id>/task.toml`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from miners.git import HistoryError
from miners.history import History
from miners.remote import clone, is_url
from skillbench.errors import SkillbenchError
from skillbench.storage import cache_dir
from skillbench.tasks.task import Task
from skillbench.text import StrPath

TASK_FILE = "task.toml"


class Suite:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._histories: dict[tuple[str, bool], History] = {}

    def get(self, task_id: str) -> Task | None:
        path = self.folder / task_id / TASK_FILE
        if not path.exists():
            return None
        task = Task.read(path)
        if task.id != task_id:
            raise SkillbenchError(f"{path}: `id` is {task.id!r}. Make it match the folder's name.")
        return task

    def save(self, task: Task) -> None:
        task.write(self.folder / task.id / TASK_FILE)

    def load(self, names: Sequence[str] = ()) -> list[Task]:
        """The tasks with these ids or commits, or all of them. Smallest first."""
        folders = sorted(path.parent.name for path in self.folder.glob(f"*/{TASK_FILE}"))
        tasks = [task for task in map(self.get, folders) if task]
        if not tasks:
            raise SkillbenchError(
                f"There are no tasks in {self.folder}. Run `skillbench mine` first, "
                "or name another folder with --suite."
            )
        if names:
            tasks = list({task.id: task for n in names for task in self._find(tasks, n)}.values())
        return sorted(tasks, key=lambda task: (task.size, task.id))

    def _find(self, tasks: list[Task], name: str) -> list[Task]:
        """The task with an id, or those of one commit."""
        matches = [task for task in tasks if task.id == name] or [
            task
            for task in tasks
            if task.id.startswith(name) or task.origin.commit.startswith(name)
        ]
        if len({task.origin.commit for task in matches}) != 1:
            raise SkillbenchError(
                f"{len(matches) or 'No'} tasks in {self.folder} match {name!r}. "
                "`skillbench show` lists their ids."
            )
        return matches

    def remove(self, task: Task) -> None:
        """Anything else that the user keeps in its folder stays."""
        (self.folder / task.id / TASK_FILE).unlink()
        with suppress(OSError):
            (self.folder / task.id).rmdir()

    def link_to(self, history: History) -> str:
        """How a task names its repository, in a way that survives moving both together."""
        return history.url or Path(os.path.relpath(history.root, self.folder)).as_posix()

    def history_of(self, task: Task) -> History:
        """The repository that a task names, or failing that, the one around the suite or us."""
        origin, problem = task.origin, ""
        named = origin.repository
        if not is_url(named):
            named = str((self.folder / named).resolve())
        places = [(named, False), (str(self.folder), False), (os.getcwd(), False)]
        for place in [*places, *([(named, True)] if is_url(named) else [])]:
            try:
                if place not in self._histories:
                    self._histories[place] = open_history(*place)
            except HistoryError as error:
                problem = f" {error}" if place[0] == named else problem
                continue
            if all(commit in self._histories[place] for commit in origin.commits):
                return self._histories[place]
        raise SkillbenchError(
            f"Task {task.id} needs commits {', '.join(c[:10] for c in origin.commits)}, which are "
            f"not all in {named}. Run this in a clone that has them (`git fetch --unshallow` "
            f"deepens a shallow one), or delete the task.{problem}"
        )


def open_history(location: StrPath, update: bool = True) -> History:
    """A local clone, or a URL, which is cloned into the cache and with `update`, fetched again."""
    cache = cache_dir() / "repositories"
    if is_url(str(location)):
        return clone(str(location), cache, update)
    return History(Path(location), cache)
