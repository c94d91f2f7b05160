"""How far scores move when nothing has changed."""

from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from skillbench.analysis.grouping import Group

CONTROLS = ("reference", "noop")


@dataclass(frozen=True)
class Spread:
    """A dead band is the furthest that a run fell below the mean: a drop that means nothing."""

    greedy: bool
    repeatable: bool  # greedy, and no task moved between repeats of one formatting
    scores: dict[str, list[float]]  # by task: each one that is evidence of its own
    dead_bands: dict[str, float]
    runs: list[float]  # the suite's score in each repeat
    dead_band: float
    unchanged_band: float  # from the repeats with no change of formatting


def is_greedy(trials: pd.DataFrame) -> bool:
    """An unknown temperature may be any."""
    return bool(((trials["temperature"] == 0) | trials["agent"].isin(CONTROLS)).all())


def spread_of(group: Group, may_repeat: bool = True) -> Spread:
    """A greedy run that repeats exactly has shown one result, however often it was run."""
    trials = group.scored.sort_values(["task_id", "repeat"])
    greedy = is_greedy(trials)
    agrees = trials.groupby(["task_id", "variant"])["score"].nunique().le(1).all()
    if repeatable := bool(greedy and agrees and may_repeat):
        evidence = trials.drop_duplicates(["task_id", "variant"])
    else:
        evidence = trials
    scores = {
        str(task): list(map(float, own)) for task, own in evidence.groupby("task_id")["score"]
    }
    means = pd.Series({task: fmean(own) for task, own in scores.items()})
    # A task that a repeat lacks counts at its mean, so that leaving it out isn't taken for noise.
    offsets = trials["score"] - trials["task_id"].map(means)
    runs = offsets.groupby([trials["repeat"], trials["variant"]]).sum() / len(means) + means.mean()
    unchanged = [score for (_, variant), score in zip(runs.index, runs, strict=True) if not variant]
    return Spread(
        greedy=greedy,
        repeatable=repeatable,
        scores=scores,
        dead_bands={task: _below(fmean(own), own) for task, own in scores.items()},
        runs=[round(score, 4) for score in runs],
        dead_band=_below(means.mean(), list(runs)),
        unchanged_band=_below(fmean(unchanged), unchanged) if unchanged else 0.0,
    )


def _below(mean: float, scores: list[float]) -> float:
    return max(0.0, round(float(mean - min(scores)), 4))
