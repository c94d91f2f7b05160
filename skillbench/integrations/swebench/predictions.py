"""SWE-bench predictions: written from a run's patches, or graded into a run."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from pydantic import ConfigDict

from miners.tree import Changes, Tree
from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.exports import (
    columns_of,
    fixes_among,
    new_records_file,
    trials_of,
    write_records,
)
from skillbench.integrations.records import Patch, records_in
from skillbench.integrations.swebench.export import why_no_instance, without_tests
from skillbench.project import Project
from skillbench.runs.options import Options
from skillbench.runs.prepare import PreparedTask
from skillbench.runs.progress import Progress
from skillbench.runs.recorder import Recorder
from skillbench.runs.results import Results, TrialResult, manifest_of
from skillbench.runs.run import Run
from skillbench.runs.trial import Trial, run_trial
from skillbench.storage import Record, Text, digest
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt, Setback, Transcript
from skillbench.tasks.trees import Trees
from skillbench.text import StrPath, count, listed, one_line, some
from skillbench.workspace.patches import BadPatch, as_text_patch, changes_of
from skillbench.workspace.trees import TooManyChanges

log = logging.getLogger(__name__)


class Prediction(Record):
    model_config = ConfigDict(extra="ignore")

    instance_id: Text
    model_patch: Patch
    model_name_or_path: Text | None = None


@explained()
def export_predictions(
    csv: StrPath,
    out: StrPath,
    *,
    arm: str | None = None,
    repeat: int = 1,
    suite: StrPath | None = None,
) -> Path:
    """Write one repeat of one arm to `out`, a .jsonl or .json file, and return its path.

    Each patch holds the edits that were graded, against its instance's `base_commit`.
    """
    csv, out = Path(csv), new_records_file(Path(out))
    manifest, traces = manifest_of(csv), trials_of(csv, arm)
    arms = sorted({trace.arm for trace in traces.values()})
    if len(arms) > 1:
        raise SkillbenchError(f"Predictions are of one arm. Give --arm: {', '.join(arms)}.")
    paths = {trace.task_id: path for path, trace in traces.items() if trace.repeat == repeat}
    if not paths:
        raise SkillbenchError(f"{csv} has no repeat {repeat} of {arms[0]}.")

    def why_unusable(task: MinedTask) -> str | None:
        if task.sha256 != manifest.tasks[task.id]:
            return "changed since the run"
        if (outcome := traces[paths[task.id]].outcome) in ("error", "ungraded"):
            return f"the trial's outcome is `{outcome}`"
        return why_no_instance(task)

    loaded_suite = Suite(Path(suite or manifest.options.suite))
    predictions = []
    for task in fixes_among(loaded_suite.runnable(list(paths)), why_unusable):
        path = paths[task.id]
        trace, base = traces[path], Trees.of(loaded_suite.history_of(task), task).parent
        changes = TrialResult.read(trace, path).attempt().changes
        edits = without_tests({p: b for p, b in changes.items() if p not in trace.ignored}, base)
        columns = columns_of(trace, manifest.arms)
        name = "/".join(filter(None, [columns.get(key) for key in ("model", "agent", "skills")]))
        patch = as_text_patch(base, edits)
        predictions.append(
            {"instance_id": task.id, "model_name_or_path": name, "model_patch": patch}
        )
    write_records(out, predictions)
    log.info("Wrote %s, from repeat %d.", count(len(predictions), "prediction"), repeat)
    return out


@explained()
def import_predictions(
    file: StrPath,
    *,
    suite: StrPath | None = None,
    tasks: Sequence[str] = (),
    python: str | None = None,
    out: StrPath | None = None,
    require_sandbox: bool = False,
    root: StrPath = ".",
) -> Path:
    """Grade a file of predictions, with an arm for each model, and return the path of the CSV.

    A task that a model has no prediction for is failed. `tasks` narrows the suite.
    """
    project = Project.open(root, suite, out, python=python, require_sandbox=require_sandbox)
    patches = _read(Path(file))
    chosen = fixes_among(project.suite.runnable(listed(tasks)), why_no_instance)
    _check_coverage(patches, {task.id for task in chosen}, is_narrowed=bool(tasks))
    options = Options(suite=str(project.suite.folder), tasks=listed(tasks), python=python)
    # The patches are part of an arm's identity, so a changed file doesn't count as more repeats.
    arms = [
        {"arm": name, "agent": name, "agent_sha256": digest(name, by_task)}
        for name, by_task in patches.items()
    ]
    with (
        Run(project, options, chosen) as run,
        closing(Results.create(project.out, Path(file).stem, run.manifest(arms))) as results,
    ):
        recorder = Recorder(run, results, Progress(len(chosen)))
        for task in chosen:
            setup = run.setup(task)
            for arm, (name, by_task) in zip(arms, patches.items(), strict=True):
                # The same file imported twice is the same work, and must count once.
                trial = Trial(task, name, name, trial_id=digest(arm["agent_sha256"], task.id)[:16])
                solve = partial(_as_attempt, by_task.get(task.id))
                run_trial(trial, setup, solve, partial(recorder.add, task, arm))
            recorder.progress.finish(task.id)
    return results.path


def _read(file: Path) -> dict[str, dict[str, str]]:
    """Patches, by model and then by instance."""
    patches: dict[str, dict[str, str]] = {}
    for place, record in records_in(file):
        found = Prediction.parse(record, place)
        by_task = patches.setdefault(one_line(found.model_name_or_path or file.stem, 1000), {})
        if by_task.setdefault(found.instance_id, found.model_patch) != found.model_patch:
            raise SkillbenchError(
                f"{place} is one model's second patch for {found.instance_id}. Keep only one."
            )
    return patches


def _check_coverage(
    patches: Mapping[str, Mapping[str, str]], tasks: set[str], is_narrowed: bool
) -> None:
    """Warn of predictions with no task, and of tasks with no prediction."""
    named = {name for by_task in patches.values() for name in by_task}
    if named.isdisjoint(tasks):
        raise SkillbenchError(
            f"The predictions are for {some(sorted(named), 3)}, and the tasks are "
            f"{some(sorted(tasks), 3)}. Import their instances first, or give --suite."
        )
    if not is_narrowed and (unknown := sorted(named - tasks)):
        log.warning("Not graded, for want of a task: %s.", some(unknown))
    for model, by_task in patches.items():
        if missing := sorted(tasks - by_task.keys()):
            log.warning("%s has no prediction for %s, and so fails there.", model, some(missing))


def _as_attempt(patch: str | None, prepared: PreparedTask) -> Attempt:
    assert prepared.trees is not None
    if patch is None:
        setback = Setback("failed", "no prediction", "The file has none for this task.")
        return Attempt(transcript=Transcript(setback=setback))
    try:
        return Attempt(_lenient_changes(patch, prepared.trees.parent))
    except BadPatch as error:
        setback = Setback("failed", "patch does not apply", str(error))
    except TooManyChanges as error:
        setback = Setback("limit", "edit too large", str(error))
    return Attempt(transcript=Transcript(setback=setback))


def _lenient_changes(patch: str, base: Tree) -> Changes:
    """Allows for a patch that was stripped or saved with CRLF, or whose context is a little off."""
    # Git ends a patch's headers with LF. If no line ends so, the whole patch was converted.
    if "\n" not in patch.replace("\r\n", ""):
        patch = patch.replace("\r\n", "\n")
    patch += "\n" * 4  # stripping removes the last line end, and any blank lines of context
    try:
        return changes_of(patch, base)
    except BadPatch:
        return changes_of(patch, base, "-C1")
