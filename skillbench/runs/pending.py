"""The trials that a run's CSV doesn't have yet, and which of them the cache may spare."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache

from skillbench.runs.agents import Reuse
from skillbench.runs.arms import Arm
from skillbench.runs.cache import CacheEntry, TrialCache
from skillbench.runs.keys import fix_bits_key, trial_key
from skillbench.runs.options import Options
from skillbench.runs.results import TrialKey
from skillbench.tasks.suite import Task

Planned = tuple[Arm, int]  # one of a task's trials: its arm and its repeat


class Pending:
    """A task is `in` it until the last of its trials has ended."""

    def __init__(
        self,
        tasks: Sequence[Task],
        arms: Sequence[Arm],
        options: Options,
        written: Collection[TrialKey],
        trial_cache: TrialCache,
    ) -> None:
        self._options, self._cache = options, trial_cache
        self._trusts_cache = not options.no_cache
        self._tasks = {task.id: task for task in tasks}
        self._left: dict[str, list[Planned]] = {}
        for task in tasks:
            own = [arm for arm in arms if arm.takes(task)]
            trials = [(arm, repeat) for repeat in options.all_repeats for arm in own]
            if left := [(a, r) for a, r in trials if (task.id, a.name, r) not in written]:
                self._left[task.id] = left
        self._in_cache = cache(self._look_for)

    def __contains__(self, task: Task) -> bool:
        return task.id in self._left

    @property
    def task_ids(self) -> list[str]:
        return list(self._left)

    def trials(self, task: Task) -> list[Planned]:
        """Repeat by repeat."""
        return self._left.get(task.id, [])

    def seems_cached(self, task: Task, arm: Arm, repeat: int) -> bool:
        """For forecasts. Whether an entry will do is known only once its task has been opened."""
        return self._trusts_cache and (arm.name, repeat) in self._in_cache(task.id)

    def entries(self, task: Task, trials: Iterable[Planned]) -> dict[str, CacheEntry]:
        """What the cache has for these, by key."""
        keys = [] if self._options.no_cache else [k for t in trials for k in self._keys(task, *t)]
        return {key: entry for key in keys if (entry := self._cache.get(key))}

    def finish(self, task: Task, arm: Arm, repeat: int, was_cached: bool) -> None:
        if self.seems_cached(task, arm, repeat) and not was_cached:
            self._trusts_cache = False  # what spoilt this entry, such as new hardware, spoils all
        # A new list, since another thread may be reading the old.
        if left := [(a, r) for a, r in self._left[task.id] if not (a is arm and r == repeat)]:
            self._left[task.id] = left
        else:
            del self._left[task.id]

    def _look_for(self, task_id: str) -> set[tuple[str, int]]:
        task = self._tasks[task_id]
        return {
            (arm.name, repeat)
            for arm, repeat in self.trials(task)
            if arm.solver.reuse is not Reuse.NEVER
            and self._cache.has(self._keys(task, arm, repeat)[-1])
        }

    def _keys(self, task: Task, arm: Arm, repeat: int) -> list[str]:
        options, style = self._options, self._options.style_of(repeat)
        keys = [fix_bits_key(task, arm, style)] if options.wants_fix_bits else []
        if not options.fix_bits_only:
            keys.append(trial_key(task, arm, style, options.seed, repeat))
        return keys
