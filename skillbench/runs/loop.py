"""Work through a run's tasks, writing each row as it finishes and saying how it goes."""

import logging
import shlex
from collections import Counter
from collections.abc import Sequence

from skillbench.runs.arms import Arm
from skillbench.runs.budget import Budget
from skillbench.runs.cache import Entry, TrialCache
from skillbench.runs.jobs import Done, Executor, Job
from skillbench.runs.keys import fix_bits_key, trial_key
from skillbench.runs.options import Options
from skillbench.runs.recorder import Recorder
from skillbench.tasks.suite import Task
from skillbench.text import count, duration, some

log = logging.getLogger(__name__)


class Loop:
    def __init__(
        self,
        recorder: Recorder,
        arms: list[Arm],
        options: Options,
        cache: TrialCache,
        budget: Budget,
    ) -> None:
        self._recorder, self._arms, self._options = recorder, arms, options
        self._cache, self._budget = cache, budget
        self._written = recorder.results.recover()
        self._left = Counter[str]()  # trials of each unfinished task
        self._worked_on = set[str]()  # tasks that the cache did not wholly have
        self._trials = self._cached = 0

    def run(self, tasks: Sequence[Task], executor: Executor) -> None:
        budget, repeats = self._budget, self._options.all_repeats
        self._left = +Counter({t.id: sum(len(self._todo(t, r)) for r in repeats) for t in tasks})
        queue, arms = [t for t in tasks if t.id in self._left], {arm.name for arm in self._arms}
        sizes = [(len(queue), "task"), (len(arms), "arm"), (len(repeats), "repeat")]
        path = self._recorder.results.path
        log.info("Scoring %s into %s", ", ".join(count(*size) for size in sizes), path)
        try:
            for number, task in enumerate(queue, start=1):
                if number > 1 and not budget.has_room:
                    break
                if not self._start(task, f"[{number}/{len(queue)}]", executor):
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
                *(duration(budget.seconds), count(len(self._left), "task")),
                *(some(list(self._left)), self._resume_hint),
            )

    def _todo(self, task: Task, repeat: int) -> list[Arm]:
        arms = (arm for arm in self._arms if arm.takes(task))
        return [arm for arm in arms if (task.id, arm.name, repeat) not in self._written]

    def _start(self, task: Task, position: str, executor: Executor) -> bool:
        """Says whether all of it was started. It stops early only after a repeat of every arm."""
        todo = ((r, arms) for r in self._options.all_repeats if (arms := self._todo(task, r)))
        for index, (repeat, arms) in enumerate(todo):
            if index and self._budget.is_overrun:
                return False
            known = {} if self._options.no_cache else self._known(task, repeat, arms)
            executor.run(Job(task, repeat, [arm.name for arm in arms], known, position), self._file)
        return True

    def _known(self, task: Task, repeat: int, arms: list[Arm]) -> dict[str, Entry]:
        options, style = self._options, self._options.style_of(repeat)
        keys = [fix_bits_key(task, arm, style) for arm in arms if options.wants_fix_bits]
        if not options.fix_bits_only:
            keys += [trial_key(task, arm, style, options.seed, repeat) for arm in arms]
        return {key: entry for key in keys if (entry := self._cache.get(key))}

    def _file(self, job: Job, done: Done) -> None:
        task, trace = job.task, done.trial.trace
        for key, entry in done.to_cache.items():
            self._cache.put(key, entry)
        arm = next(arm for arm in self._arms if arm.name == trace.arm and arm.takes(task))
        title = f"{job.position} {task.id} {arm.name}"
        title += f" #{job.repeat}" if self._options.all_repeats[1:] else ""
        self._recorder.add(task, done.trial, arm.columns() | done.machine, title)

        self._trials, self._cached = self._trials + 1, self._cached + trace.cached
        if done.took_work:
            self._worked_on.add(task.id)
        self._left[task.id] -= 1
        if not self._left[task.id]:
            del self._left[task.id]
            if task.id in self._worked_on:  # the others say nothing of how long a task takes
                self._budget.finished += 1
                _forecast(self._budget, len(self._left))

    @property
    def _resume_hint(self) -> str:
        command = f"skillbench score --resume {shlex.quote(str(self._recorder.results.path))}"
        return f"To go on: {command}" if self._options.control else ""


def _forecast(budget: Budget, waiting: int) -> None:
    if waiting and (budget.finished in (1, 3) or budget.finished % 10 == 0):
        more = budget.forecast(waiting)
        log.info(
            "Forecast: at %s a task, %s will fit, in about %s. Larger ones take longer.",
            duration(budget.per_task),
            f"the other {waiting}" if more == waiting else f"{more} of the other {waiting}",
            duration(more * budget.per_task),
        )
