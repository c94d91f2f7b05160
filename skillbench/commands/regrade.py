"""`regrade`: grade a finished run's saved work with today's oracles and rules."""

import logging
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from skillbench.errors import SkillbenchError, explained
from skillbench.project import Project
from skillbench.runs.progress import Progress
from skillbench.runs.recorder import Recorder
from skillbench.runs.results import Results, TrialResult, folder_of, manifest_of
from skillbench.runs.rules import rules_for
from skillbench.runs.run import Run
from skillbench.runs.trial import from_saved, run_trial
from skillbench.skills.sets import SkillSet, skill_sets_for
from skillbench.tasks.suite import Task, suite_folder
from skillbench.tasks.trace import Trace
from skillbench.text import StrPath, count, some

log = logging.getLogger(__name__)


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
    given = {
        "suite": str(suite_folder(suite)) if suite else None,
        "judge": str(judge) if judge else None,
    }
    options = earlier.options.overriding(given, "regrade")
    traces = {name: sorted((folder_of(csv) / name).glob("*.json")) for name in earlier.tasks}
    traces = {name: paths for name, paths in traces.items() if paths}
    if options.fix_bits_only or not traces:
        raise SkillbenchError(f"{folder_of(csv)} holds no trials to grade.")

    project = Project.open(
        root,
        options.suite,
        out or csv.parent,
        python=options.python,
        require_sandbox=require_sandbox,
    )
    found = [task.id for task in project.suite.load() if task.id in traces]
    if gone := sorted(traces.keys() - set(found)):
        problem = f"{project.suite.folder} has no task {some(gone)}. Restore it, or give --suite."
        if not found:
            raise SkillbenchError(problem)
        log.warning("Leaving out %s. %s", count(len(gone), "task"), problem)
    tasks = project.suite.runnable(found)
    label = f"regraded-{csv.stem.partition('-')[2] or csv.stem}"
    rules = rules_for(project.root, list(_skills_today(options.skills)))
    with (
        Run(project, options, tasks, earlier=earlier, rules=rules) as run,
        closing(Results.create(project.out, label, run.manifest(earlier.arms))) as results,
    ):
        recorder = Recorder(run, results, Progress(len(tasks)))
        for task in tasks:
            _regrade_task(task, traces[task.id], earlier.arms, recorder)
            recorder.progress.finish(task.id)
    return results.path


def _skills_today(sources: list[str]) -> Iterator[SkillSet]:
    """They are needed only for their rules, so one that is gone stops nothing."""
    for source in sources:
        try:
            yield from skill_sets_for([source], forced=True)
        except SkillbenchError as error:
            log.warning("No rules are taken from a skill that can't be read. %s", error)


def _regrade_task(
    task: Task, paths: list[Path], arms: list[dict[str, str]], recorder: Recorder
) -> None:
    setup = recorder.run.setup(task)
    traces = sorted(((Trace.read(path), path) for path in paths), key=lambda each: each[0].repeat)

    def record(arm: dict[str, str], old: Trace, new: TrialResult) -> None:
        recorder.add(task, arm, new.with_fix_bits_of(old))

    for arm in arms:
        for old, path in traces:
            if (old.arm, old.agent) == (arm["arm"], arm["agent"]):
                trial, solve = from_saved(task, TrialResult.read(old, path))
                run_trial(trial, setup, solve, partial(record, arm, old))
