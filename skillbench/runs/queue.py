"""Hand out a run's trials a task at a time, within its budgets, and write each row."""

import logging
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter
from statistics import fmean

from skillbench.errors import SkillbenchError
from skillbench.runs.arms import Arm
from skillbench.runs.billing import Billing
from skillbench.runs.budget import Budget, Work
from skillbench.runs.cache import TrialCache
from skillbench.runs.local import FinishedTrial, TaskJob, TrialExecutor, Until
from skillbench.runs.order import PassRate, in_order, sort_of
from skillbench.runs.pending import Pending, Planned
from skillbench.runs.progress import Progress
from skillbench.runs.recorder import Recorder
from skillbench.runs.results import Results, TrialKey
from skillbench.runs.run import Run
from skillbench.runs.spending import Batch, Spending
from skillbench.tasks.suite import Task
from skillbench.text import count, duration

log = logging.getLogger(__name__)

CHEAP_REPEATS = 16  # the most that go in one job


class Backends:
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


class TrialQueue:
    """Every trial that starts is finished, and a repeat starts in all of its arms or in none.

    So the arms stay paired, and no trial is left out for being slow or dear.
    """

    def __init__(
        self,
        run: Run,
        arms: Sequence[Arm],
        results: Results,
        cache: TrialCache,
        backends: Backends,
        sitting: str,
        billing: Billing,
        jobs: int,
    ) -> None:
        self._options, self._arms, self._cache, self._jobs = run.options, arms, cache, jobs
        self._tasks, self._results, self._backends = run.tasks, results, backends
        self._budget, self._billing = Budget(run.budget, jobs), billing
        self._spending = Spending(run.options.token_budget, run.options.cost_budget, billing.probed)
        # A verdict allows for any outcome of an error, so its retry belongs to the same sitting.
        self._sittings = {key: row.get("sitting", "") for key, row in results.rows().items()}
        self._sitting = sitting
        self._pending = Pending(run.tasks, arms, run.options, results.recover(), cache)
        self._outcomes = defaultdict[str, list[str]](list)  # by task
        self._order: list[TrialKey] = []  # of the rows, if each trial ended before the next began
        for key, row in results.rows().items():
            self._outcomes[key[0]].append(row["outcome"])
            self._order.append(key)
        self._started: dict[str, float] = {}  # when each task did
        self._fresh = Counter[str]()  # by task, the finished trials that were not in the cache
        self._handed_out = self._recorded = 0  # trials
        self._has_forecast = False
        self._progress = Progress(len(self._pending.task_ids), [arm.name for arm in arms])
        self._recorder = Recorder(run, results, self._progress)

    def work_through(self, executor: TrialExecutor) -> None:
        log.info(
            "Scoring %s, %s, %s into %s%s",
            count(len(self._pending.task_ids), "task"),
            count(len({arm.name for arm in self._arms}), "arm"),
            count(len(self._options.all_repeats), "repeat"),
            self._results.path,
            f" ({self._jobs} trials at a time)" if self._jobs > 1 else "",
        )
        try:
            spent_budget = self._hand_out(executor)
            executor.wait()
        except BaseException:
            log.warning("The run stopped early. Its finished rows are kept. %s", self._resume_hint)
            raise
        if cached := self._recorded - self._fresh.total():
            log.info("%d of %s came from the cache.", cached, count(self._recorded, "trial"))
        if self._shows_spending:
            log.info("It spent %s%s.", self._spending.spent, self._billing.caveat)
        if ids := self._pending.task_ids:
            left = ", ".join(ids) if len(ids) < 4 else count(len(ids), "task")
            log.info(
                "The budget of %s is spent, and left out %s. %s",
                spent_budget,
                left,
                self._resume_hint,
            )

    def sort_rows(self) -> None:
        """Rows are saved as their trials end. This puts them as one job would have."""
        rows, places = self._results.rows(), {key: n for n, key in enumerate(self._order)}
        in_turn = sorted(rows, key=lambda key: places.get(key, len(places)))
        self._results.keep(rows[key] for key in in_turn)

    def _hand_out(self, executor: TrialExecutor) -> str | None:
        """Returns the budget that stopped it, if one did. The first repeat always runs."""
        running: list[Task] = []
        for task in self._to_do(self._pass_rate, executor.wait):
            running = [*(other for other in running if other in self._pending), task]
            work = self._billed(task, self._pending.trials(task))
            has_time: Until = partial(self._has_time_for, running)
            if self._started and (budget := self._lack_of_room(work, has_time, executor)):
                return budget
            self._started[task.id] = self._budget.clock()
            for number, trials in enumerate(self._repeats_of(task)):
                work, has_time = self._billed(task, trials), lambda: not self._budget.is_overrun
                if number and (budget := self._lack_of_room(work, has_time, executor)):
                    log.info("The budget ran out before %s had all its repeats.", task.id)
                    return budget
                names = [(arm.name, repeat) for arm, repeat in trials]
                self._order += ((task.id, *each) for each in names)
                self._handed_out += len(trials)
                self._budget.note_running(self._handed_out - self._recorded)
                record = partial(self._record, task, self._spending.start(work, len(trials)))
                executor.submit(TaskJob(task, names, self._pending.entries(task, trials)), record)
        return None

    def _lack_of_room(self, work: Work, has_time: Until, executor: TrialExecutor) -> str | None:
        """The budget in which `work` doesn't fit, in words."""

        def has_room() -> bool:
            return has_time() and self._spending.has_room(work)

        if has_room():
            return None
        executor.wait(has_room)  # the trials under way may need less than it seems
        if has_room():
            return None
        return self._spending.limit_on(work) or duration(self._budget.seconds)

    def _has_time_for(self, tasks: Sequence[Task]) -> bool:
        return self._budget.has_room([*map(self._timed, tasks)])

    def _to_do(self, pass_rate: PassRate, wait: Callable[[Until], None]) -> Iterator[Task]:
        """The unfinished tasks. Those that were begun come first, so that no error goes missing."""
        begun = {task_id for task_id, _, _ in self._sittings}
        first = (task for task in self._tasks if task.id in begun)
        rest = (task for task in in_order(self._tasks, pass_rate, wait) if task.id not in begun)
        return (task for task in chain(first, rest) if task in self._pending)

    def _pass_rate(self, task: Task) -> float | None:
        """Over all of the arms. With `--fix-bits-only`, a trial tells as much as a pass would."""
        if task in self._pending:
            return None
        outcomes = self._outcomes.get(task.id, [])
        return sum(outcome in ("passed", "ungraded") for outcome in outcomes) / (len(outcomes) or 1)

    def _repeats_of(self, task: Task) -> Iterator[list[Planned]]:
        """Its trials, in jobs of one repeat, or of several if they are cheap."""
        repeats = [list(own) for _, own in groupby(self._pending.trials(task), itemgetter(1))]
        arms = [arm for arm in self._arms if arm.takes(task)]
        size = CHEAP_REPEATS if all(arm.has_cheap_repeats for arm in arms) else 1
        for start in range(0, len(repeats), size):
            trials = list(chain(*repeats[start : start + size]))
            # Arm by arm, so that the model has only one prompt to keep in mind at a time.
            yield [trial for arm in arms for trial in trials if trial[0] is arm]

    def _timed(self, task: Task) -> Work:
        """What is left of it that will take time."""
        trials = self._pending.trials(task)
        return Work(sort_of(task), sum(not self._pending.seems_cached(task, *t) for t in trials))

    def _billed(self, task: Task, trials: Iterable[Planned]) -> Work:
        """Those of its `trials` that will take tokens."""
        is_cached = partial(self._pending.seems_cached, task)
        billed = (self._billing.may_bill(arm, is_cached(arm, repeat)) for arm, repeat in trials)
        return Work(sort_of(task), sum(billed))

    def _record(self, task: Task, batch: Batch, finished: FinishedTrial) -> None:
        trace = finished.result.trace
        self._backends.require(trace.arm, finished.machine["backend"])
        sitting = self._sittings.get((task.id, trace.arm, trace.repeat), self._sitting)
        for key, entry in finished.to_cache.items():
            self._cache.put(key, entry and replace(entry, result=entry.result.made_in(sitting)))
        arm = next(arm for arm in self._arms if arm.name == trace.arm and arm.takes(task))
        result = finished.result.made_in(sitting)
        self._recorder.add(task, arm.columns() | finished.machine, result)
        self._recorded += 1
        self._fresh[task.id] += not trace.cached
        self._outcomes[task.id].append(trace.outcome)
        self._pending.finish(task, arm, trace.repeat, trace.cached)
        self._spending.add(batch, self._billing.amount_of(arm, trace))
        if task not in self._pending:
            self._finish(task)
        if self._shows_spending and not self._has_forecast:
            self._has_forecast = True
            self._forecast_spending()

    def _finish(self, task: Task) -> None:
        fresh, forecast = self._fresh[task.id], None
        self._budget.finish(Work(sort_of(task), fresh), self._started[task.id])
        if fresh:
            tasks = self._likely_order()
            if self._spending.is_limited:
                tasks = islice(tasks, self._spending.tasks_that_fit(self._bills_to_come()))
            forecast = self._budget.forecast(map(self._timed, tasks))
        spent = self._spending.spent.briefly if self._shows_spending else ""
        self._progress.finish(task.id, forecast, spent)

    @property
    def _shows_spending(self) -> bool:
        is_of_interest = self._spending.is_limited or bool(self._billing.endpoints)
        return is_of_interest and self._spending.is_measured

    def _forecast_spending(self) -> None:
        if not (works := list(self._bills_to_come())):
            return
        spending, finished = self._spending, self._progress.finished
        total = sum(map(spending.expected, works), spending.spent)
        line = f"At the rate so far, {count(finished + len(works), 'task')} would take {total}"
        line += f"{self._billing.caveat}."
        if (fit := spending.tasks_that_fit(works)) < len(works):
            line += f" The budget should cover about {finished + fit:,} of them."
        log.info("%s", line)

    def _bills_to_come(self) -> Iterator[Work]:
        return (self._billed(task, self._pending.trials(task)) for task in self._likely_order())

    def _likely_order(self) -> Iterator[Task]:
        """Supposing that each sort of task goes on passing as often as it has."""
        rates = defaultdict(list)
        for task in self._tasks:
            if (rate := self._pass_rate(task)) is not None:
                rates[sort_of(task)].append(rate)
        usual = {sort: fmean(own) for sort, own in rates.items()}

        def likely_rate(task: Task) -> float:
            rate = self._pass_rate(task)
            return usual.get(sort_of(task), 0) if rate is None else rate

        return self._to_do(likely_rate, lambda until: None)

    @property
    def _resume_hint(self) -> str:
        """Empty for `triggers`, the one run with no control arm, whose tasks are in no suite."""
        command = f"skillbench score --resume {shlex.quote(str(self._results.path))}"
        return f"To go on: {command}" if self._options.control else ""
