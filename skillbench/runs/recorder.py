"""Write trials down, with what is the same for the whole run."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from skillbench.oracles.written.calibration import Calibrations
from skillbench.runs.prepare import Stagehand
from skillbench.runs.results import Results
from skillbench.runs.rows import row_of
from skillbench.runs.trial import Trial
from skillbench.tasks.suite import Task
from skillbench.tasks.trace import Trace
from skillbench.tasks.written import WrittenTask
from skillbench.text import one_line

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recorder:
    results: Results
    stagehand: Stagehand
    seed: int
    calibrations: Calibrations

    def add(self, task: Task, trial: Trial, arm: Mapping[str, str], title: str) -> None:
        row = {"sandbox": self.stagehand.sandbox.name} | row_of(task, trial, arm)
        row |= {"run_id": self.results.folder.name, "seed": self.seed}
        if isinstance(task, WrittenTask) and task.rubrics and (judge := self.stagehand.judge):
            standing = self.calibrations.standing(judge, task.rubrics)
            row |= {"judge": judge.name, "judge_sha256": judge.sha256, "judge_check": standing}
        self.results.add(row, trial)
        notes = [_describe(trial.trace), *["cached"] * trial.trace.cached]
        if trial.trace.fix_bits is not None:
            notes.append(f"{trial.trace.fix_bits:.3f} bits a byte")
        log.info("%s: %s", title, ", ".join(notes))


def _describe(trace: Trace) -> str:
    if trace.outcome in ("passed", "ungraded"):
        return trace.outcome
    is_setup = trace.outcome == "error" or trace.failure_mode == "agent command failed"
    detail = f": {one_line(trace.detail, 400)}" if is_setup else ""
    share = f", score {trace.score:.0f}" if trace.score else ""
    return f"{trace.outcome} ({trace.failure_mode}{detail}){share}"
