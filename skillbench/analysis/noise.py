"""How far an arm's scores move when nothing has changed."""

from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from skillbench.analysis.arms import ArmTrials
from skillbench.runs.options import CONTROLS


@dataclass(frozen=True)
class Spread:
    """A dead band is the furthest that a repeat fell below the mean: a drop that means nothing."""

    greedy: bool
    repeatable: bool  # greedy, and no task moved between repeats of one formatting
    scores: dict[str, list[float]]  # by task, from the trials that are independent evidence
    dead_bands: dict[str, float]  # by task
    runs: list[float]  # the suite's score in each repeat
    dead_band: float  # of the suite's score
    unchanged_band: float  # likewise, from the repeats with no change of formatting


def spread_of(arm: ArmTrials, may_repeat: bool = True) -> Spread:
    """`may_repeat` is false for an arm that is already known not to be `repeatable`."""
    trials = arm.scored.sort_values(["task_id", "repeat"])
    # A missing temperature does not count as 0.
    greedy = bool(((trials["temperature"] == 0) | trials["agent"].isin(CONTROLS)).all())
    is_steady = trials.groupby(["task_id", "variant"])["score"].transform("nunique") == 1
    repeatable = bool(greedy and may_repeat and is_steady.all())
    is_plain = trials["variant"] == ""
    if repeatable:  # repeats of one formatting are one result, however often it was run
        evidence = trials.drop_duplicates(["task_id", "variant"])
    elif greedy:  # likewise, but only where the very same reply came again
        is_repeat = trials.duplicated(["task_id", "variant", "output_sha256"])
        evidence = trials[~(is_repeat & is_steady & (trials["output_sha256"] != ""))]
    else:  # a variant may really score higher or lower, so it only widens the bands
        evidence = trials[is_plain | ~is_plain.groupby(trials["task_id"]).transform("any")]
    scores = {str(task): own.tolist() for task, own in evidence.groupby("task_id")["score"]}
    means = pd.Series({task: fmean(own) for task, own in scores.items()})

    # A task that a repeat lacks counts at its mean, so that leaving it out isn't taken for noise.
    offsets = trials["score"] - trials["task_id"].map(means)
    runs = offsets.groupby([trials["repeat"], is_plain]).sum() / len(means) + means.mean()
    plain_runs = [score for (_, plain), score in zip(runs.index, runs, strict=True) if plain]
    lowest = trials.groupby("task_id")["score"].min()
    return Spread(
        greedy=greedy,
        repeatable=repeatable,
        scores=scores,
        dead_bands={task: _dead_band(means[task], lowest[task]) for task in scores},
        runs=[round(score, 4) for score in runs],
        dead_band=_dead_band(means.mean(), runs.min()),
        unchanged_band=_dead_band(fmean(plain_runs), min(plain_runs)) if plain_runs else 0.0,
    )


def distinct_trials(arm: ArmTrials, greedy: bool) -> pd.DataFrame:
    """The scored trials, without those in which a greedy arm only repeated itself."""
    trials = arm.scored.sort_values(["task_id", "repeat"])
    same = ["task_id", "variant", "output_sha256", "checks", "skills_loaded"]
    return trials.drop_duplicates(same) if greedy else trials


def _dead_band(mean: float, lowest: float) -> float:
    return max(0.0, round(float(mean - lowest), 4))
