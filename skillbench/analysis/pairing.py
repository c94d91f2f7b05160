"""How one arm did against another on the same tasks, and what that means in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from skillbench.analysis.behaviour import Habit, habits
from skillbench.analysis.changes import differences_between
from skillbench.analysis.grouping import TASK
from skillbench.analysis.matching import Match
from skillbench.analysis.statistics import SIGNIFICANCE, Differences, holm
from skillbench.text import count

SLIGHT = 5  # points; a smaller difference isn't worth more tasks
NO_GAIN, NO_LARGE_GAIN = 2, 15  # points: for the difference, and for the top of its interval
MAX_LOST = 0.25  # of the tasks, to errors: the rest may be the easy ones
DEARER = 0.1  # more tokens, as a share

Verdict = Literal[
    "helps",
    "hurts",
    "costs more for no gain",
    "no difference",
    "can't tell yet",
    "no task in common",
]


@dataclass(frozen=True)
class Pair:
    """`arm` against another, on the tasks that both were scored on. Scores are in points."""

    arm: str
    against: str
    tasks: int
    clusters: int  # tasks from one commit are one
    wins: int = 0
    losses: int = 0
    ties: int = 0
    difference: float | None = None
    low: float | None = None  # of the 95% interval
    high: float | None = None
    p_value: float = 1.0
    p_adjusted: float = 1.0  # for all the pairs in the comparison
    detectable: float | None = None  # None if there are too few tasks for any
    tasks_needed: int | None = None
    token_growth: float | None = None  # as a share
    time_growth: float | None = None
    differs_in: tuple[str, ...] = ()
    habits: tuple[Habit, ...] = ()
    verdict: Verdict = "no task in common"
    summary: str = ""


def pair_up(matches: Sequence[Match]) -> list[Pair]:
    tables = [
        arm.by_task.join(base.by_task.add_suffix("_base"), how="inner") for arm, base in matches
    ]
    changes = [_changes(table, "score") for table in tables]
    p_values = [change.p_value if change else 1.0 for change in changes]
    alpha, pairs = SIGNIFICANCE / max(len(matches), 1), []
    for match, table, change, p_value, adjusted in zip(
        matches, tables, changes, p_values, holm(p_values), strict=True
    ):
        arm, base = match
        differs = tuple(differences_between(arm.trials, base.trials))
        pair = Pair(arm.label, base.label, len(table), 0, differs_in=differs)
        if change is None:
            pairs.append(replace(pair, summary=f"{arm.label} and {base.label} share no task."))
            continue
        moved = (table["score"] - table["score_base"]).round(6)
        low, high = change.interval
        pair = replace(
            pair,
            clusters=len(change.sums),
            wins=int((moved > 0).sum()),
            losses=int((moved < 0).sum()),
            ties=int((moved == 0).sum()),
            difference=change.mean,
            low=low,
            high=high,
            p_value=p_value,
            p_adjusted=adjusted,
            detectable=change.detectable(alpha),
            token_growth=_growth(table, "tokens"),
            time_growth=_growth(table, "seconds"),
            habits=habits(arm, base),
        )
        tried = len(arm.trials[TASK].drop_duplicates().merge(base.trials[TASK].drop_duplicates()))
        pair = _decided(pair, change, table, alpha)
        if (lost := tried - len(table)) > MAX_LOST * tried:
            why = (
                f"errors left {lost} of its {tried} tasks unpaired. Mend them, and resume the run."
            )
            pair = replace(pair, verdict="can't tell yet", tasks_needed=None)
            pair = replace(pair, summary=f"Can't tell yet whether {pair.arm} helps: {why}")
        pairs.append(pair)
    return pairs


def _changes(table: pd.DataFrame, measure: str) -> Differences | None:
    known = table.dropna(subset=[measure, f"{measure}_base"])
    commits = known["commit"].where(known["commit"] != "", known["commit_base"])
    clusters = [commit or f" {task[0]}" for task, commit in zip(known.index, commits, strict=True)]
    return Differences.of(known[measure] - known[f"{measure}_base"], clusters) if clusters else None


def _growth(table: pd.DataFrame, measure: str) -> float | None:
    now, before = table[[measure, f"{measure}_base"]].dropna().sum()
    return float(now / before - 1) if before else None


def is_level(pair: Pair) -> bool:
    """Whether the arms are near enough to each other to rule out a large difference."""
    if pair.difference is None or pair.low is None or pair.high is None:
        return False
    return abs(pair.difference) <= NO_GAIN and max(-pair.low, pair.high) < NO_LARGE_GAIN


def _decided(pair: Pair, change: Differences, table: pd.DataFrame, alpha: float) -> Pair:
    (low, high), mean = change.interval, change.mean
    scores = table[["score", "score_base"]].to_numpy()
    is_stuck = bool((scores == 0).all() or (scores == 100).all())
    tokens, growth = _changes(table, "tokens"), pair.token_growth or 0
    is_dearer = growth >= DEARER and tokens is not None and tokens.p_value < SIGNIFICANCE
    figures = (
        f"{mean:+.1f} points against {pair.against} on {count(pair.tasks, 'task')} "
        f"(95% interval {low:+.0f} to {high:+.0f})"
    )
    figures += f", with {growth:.0%} more tokens" if is_dearer else ""
    verdict: Verdict
    needed = None
    if pair.p_adjusted < SIGNIFICANCE:
        verdict = "helps" if mean > 0 else "hurts"
        rare = " That holds for these tasks. The interval allows for others that differ."
        summary = f"{pair.arm} {verdict}: {figures}.{rare if low < 0 < high else ''}"
    elif is_dearer and mean <= NO_GAIN and high < NO_LARGE_GAIN and not is_stuck:
        verdict = "costs more for no gain"
        summary = f"{pair.arm} {verdict}: {figures}."
    elif max(-low, high) < SLIGHT and not is_stuck:
        verdict, summary = "no difference", f"{pair.arm} makes no difference: {figures}."
    else:
        verdict, sought = "can't tell yet", max(abs(mean), SLIGHT)
        both = "passed" if scores.any() else "scored zero on"
        advice = f"Both {both} every task, so other tasks are needed."
        if not is_stuck:
            needed = change.tasks_needed(sought, alpha)
            advice = f"It would take about {needed:,} tasks to show a true {sought:.0f} points."
        if not low <= 0 <= high:
            advice = f"The test, which is stricter, does not rule out chance. {advice}"
        summary = f"Can't tell yet whether {pair.arm} helps: {figures}. {advice}"
    return replace(pair, verdict=verdict, summary=summary, tasks_needed=needed)
