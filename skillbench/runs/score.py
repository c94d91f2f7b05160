"""Score a run: hand out its trials a task at a time, within the budget, and write each row."""

import logging
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean

from skillbench.errors import SkillbenchError
from skillbench.executor import Executor
from skillbench.runs.arms import Arm, ArmPlan
from skillbench.runs.budget import Budget, Forecast
from skillbench.runs.cache import CacheEntry, TrialCache
from skillbench.runs.fit import require_room_for_skills
from skillbench.runs.keys import fix_bits_key, trial_key
from skillbench.runs.local import FinishedTrial, TaskJob, local_executor
from skillbench.runs.order import PassRate, in_order, sort_of
from skillbench.runs.progress import Progress
from skillbench.runs.recorder import Recorder
from skillbench.runs.results import Results
from skillbench.runs.rules import warn_of_edit
from skillbench.runs.run import Run
from skillbench.runs.selection import log_notes
from skillbench.runs.sitting import open_sitting
from skillbench.tasks.suite import Task
from skillbench.text import count, duration

log = logging.getLogger(__name__)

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
            if editors := [arm for arm in arms if arm.agent.name == "edit"]:
                warn_of_edit(run.rules, [arm.skill_set for arm in editors], run.tasks)
            backends = _Backends(results)
            if open_executor is local_executor:  # a cluster's shows only with its first row
                for arm in arms:
                    backends.require(arm.name, arm.columns().get("backend", ""))
            with open_sitting(results.folder) as sitting:
                _TrialQueue(run, arms, results, cache, backends, sitting).work_through(executor)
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
        sitting: str,
    ) -> None:
        self._options, self._arms, self._cache = run.options, arms, cache
        self._path = results.path
        self._budget, self._backends = Budget(run.budget), backends
        # A verdict allows for any outcome of an error, so its retry belongs to the same sitting.
        self._sittings = {key: row.get("sitting", "") for key, row in results.rows().items()}
        self._tasks, self._sitting, self._written = run.tasks, sitting, results.recover()
        self._left = Counter(  # trials, by task
            task.id
            for task in run.tasks
            for repeat in run.options.all_repeats
            for _ in self._arms_left(task, repeat)
        )
        self._outcomes = defaultdict[str, list[str]](list)  # by task
        for (task_id, _, _), row in results.rows().items():
            self._outcomes[task_id].append(row["outcome"])
        self._took_time: set[str] = set()  # tasks that were not all in the cache
        self._trials = self._cached = 0
        self._progress = Progress(len(self._left))
        self._recorder = Recorder(run, results, self._progress)

    def work_through(self, executor: TrialExecutor) -> None:
        started: list[Task] = []
        log.info(
            "Scoring %s, %s, %s into %s",
            count(len(self._left), "task"),
            count(len({arm.name for arm in self._arms}), "arm"),
            count(len(self._options.all_repeats), "repeat"),
            self._path,
        )
        try:
            for number, task in enumerate(self._to_do(self._pass_rate, executor.wait), start=1):
                started = [*(other for other in started if other.id in self._left), task]
                if number > 1 and not self._budget.has_room(map(sort_of, started)):
                    executor.wait()  # the others may need less time than it seems
                    if not self._budget.has_room([sort_of(task)]):
                        break
                if not self._submit(task, executor):
                    log.info("The budget ran out before %s had all its repeats.", task.id)
                    break
            executor.wait()
        except BaseException:
            log.warning("The run stopped early. Its finished rows are kept. %s", self._resume_hint)
            raise
        if self._cached:
            log.info("%d of %s came from the cache.", self._cached, count(self._trials, "trial"))
        if self._left:
            left = ", ".join(self._left) if len(self._left) < 4 else count(len(self._left), "task")
            budget = duration(self._budget.seconds)
            log.info(
                "The budget of %s is spent, and left out %s. %s", budget, left, self._resume_hint
            )

    def _to_do(self, pass_rate: PassRate, wait: Callable[[], None]) -> Iterator[Task]:
        """The unfinished tasks. Those that were begun come first, so that no error goes missing."""
        begun = {task_id for task_id, _, _ in self._sittings}
        first = (task for task in self._tasks if task.id in begun)
        rest = (task for task in in_order(self._tasks, pass_rate, wait) if task.id not in begun)
        return (task for task in chain(first, rest) if task.id in self._left)

    def _pass_rate(self, task: Task) -> float | None:
        """Over all of the arms. With `--fix-bits-only`, a trial tells as much as a pass would."""
        if task.id in self._left:
            return None
        outcomes = self._outcomes.get(task.id, [])
        return sum(outcome in ("passed", "ungraded") for outcome in outcomes) / (len(outcomes) or 1)

    def _arms_left(self, task: Task, repeat: int) -> list[Arm]:
        arms = (arm for arm in self._arms if arm.takes(task))
        return [arm for arm in arms if (task.id, arm.name, repeat) not in self._written]

    def _submit(self, task: Task, executor: TrialExecutor) -> bool:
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
            job = TaskJob(task, [(arm.name, repeat) for arm, repeat in trials], cached)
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
        sitting = self._sittings.get((task.id, trace.arm, trace.repeat), self._sitting)
        for key, entry in finished.to_cache.items():
            self._cache.put(key, entry and replace(entry, result=entry.result.made_in(sitting)))
        arm = next(arm for arm in self._arms if arm.name == trace.arm and arm.takes(task))
        result = finished.result.made_in(sitting)
        self._recorder.add(task, arm.columns() | finished.machine, result)
        self._trials += 1
        self._cached += trace.cached
        if finished.took_time:
            self._took_time.add(task.id)
        self._outcomes[task.id].append(trace.outcome)
        self._left[task.id] -= 1
        if not self._left[task.id]:
            del self._left[task.id]
            took_time = task.id in self._took_time
            self._budget.finish(sort_of(task), took_time)
            self._progress.finish(task.id, self._forecast() if took_time else None)

    def _forecast(self) -> Forecast | None:
        """Supposing that each sort of task goes on passing as often as it has."""
        rates = defaultdict(list)
        for task in self._tasks:
            if (rate := self._pass_rate(task)) is not None:
                rates[sort_of(task)].append(rate)
        usual = {sort: fmean(own) for sort, own in rates.items()}

        def likely_rate(task: Task) -> float:
            rate = self._pass_rate(task)
            return usual.get(sort_of(task), 0) if rate is None else rate

        return self._budget.forecast(map(sort_of, self._to_do(likely_rate, lambda: None)))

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
