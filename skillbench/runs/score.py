"""Score a run: hand out its trials a task at a time, within the budget, and write each row."""

import logging
import math
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path

from skillbench.errors import SkillbenchError
from skillbench.executor import Executor
from skillbench.runs.arms import Arm, ArmPlan
from skillbench.runs.cache import CacheEntry, TrialCache
from skillbench.runs.fit import require_room_for_skills
from skillbench.runs.keys import fix_bits_key, trial_key
from skillbench.runs.local import FinishedTrial, TaskJob, local_executor
from skillbench.runs.recorder import Recorder
from skillbench.runs.results import Results
from skillbench.runs.run import Run
from skillbench.runs.selection import log_notes
from skillbench.tasks.suite import Task
from skillbench.text import count, duration, some

log = logging.getLogger(__name__)


GRACE = 60  # seconds past the budget in which a task may still finish its repeats
CHEAP_REPEATS = 16  # the most that go in one job

TrialExecutor = Executor[TaskJob, FinishedTrial]
OpenExecutor = Callable[[Run, Sequence[Arm]], AbstractContextManager[TrialExecutor]]


def score_run(
    run: Run,
    plan: ArmPlan,
    label: str | None = None,
    resume: Path | None = None,
    open_executor: OpenExecutor = local_executor,
) -> Path:
    """Run every arm on every task that fits in the budget, and return the path of the CSV."""
    cache = TrialCache()
    arms = plan.build(run)
    manifest = run.manifest([arm.columns() for arm in arms])
    if run.earlier and (difference := run.earlier.difference(manifest)):
        raise SkillbenchError(
            f"{resume} can't be resumed: {difference}. Undo that, or start a new run."
        )
    require_room_for_skills(run, arms)
    with ExitStack() as stack:
        # The executor opens first, so that a cluster that can't work leaves no CSV. It also closes
        # first, since it may still have rows to deliver.
        executor = stack.enter_context(open_executor(run, arms))
        if resume:
            results = Results(resume.resolve())
        else:
            results = Results.create(run.project.out, label or _label(arms), manifest)
        with closing(results), stack:
            log_notes(run.tasks, plan.skill_sets)
            backends = _Backends(results)
            if open_executor is local_executor:  # a cluster's shows only with its first row
                for arm in arms:
                    backends.require(arm.name, arm.columns().get("backend", ""))
            _TrialQueue(run, arms, results, cache, backends).work_through(executor)
    return results.path


class _Backends:
    """What each arm's rows ran on. After a run on a cluster, only the CSV knows."""

    def __init__(self, results: Results) -> None:
        self._path = results.path
        self._by_arm = {arm: row["backend"] for (_, arm, _), row in results.rows().items()}

    def require(self, arm: str, backend: str) -> None:
        if (earlier := self._by_arm.get(arm, backend)) != backend:
            raise SkillbenchError(
                f"{self._path} can't be resumed: the arm {arm} ran on the back end {earlier}, and "
                f"this is {backend}. Resume it there, or start a new run."
            )


