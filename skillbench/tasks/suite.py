"""A folder of tasks, each in `<id>/task.toml`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from miners.history import History, HistoryError
from skillbench.errors import SkillbenchError
from skillbench.tasks.task import Task

TASK_FILE = "task.toml"


class Suite:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._histories: dict[Path, History] = {}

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
            tasks = list({task.id: task for task in (self._find(tasks, n) for n in names)}.values())
        return sorted(tasks, key=lambda task: (task.size, task.id))

    def _find(self, tasks: list[Task], name: str) -> Task:
        matches = [task for task in tasks if task.id == name] or [
            task
            for task in tasks
            if task.id.startswith(name) or task.origin.commit.startswith(name)
        ]
        if len(matches) != 1:
            raise SkillbenchError(
                f"{len(matches) or 'No'} tasks in {self.folder} match {name!r}. "
                "`skillbench show` lists their ids."
            )
        return matches[0]

    def link_to(self, history: History) -> str:
        """How a task names its repository, in a way that survives moving both together."""
        return Path(os.path.relpath(history.root, self.folder)).as_posix()

    def history_of(self, task: Task) -> History:
        """The repository that a task names, or failing that, the one around the suite or us."""
        origin = task.origin
        named = (self.folder / origin.repository).resolve()
        for path in (named, self.folder, Path.cwd()):
            with suppress(HistoryError):
                if path not in self._histories:
                    self._histories[path] = History(path)
                if (
                    origin.commit in self._histories[path]
                    and origin.parent in self._histories[path]
                ):
                    return self._histories[path]
        raise SkillbenchError(
            f"Task {task.id} needs commit {origin.commit[:10]} and its parent, which are not in "
            f"{named}. Run this in a clone that has them (`git fetch --unshallow` deepens a "
            "shallow one), or delete the task."
        )
