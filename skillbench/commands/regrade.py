"""`regrade`: put a finished run's work before today's oracles, with no agent."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from skillbench.errors import SkillbenchError, explained
from skillbench.oracles.base import Verdict
from skillbench.oracles.written.calibration import Calibrations
from skillbench.runs.models import Models
from skillbench.runs.prepare import Stage
from skillbench.runs.recorder import Recorder
from skillbench.runs.results import CHANGES, Results, folder_of, manifest_of
from skillbench.runs.run import Run
from skillbench.runs.trial import Trial, concluded, given_sha256, graded
from skillbench.tasks.suite import Suite, Task
from skillbench.tasks.trace import Trace
from skillbench.text import StrPath

log = logging.getLogger(__name__)

_CHANGED = Verdict("error", None, "task changed", "The agent had another statement or tree.")


@explained()
def regrade(
    csv: StrPath,
    *,
    suite: StrPath | None = None,
    judge: StrPath | None = None,
    out: StrPath | None = None,
    require_sandbox: bool = False,
    root: StrPath = ".",
) -> Path:
    """Grade a run again, and return the path of a new CSV. Only a judge's model is loaded."""
    csv, earlier = Path(csv), manifest_of(Path(csv))
    given = {"suite": suite and str(Path(suite).resolve()), "judge": judge and str(judge)}
    options = earlier.options.model_copy(update={k: v for k, v in given.items() if v})
    traces = {name: sorted((folder_of(csv) / name).glob("*.json")) for name in earlier.tasks}
    if options.fix_bits_only or not any(traces.values()):
        raise SkillbenchError(f"{folder_of(csv)} holds no trials to grade.")
    folder = Suite(Path(options.suite))
    tasks = [task for task in folder.load() if traces.get(task.id)]
    if gone := sorted({name for name in traces if traces[name]} - {task.id for task in tasks}):
        raise SkillbenchError(
            f"{folder.folder} has no task {gone[0]}. Restore it, or give --suite."
        )
    run = Run(options, folder, tasks, Path(root), Path(out or csv.parent), require_sandbox)
    run = replace(run, earlier=earlier)
    stagehand, arms = run.stagehand(None), {(arm["arm"], arm["agent"]): arm for arm in earlier.arms}

    with Models(run.root) as engines:
        run.seat_judge(stagehand, engines)
        label = f"regraded-{csv.stem.partition('-')[2] or csv.stem}"
        manifest, calibrations = run.manifest(stagehand, earlier.arms), Calibrations.load(run.root)
        with closing(Results.create(run.out, label, manifest)) as results:
            recorder = Recorder(results, stagehand, options.seed, calibrations)
            for task in tasks:
                stage, found = stagehand.prepare(task), {p: Trace.read(p) for p in traces[task.id]}
                for arm, columns in arms.items():
                    own = [path for path, trace in found.items() if (trace.arm, trace.agent) == arm]
                    for path in sorted(own, key=lambda path: found[path].repeat):
                        trial = _again(task, stage, found[path], path.with_suffix(CHANGES))
                        recorder.add(task, trial, columns, f"{task.id} {arm[0]}")
    return results.path


def _again(task: Task, stage: Stage | Verdict, trace: Trace, changes: Path) -> Trial:
    effort = Trial(trace, changes.read_bytes()).effort()
    if not trace.given_sha256:  # the agent never got to work
        return concluded(task, effort, Verdict("error", None, trace.failure_mode, trace.detail))
    if isinstance(stage, Stage) and trace.given_sha256 != given_sha256(task, stage):
        return concluded(task, effort, _CHANGED)
    return graded(task, stage, effort).with_fix_bits_of(trace)
