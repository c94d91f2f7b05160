"""`gate`: hold a run to the baseline, and if asked, run what fell again before failing."""

import logging
from dataclasses import replace
from pathlib import Path

import pandas as pd

from skillbench.analysis.arms import ArmTrials, group_arms
from skillbench.analysis.files import require_ours
from skillbench.analysis.gate.baseline import Baseline, Scores
from skillbench.analysis.gate.check import MIN_RERUNS, GateCheck, GateLimits, rerun_scores, suspects
from skillbench.analysis.gate.outputs import JUNIT, MARKDOWN, SVG, as_junit, as_markdown, as_svg
from skillbench.analysis.gate.result import GateResult
from skillbench.analysis.identity import with_ids_of
from skillbench.analysis.load import load_one_run
from skillbench.analysis.noise import spread_of
from skillbench.commands.score import rerun
from skillbench.config import BASELINE
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.results import COLUMNS
from skillbench.skills.styles import VARIANTS
from skillbench.storage import write_bytes
from skillbench.text import StrPath, count

log = logging.getLogger(__name__)


@explained()
def gate(
    csv: StrPath,
    *,
    baseline: StrPath | None = None,
    arm: str | None = None,
    threshold: float = 3,
    max_errors: float = 10,
    max_token_growth: float | None = None,
    max_time_growth: float | None = None,
    max_call_growth: float | None = None,
    max_bits_growth: float | None = None,
    gates: int = 1,
    confirm: bool = False,
    markdown: StrPath | None = None,
    junit: StrPath | None = None,
    svg: StrPath | None = None,
    root: StrPath = ".",
) -> GateResult:
    """The result is true only if the gate passed. `threshold` is in points, and limits in percent.

    `markdown`, `junit` and `svg` are files to write, whatever the result.
    """
    csv, root = Path(csv), Path(root)
    baseline_path = Path(baseline or root / BASELINE)
    given = {
        "threshold": threshold,
        "max_errors": max_errors,
        "max_token_growth": max_token_growth,
        "max_time_growth": max_time_growth,
        "max_call_growth": max_call_growth,
        "max_bits_growth": max_bits_growth,
        "gates": gates,
    }
    limits = GateLimits.parse(given, "gate")
    formats = [
        (markdown, as_markdown, MARKDOWN, "a summary"),
        (junit, as_junit, JUNIT, "a JUnit file"),
        (svg, as_svg, SVG, "a gauge"),
    ]
    outputs = [(Path(path), render) for path, render, _, _ in formats if path]
    if {path.resolve() for path, _ in outputs} & {csv.resolve(), baseline_path.resolve()}:
        raise SkillbenchError("An output would replace the run or the baseline. Name another file.")
    for name, _, mark, what in formats:
        if name:
            require_ours(Path(name), mark, what)

    is_blank = csv.is_file() and csv.stat().st_size == 0
    trials = pd.DataFrame(columns=COLUMNS) if is_blank else load_one_run(csv)
    accepted = Baseline.load(baseline_path)
    known = {name: task.sha256 for base in accepted.arms for name, task in base.tasks.items()}
    trials = with_ids_of(known, trials)
    has_counterpart = (trials["variant"] == "") | bool(accepted.variants)
    check = GateCheck(accepted, trials[has_counterpart], limits, arm)
    result = check.decide()

    if confirm and result.status == "regression":
        reruns = {}
        for (base, run), gated in zip(check.matches(), result.arms, strict=True):
            tasks = suspects(base, gated)
            if run and tasks:
                reruns[base.arm] = rerun_scores(base, _run_again(csv, run, tasks, root))
        result = replace(check, reruns=reruns).decide()
    if left_out := int((~has_counterpart).sum()):
        failed = trials.loc[~has_counterpart, "outcome"].ne("passed").sum()
        result.notes.append(
            f"Left out: {count(left_out, 'trial')} in variants of formatting that the baseline "
            f"lacks, of which {failed:,} did not pass."
        )
    for path, render in outputs:
        write_bytes(path, render(result).encode())
    return result


def _run_again(csv: Path, arm: ArmTrials, tasks: list[str], root: Path) -> Scores:
    """A greedy model would only repeat itself, so it gets other formatting as well as seeds."""
    first = spread_of(arm)
    how = "other formatting" if first.greedy else "other seeds"
    log.info("Running %s of %s again, with %s.", count(len(tasks), "task"), arm.name, how)
    repeats = 1 if first.greedy else max(MIN_RERUNS, *map(len, first.scores.values()))
    was_sandboxed = "none" not in set(arm.trials["sandbox"])
    second_csv = rerun(csv, arm.name, tasks, repeats, first.greedy, was_sandboxed, root)
    trials = load_one_run(second_csv)
    # The run's budget of tokens or money holds here too. A task that it cut short is not cleared.
    wanted = repeats + len(VARIANTS) * first.greedy
    whole = {task for task, own in trials.groupby("task_id") if len(own) == wanted}
    (second,) = group_arms(trials)
    scores = {} if second.scored.empty else spread_of(second).scores
    return {task: own for task, own in scores.items() if task in whole}
