"""Work through a run's tasks, writing each row as it finishes and saying how it goes."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from skillbench.runs.arms import Arm
from skillbench.runs.budget import Budget
from skillbench.runs.options import Options
from skillbench.runs.results import Results
from skillbench.runs.stage import Stagehand
from skillbench.runs.trial import Trial, run_trial
from skillbench.tasks.task import Task
from skillbench.text import count, duration, one_line

log = logging.getLogger(__name__)


@dataclass
class Loop:
    stagehand: Stagehand
    arms: list[Arm]
    options: Options
    results: Results

    def run(self, tasks: Sequence[Task], budget: Budget) -> None:
        done = self.results.recover()
        repeats = range(1, self.options.repeats + 1)
        trials = [(arm, repeat) for repeat in repeats for arm in self.arms]
        queue = [
            (task, todo)
            for task in tasks
            if (todo := [(a, r) for a, r in trials if (task.id, a.name, r) not in done])
        ]
        sizes = [(len(queue), "task"), (len(self.arms), "arm"), (len(repeats), "repeat")]
        log.info("Scoring %s into %s", ", ".join(count(*size) for size in sizes), self.results.path)
        self._mention_flags(tasks)
        try:
            for task, todo in queue:
                if budget.forecast(len(queue) - budget.finished) == 0:
                    break
                if not self._run_task(task, todo, f"[{budget.finished + 1}/{len(queue)}]", budget):
                    log.warning("The budget ran out before %s had all its repeats.", task.id)
                    break
                budget.finished += 1
                _forecast(budget, len(queue))
        except BaseException:
            log.warning("The run stopped early. Its finished rows are kept. %s", self._resume_hint)
            raise
        if left := [task.id for task, _ in queue[budget.finished :]]:
            log.warning(
                "The budget of %s left out %s, the largest: %s. %s",
                duration(budget.seconds),
                count(len(left), "task"),
                ", ".join(left[:5]) + (f" and {len(left) - 5} more" if left[5:] else ""),
                self._resume_hint,
            )

    def _run_task(
        self, task: Task, todo: list[tuple[Arm, int]], position: str, budget: Budget
    ) -> bool:
        """Says whether it finished. It stops early only after a repeat of every arm."""
        log.debug("%s %s: checking the task", position, task.id)
        stage = self.stagehand.prepare(task)
        for index, (arm, repeat) in enumerate(todo):
            if index and repeat != todo[index - 1][1] and budget.is_overrun:
                return False
            name = f"{position} {task.id} {arm.name}"
            name += f" #{repeat}" if self.options.repeats > 1 else ""
            log.debug("%s: working", name)
            trial = run_trial(task, stage, arm, repeat, self.options.seed)
            row = {
                **trial.row,
                "run_id": self.results.folder.name,
                "sandbox": self.stagehand.sandbox.name,
            }
            self.results.add(row, trial.trace, trial.patch)
            log.info("%s: %s", name, _describe(trial))
        return True

    @property
    def _resume_hint(self) -> str:
        return f"To go on: skillbench score --resume {shlex.quote(str(self.results.path))}"

    @staticmethod
    def _mention_flags(tasks: Sequence[Task]) -> None:
        for flag in sorted({flag for task in tasks for flag in task.flags}):
            log.info("Flagged in %s: %s.", count(sum(flag in t.flags for t in tasks), "task"), flag)


def _forecast(budget: Budget, total: int) -> None:
    waiting = total - budget.finished
    if waiting and (budget.finished in (1, 3) or budget.finished % 10 == 0):
        more = budget.forecast(waiting)
        log.info(
            "Forecast: at %s a task, %s tasks will fit, in about %s more. Larger ones take longer.",
            duration(budget.per_task),
            f"all {total}" if more == waiting else f"{budget.finished + more} of {total}",
            duration(more * budget.per_task),
        )


def _describe(trial: Trial) -> str:
    trace = trial.trace
    if trace.outcome == "passed":
        return "passed"
    is_setup = trace.outcome == "error" or trace.failure_mode == "agent command failed"
    detail = f": {one_line(trace.detail, 400)}" if is_setup else ""
    return f"{trace.outcome} ({trace.failure_mode}{detail})"
