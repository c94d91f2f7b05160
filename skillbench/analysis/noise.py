"""How far scores move when nothing has changed."""

from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from skillbench.analysis.grouping import Group

CONTROLS = ("reference", "noop")


@dataclass(frozen=True)
class Spread:
    """A dead band is the furthest that a repeat fell below the mean: a drop that means nothing."""

    greedy: bool
    repeatable: bool  # greedy, and no task moved between repeats of one formatting
    scores: dict[str, list[float]]  # by task: each one that is evidence of its own
    dead_bands: dict[str, float]
    runs: list[float]  # the suite's score in each repeat
    dead_band: float
    unchanged_band: float  # from the repeats with no change of formatting


def spread_of(group: Group, may_repeat: bool = True) -> Spread:
    trials = group.scored.sort_values(["task_id", "repeat"])
    # An unknown temperature may be any.
    greedy = bool(((trials["temperature"] == 0) | trials["agent"].isin(CONTROLS)).all())
    agrees = trials.groupby(["task_id", "variant"])["score"].transform("nunique") == 1
    repeatable = bool(greedy and may_repeat and agrees.all())
    is_plain = trials["variant"] == ""
    if greedy:
        # A reply that repeats exactly has shown one result, however often it was run. What else
        # a harmless edit could have given is then known only from the variants.
        replies = trials["output_sha256"]
        is_copy = trials.duplicated(["task_id", "variant"])
        if not repeatable:
            is_copy = trials.duplicated(["task_id", "variant", "output_sha256"]) & (replies != "")
        evidence = trials[~(is_copy & agrees)]
    else:  # a variant may really score higher or lower, so it only widens the bands
        evidence = trials[is_plain | ~is_plain.groupby(trials["task_id"]).transform("any")]
    scores = {
        str(task): list(map(float, own)) for task, own in evidence.groupby("task_id")["score"]
    }
    means = pd.Series({task: fmean(own) for task, own in scores.items()})

    # A task that a repeat lacks counts at its mean, so that leaving it out isn't taken for noise.
    offsets = trials["score"] - trials["task_id"].map(means)
    runs = offsets.groupby([trials["repeat"], is_plain]).sum() / len(means) + means.mean()
    unchanged = [score for (_, plain), score in zip(runs.index, runs, strict=True) if plain]
    lowest = trials.groupby("task_id")["score"].min()
    return Spread(
        greedy=greedy,
        repeatable=repeatable,
        scores=scores,
        dead_bands={task: _below(means[task], lowest[task]) for task in scores},
        runs=[round(score, 4) for score in runs],
        dead_band=_below(means.mean(), runs.min()),
        unchanged_band=_below(fmean(unchanged), min(unchanged)) if unchanged else 0.0,
    )


def _below(mean: float, lowest: float) -> float:
    return max(0.0, round(float(mean - lowest), 4))
