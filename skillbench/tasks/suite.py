"""A folder of tasks, each in `<id>/task.toml`, or the evals of the skills in it."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from miners.git import HistoryError
from miners.history import History
from miners.remote import clone, is_url
from skillbench.errors import SkillbenchError
from skillbench.storage import cache_dir, read_versioned
from skillbench.tasks.evals import EVALS, read_evals
from skillbench.tasks.task import MinedTask
from skillbench.tasks.written import WrittenTask
from skillbench.text import StrPath

TASK_FILE = "task.toml"

Task = MinedTask | WrittenTask


class Suite:
    """`place` may also be one task's folder or file, or an `evals.json`."""

    def __init__(self, place: Path) -> None:
        self._place = place.resolve()
        self.folder = self._place.parent if place.is_file() else self._place
        self._histories: dict[tuple[str, bool], History] = {}

    def get(self, task_id: str) -> MinedTask | None:
        path = self.folder / task_id / TASK_FILE
        task = _read(path) if path.exists() else None
        if isinstance(task, WrittenTask):
            raise SkillbenchError(f"{path.parent} has the name of a mined task. Rename it.")
        return task

    def save(self, task: MinedTask) -> None:
        task.write(self.folder / task.id / TASK_FILE)

    def files(self) -> list[Path]:
        if self._place.is_file():
            return [self._place]
        if (self.folder / TASK_FILE).is_file():
            return [self.folder / TASK_FILE]
        patterns = (f"*/{TASK_FILE}", Path(EVALS).name, EVALS, f"*/{EVALS}")
        return sorted(path for pattern in patterns for path in self.folder.glob(pattern))

    def load(self, names: Sequence[str] = ()) -> list[Task]:
        """The tasks with these ids or commits, or all of them. Smallest first."""
        tasks: list[Task] = []
        for path in self.files():
            tasks += read_evals(path) if path.suffix == ".json" else [_read(path)]
        if not tasks:
            raise SkillbenchError(
                f"There are no tasks in {self._place}. Run `skillbench mine` first, write one "
                "with `skillbench new`, or name another folder with --suite."
            )
        if twice := [name for name, n in Counter(task.id for task in tasks).items() if n > 1]:
            raise SkillbenchError(
                f"Two tasks in {self._place} have the `id` {twice[0]}. Change one."
            )
        if names:
            tasks = list({task.id: task for n in names for task in self._find(tasks, n)}.values())
        return sorted(tasks, key=lambda task: (task.size, task.id))

    def _find(self, tasks: list[Task], name: str) -> list[Task]:
        """The task with an id, or those of one commit."""
        matches = [task for task in tasks if task.id == name] or [
            task for task in tasks if task.id.startswith(name) or task.commit.startswith(name)
        ]
        if len({task.commit or task.id for task in matches}) != 1:
            raise SkillbenchError(
                f"{len(matches) or 'No'} tasks in {self.folder} match {name!r}. "
                "`skillbench show` lists their ids."
            )
        return matches

    def remove(self, task: MinedTask) -> None:
        """Anything else that the user keeps in its folder stays."""
        (self.folder / task.id / TASK_FILE).unlink()
        with suppress(OSError):
            (self.folder / task.id).rmdir()

    def link_to(self, history: History) -> str:
        """How a task names its repository, in a way that survives moving both together."""
        return history.url or Path(os.path.relpath(history.root, self.folder)).as_posix()

    def history_of(self, task: MinedTask) -> History:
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


def _read(path: Path) -> Task:
    data = read_versioned(path)
    if "origin" not in data:
        return WrittenTask.parse(data, path)
    task = MinedTask.parse(data, path)
    if task.id != path.parent.name:
        raise SkillbenchError(f"{path}: `id` is {task.id!r}. Make it match the folder's name.")
    return task