class _TrialQueue:
    """The trials that a run's CSV doesn't have yet."""

    def __init__(
        self,
        run: Run,
        arms: Sequence[Arm],
        results: Results,
        cache: TrialCache,
        backends: _Backends,
    ) -> None:
        self._options, self._arms, self._cache = run.options, arms, cache
        self._path, self._recorder = results.path, Recorder(run, results)
        self._budget, self._backends = Budget(run.budget), backends
        self._written = results.recover()
        self._left = Counter(  # trials, by task
            task.id
            for task in run.tasks
            for repeat in run.options.all_repeats
            for _ in self._arms_left(task, repeat)
        )
        self._tasks = [task for task in run.tasks if task.id in self._left]
        self._took_time: set[str] = set()  # tasks that were not all in the cache
        self._trials = self._cached = 0

    def work_through(self, executor: TrialExecutor) -> None:
        log.info(
            "Scoring %s, %s, %s into %s",
            count(len(self._tasks), "task"),
            count(len({arm.name for arm in self._arms}), "arm"),
            count(len(self._options.all_repeats), "repeat"),
            self._path,
        )
        try:
            for number, task in enumerate(self._tasks, start=1):
                if number > 1 and not self._budget.has_room:
                    break
                if not self._submit(task, f"[{number}/{len(self._tasks)}]", executor):
                    log.warning("The budget ran out before %s had all its repeats.", task.id)
                    break
            executor.wait()
        except BaseException:
            log.warning("The run stopped early. Its finished rows are kept. %s", self._resume_hint)
            raise
        if self._cached:
            log.info("%d of %s came from the cache.", self._cached, count(self._trials, "trial"))
        if self._left:
            log.warning(
                "The budget of %s left out %s, the largest: %s. %s",
                duration(self._budget.seconds),
                count(len(self._left), "task"),
                some(list(self._left)),
                self._resume_hint,
            )

    def _arms_left(self, task: Task, repeat: int) -> list[Arm]:
        arms = (arm for arm in self._arms if arm.takes(task))
        return [arm for arm in arms if (task.id, arm.name, repeat) not in self._written]

    def _submit(self, task: Task, position: str, executor: TrialExecutor) -> bool:
        """False if time ran out first. It stops only between repeats, so the arms stay paired."""
        repeats = [repeat for repeat in self._options.all_repeats if self._arms_left(task, repeat)]
        arms = [arm for arm in self._arms if arm.takes(task)]
        size = CHEAP_REPEATS if all(arm.has_cheap_repeats for arm in arms) else 1
        for start in range(0, len(repeats), size):
            if start and self._budget.is_overrun:
                return False
            # Arm by arm, so that the model has only one prompt to keep in mind at a time.
            trials = [
                (arm, repeat)
                for arm in arms
                for repeat in repeats[start : start + size]
                if (task.id, arm.name, repeat) not in self._written
            ]
            cached = {} if self._options.no_cache else self._look_up(task, trials)
            job = TaskJob(task, [(arm.name, repeat) for arm, repeat in trials], cached, position)
            executor.submit(job, partial(self._record, job))
        return True

    def _look_up(self, task: Task, trials: list[tuple[Arm, int]]) -> dict[str, CacheEntry]:
        options, keys = self._options, []
        for arm, repeat in trials:
            style = options.style_of(repeat)
            if options.wants_fix_bits:
                keys.append(fix_bits_key(task, arm, style))
            if not options.fix_bits_only:
                keys.append(trial_key(task, arm, style, options.seed, repeat))
        return {key: entry for key in keys if (entry := self._cache.get(key))}

    def _record(self, job: TaskJob, finished: FinishedTrial) -> None:
        task, trace = job.task, finished.result.trace
        self._backends.require(trace.arm, finished.machine["backend"])
        for key, entry in finished.to_cache.items():
            self._cache.put(key, entry)
        arm = next(arm for arm in self._arms if arm.name == trace.arm and arm.takes(task))
        self._recorder.add(task, arm.columns() | finished.machine, finished.result, job.position)
        self._trials += 1
        self._cached += trace.cached
        if finished.took_time:
            self._took_time.add(task.id)
        self._left[task.id] -= 1
        if not self._left[task.id]:
            del self._left[task.id]
            if task.id in self._took_time:  # a cached task says nothing of how long the next takes
                self._budget.finished += 1
                self._log_forecast()

    def _log_forecast(self) -> None:
        budget, waiting = self._budget, len(self._left)
        if waiting and (budget.finished in (1, 3) or budget.finished % 10 == 0):
            more = budget.forecast(waiting)
            log.info(
                "Forecast: at %s a task, %s will fit, in about %s. Larger ones take longer.",
                duration(budget.per_task),
                f"the other {waiting}" if more == waiting else f"{more} of the other {waiting}",
                duration(more * budget.per_task),
            )

    @property
    def _resume_hint(self) -> str:
        """Empty for `triggers`, the one run with no control arm, whose tasks are in no suite."""
        command = f"skillbench score --resume {shlex.quote(str(self._path))}"
        return f"To go on: {command}" if self._options.control else ""


def _label(arms: Sequence[Arm]) -> str:
    """For the CSV's name: the models or agents, and then the skills."""
    solvers = [arm.columns().get("model", arm.agent.name) for arm in arms]
    skill_sets = (arm.skill_set for arm in arms)
    skills = [each.label for each in skill_sets if each.skills and not each.variant_of]
    return "-".join(dict.fromkeys([*solvers, *skills]))


class Budget:
    """Time is spent a whole task at a time, so that every arm sees the same tasks."""

    def __init__(self, seconds: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._clock = clock
        self._started = clock()
        self.finished = 0  # tasks

    @property
    def elapsed(self) -> float:
        return self._clock() - self._started

    @property
    def is_overrun(self) -> bool:
        return self.elapsed > self.seconds + GRACE

    @property
    def has_room(self) -> bool:
        return self.elapsed < self.seconds and self.forecast(1) == 1

    @property
    def per_task(self) -> float:
        return self.elapsed / self.finished

    def forecast(self, waiting: int) -> int:
        """How many of the `waiting` tasks should still fit."""
        if self.finished == 0 or self.per_task == 0:
            return waiting
        return int(max(0, min(waiting, (self.seconds - self.elapsed) / self.per_task)))
