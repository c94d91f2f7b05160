"""Work through a run's tasks, writing each row as it finishes and saying how it goes."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from skillbench.runs.arms import Arm
from skillbench.runs.budget import Budget
from skillbench.runs.options import Options
from skillbench.runs.recorder import Recorder
from skillbench.runs.trial import run_trial
from skillbench.skills.styles import PLAIN, VARIANTS, Style
from skillbench.tasks.suite import Task
from skillbench.text import count, duration, some

log = logging.getLogger(__name__)


@dataclass
class Loop:
    recorder: Recorder
    arms: list[Arm]
    options: Options

    def run(self, tasks: Sequence[Task], budget: Budget) -> None:
        results = self.recorder.results
        done, repeats = results.recover(), range(1, len(self._styles) + 1)

        def todo_in(task: Task) -> list[tuple[Arm, int]]:
            trials = ((arm, repeat) for repeat in repeats for arm in self.arms if arm.takes(task))
            return [
                (arm, repeat) for arm, repeat in trials if (task.id, arm.name, repeat) not in done
            ]

        queue = [(task, todo) for task in tasks if (todo := todo_in(task))]
        arms = {arm.name for arm in self.arms}
        sizes = [(len(queue), "task"), (len(arms), "arm"), (len(repeats), "repeat")]
        log.info("Scoring %s into %s", ", ".join(count(*size) for size in sizes), results.path)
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
                some(left),
                self._resume_hint,
            )

    def _run_task(
        self, task: Task, todo: list[tuple[Arm, int]], position: str, budget: Budget
    ) -> bool:
        """Says whether it finished. It stops early only after a repeat of every arm."""
        log.debug("%s %s: checking the task", position, task.id)
        stage, styles = self.recorder.stagehand.prepare(task), self._styles
        for index, (arm, repeat) in enumerate(todo):
            if index and repeat != todo[index - 1][1]:
                if budget.is_overrun:
                    return False
                if self.options.no_cache:  # a stage remembers its verdict on each edit
                    stage = self.recorder.stagehand.prepare(task)
            name = f"{position} {task.id} {arm.name}"
            name += f" #{repeat}" if styles[1:] else ""
            log.debug("%s: working", name)
            trial = run_trial(task, stage, arm, repeat, self.options.seed, styles[repeat - 1])
            self.recorder.add(task, trial, arm.columns(), name)
        return True

    @property
    def _styles(self) -> list[Style]:
        """One for each repeat."""
        return [PLAIN] * self.options.repeats + list(VARIANTS[: self.options.variants])

    @property
    def _resume_hint(self) -> str:
        command = f"skillbench score --resume {shlex.quote(str(self.recorder.results.path))}"
        return f"To go on: {command}" if self.options.control else ""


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
