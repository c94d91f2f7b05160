"""A folder of tasks, each in `<id>/task.toml`, or the evals of the skills in it."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from miners.git import HistoryError
from miners.history import History
from miners.remote import clone, is_url
from skillbench.errors import SkillbenchError
from skillbench.storage import DATA, cache_dir, read_versioned
from skillbench.tasks.duplicates import is_same_change, overlap
from skillbench.tasks.editing import CHECKSUMS, rewrite, save_keeping_edits
from skillbench.tasks.evals import EVALS, read_evals
from skillbench.tasks.task import MinedTask
from skillbench.tasks.written import WrittenTask
from skillbench.text import StrPath, some

log = logging.getLogger(__name__)

TASK_FILE = "task.toml"
STARTER = DATA / "starter"  # small coding tasks, for a user who has none

Task = MinedTask | WrittenTask


class Suite:
    """`place` may also be one task's folder or file, or an `evals.json`."""

    def __init__(self, place: Path) -> None:
        self._place = place.resolve()
        self.folder = self._place.parent if place.is_file() else self._place
        self._histories: dict[tuple[str, bool], History] = {}
        self.unreadable: dict[str, SkillbenchError] = {}  # what `load` left out, by folder or id

    def get(self, task_id: str) -> MinedTask | None:
        path = self.folder / task_id / TASK_FILE
        task = _read(path) if path.exists() else None
        if isinstance(task, WrittenTask):
            raise SkillbenchError(f"{path.parent} has the name of a mined task. Rename it.")
        return task

    def save(self, task: MinedTask) -> MinedTask:
        """Returns the task as it was saved, which is with the user's edits to an earlier one."""
        save_keeping_edits(task, self.folder / task.id / TASK_FILE)
        return self.get(task.id) or task

    def mark_stale(self, task: MinedTask, why: str | None) -> None:
        path = self.folder / task.id / TASK_FILE
        data = read_versioned(path) | {"stale": why}
        rewrite(path, {key: value for key, value in data.items() if value is not None})

    def files(self) -> list[Path]:
        if self._place.is_file():
            return [self._place]
        if (self.folder / TASK_FILE).is_file():
            return [self.folder / TASK_FILE]
        patterns = (f"*/{TASK_FILE}", Path(EVALS).name, EVALS, f"*/{EVALS}")
        return sorted(path for pattern in patterns for path in self.folder.glob(pattern))

    def load(self, names: Sequence[str] = ()) -> list[Task]:
        """The tasks with these ids or commits, or all that can be read. Smallest first."""
        tasks = self._read_all()
        if self.unreadable and not tasks:
            raise next(iter(self.unreadable.values()))
        if not tasks:
            raise SkillbenchError(
                f"There are no tasks in {self._place}. Run `skillbench mine` first, write one "
                "with `skillbench new`, or give --suite another folder, or `starter`."
            )
        if names:
            tasks = list({task.id: task for n in names for task in self._find(tasks, n)}.values())
        else:
            for name, error in self.unreadable.items():
                log.warning("Leaving out %s. %s", name, error)
        return sorted(tasks, key=lambda task: (task.size, task.id))

    def runnable(self, names: Sequence[str] = ()) -> list[Task]:
        """Like `load`, less the tasks whose commits are gone or that repeat another's change."""
        tasks, missing = self.load(names), dict[str, SkillbenchError]()
        mined = [task for task in tasks if isinstance(task, MinedTask)]
        for task in mined:
            try:
                self.history_of(task)
            except SkillbenchError as error:
                missing[task.id] = error
        if missing:
            first = next(iter(missing.values()))
            if len(missing) == len(tasks):
                raise first
            log.warning("Leaving out %s. %s", some(list(missing)), first)
        # Mutants may share their tests and their commit, but no two have the same fault.
        changes = [task for task in mined if not (names or task.origin.mutation)]
        kept: list[MinedTask] = []
        for task in sorted(changes, key=lambda task: bool(task.stale)):
            if task.id in missing:
                continue
            if twin := self.same_change(task, kept):
                log.warning("Leaving out %s, which is the same change as %s.", task.id, twin.id)
            elif parts := [other.id for other in kept if overlap(task, other, self.history_of)]:
                log.warning("Leaving out %s, which repeats the change of %s.", task.id, some(parts))
            else:
                kept.append(task)
        left_out = missing.keys() | ({task.id for task in changes} - {task.id for task in kept})
        return [task for task in tasks if task.id not in left_out]

    def same_change(self, task: MinedTask, others: Iterable[MinedTask]) -> MinedTask | None:
        for other in others:
            with suppress(SkillbenchError):  # a task whose commits are gone can't count twice
                if is_same_change(task, other, self.history_of):
                    return other
        return None

    def mined(self) -> list[MinedTask]:
        return [task for task in self._read_all() if isinstance(task, MinedTask)]

    def _read_all(self) -> list[Task]:
        tasks: list[Task] = []
        self.unreadable = {}
        for path in self.files():
            try:
                tasks += read_evals(path) if path.suffix == ".json" else [_read(path)]
            except SkillbenchError as error:
                name = path.parent.name if path.name == TASK_FILE else path.relative_to(self.folder)
                self.unreadable[str(name)] = error
        twice = [name for name, n in Counter(task.id for task in tasks).items() if n > 1]
        for name in twice:
            problem = f"Two tasks in {self._place} have the `id` {name}. Change one."
            self.unreadable[name] = SkillbenchError(problem)
        return [task for task in tasks if task.id not in twice]

    def _find(self, tasks: list[Task], name: str) -> list[Task]:
        """The task with an id, or those of one cluster: a commit's, or a function's mutants."""
        if name in self.unreadable and all(task.id != name for task in tasks):
            raise self.unreadable[name]
        matches = [task for task in tasks if task.id == name] or [
            task for task in tasks if task.id.startswith(name) or _is_of_commit(task, name)
        ]
        if len({task.cluster or task.id for task in matches}) != 1:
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

    def move(self, old: MinedTask, new: MinedTask) -> MinedTask:
        """Put `new` in the place of `old`, with the user's edits and files."""
        self.remove(new)
        (self.folder / old.id).rename(self.folder / new.id)
        return self.save(new)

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


def suite_folder(name: StrPath) -> Path:
    """`starter` names the built-in tasks, unless the user has a folder of that name."""
    return STARTER if name == STARTER.name and not os.path.lexists(name) else Path(name).resolve()


def open_history(location: StrPath, update: bool = True) -> History:
    """A local clone, or a URL, which is cloned into the cache and with `update`, fetched again."""
    cache = cache_dir() / "repositories"
    if is_url(str(location)):
        return clone(str(location), cache, update)
    return History(Path(location), cache)


def _is_of_commit(task: Task, name: str) -> bool:
    return task.miner != "mutate" and task.commit.startswith(name)


def _read(path: Path) -> Task:
    data = read_versioned(path)
    if "origin" not in data:
        return WrittenTask.parse(data, path)
    data.pop(CHECKSUMS, None)
    task = MinedTask.parse(data, path)
    if task.id != path.parent.name:
        raise SkillbenchError(f"{path}: `id` is {task.id!r}. Make it match the folder's name.")
    return task
