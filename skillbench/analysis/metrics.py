"""The comparison of any metric, task by task. To compare something new, add a `Metric`.

`compare_pairs` asks whether two arms differ, in either direction. `overall_change` and
`change_by_task` ask the gate's question, whether a run is worse than its baseline.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter, mul
from statistics import fmean

import pandas as pd

from skillbench.analysis.arms import TASK, ArmTrials
from skillbench.analysis.identity import ORIGIN, origins_of
from skillbench.analysis.looks import Looks
from skillbench.analysis.mix import mix_of, sort_of
from skillbench.analysis.statistics import (
    MIN_CLUSTERS,
    SIGNIFICANCE,
    Differences,
    NullDistribution,
    either_sign,
    holm,
    p_of_each,
    p_of_sum,
    reshuffled,
)

MAX_UNPAIRED = 0.25  # the share of tasks that errors may remove: the rest may be the easy ones


@dataclass(frozen=True)
class Metric:
    column: str
    higher_is_better: bool = False
    # An arm's means, in `column`. Two arms' rows are paired by the index.
    table: Callable[[ArmTrials], pd.DataFrame] = attrgetter("by_task")
    rows: Callable[[ArmTrials], pd.DataFrame] = attrgetter("scored")  # behind those means
    span: float = math.inf  # the most that one task's value can move
    scale: int = 1  # makes small values large enough for the permutation test's grid
    tolerance: float = 1e-9  # a limit that is passed by no more than this is not passed

    def gain(self, change: float) -> float:
        """A change in the metric, with the sign that makes more better."""
        return change if self.higher_is_better else -change

    def reversal(self, *means: float) -> float:
        """A task's swing to the lower arm, if one scores its mean and the other all or nothing."""
        return max(min(means), self.span - max(means))


SCORE = Metric("score", higher_is_better=True, span=100.0, tolerance=1e-3)
FIX_BITS = Metric("fix_bits", table=attrgetter("bits"), rows=attrgetter("rows"), scale=10_000)
TOKENS = Metric("tokens")
SECONDS = Metric("seconds", scale=100)


class PairedTasks:
    """A metric's values in an arm and in its base, on the tasks for which both have one."""

    def __init__(self, metric: Metric, arm: ArmTrials, base: ArmTrials) -> None:
        self.metric, self.arm, self.base = metric, arm, base
        was, now = (metric.table(side)[metric.column] for side in (base, arm))
        both = was.to_frame("was").join(now.rename("now"), how="inner").dropna()
        self.tasks = both.groupby(TASK).mean()
        self.changes = (self.tasks["now"] - self.tasks["was"]) * metric.scale

    def __len__(self) -> int:
        return len(self.tasks)

    @cached_property
    def origins(self) -> pd.DataFrame:
        """The `miner` and `cluster` of each of the `tasks`. Only one arm's CSV may have them."""
        origins = origins_of(pd.concat(side.rows[ORIGIN] for side in (self.arm, self.base)))
        return origins.loc[self.tasks.index.get_level_values("task_id")].set_axis(self.tasks.index)

    @property
    def mix(self) -> dict[str, int]:
        return mix_of(self.origins["miner"])

    @cached_property
    def differences(self) -> Differences:
        """Like `changes`, these are multiplied by the metric's `scale`."""
        return self._differences_in(self.tasks.index)

    @property
    def differing_clusters(self) -> int:
        return int((self.differences.sums != 0).sum()) if self else 0

    @property
    def by_sort(self) -> dict[str, Differences]:
        """The `differences` of each sort of task, in the order of the `mix`."""
        sorts = self.origins["miner"].map(sort_of)
        return {sort: self._differences_in(sorts.index[sorts == sort]) for sort in self.mix}

    def _differences_in(self, tasks: pd.Index) -> Differences:
        span, scale, clusters = self.metric.span, self.metric.scale, self.origins["cluster"]
        reversal = self.metric.reversal(*self.tasks.loc[tasks].mean())
        return Differences.of(self.changes[tasks], clusters[tasks], span * scale, reversal * scale)

    @cached_property
    def looks(self) -> Looks:
        """The sittings that added to these tasks' trials, from the first that could be decisive."""
        result = [*TASK, "repeat", "seed", "output_sha256", self.metric.column]
        sides = (self.metric.rows(side)[[*result, "sitting"]] for side in (self.arm, self.base))
        trials = pd.concat(rows.assign(side=number) for number, rows in enumerate(sides))
        numbers, names = pd.factorize(trials["sitting"], sort=True)
        if not any(names):
            return Looks()
        trials = trials.assign(sitting=numbers).sort_values("sitting")
        trials = trials.drop_duplicates([*result, "side"])  # an exact rerun is no new chance
        paired = trials.groupby([*TASK, "side"])["sitting"].min().groupby(TASK).max()
        paired = paired[self.tasks.index]  # when both arms first had each task
        differing = paired[self.changes.round(6) != 0].groupby(self.origins["cluster"]).min()
        if len(differing) < MIN_CLUSTERS:
            return Looks(())
        since = paired.clip(lower=sorted(differing)[MIN_CLUSTERS - 1]).rename("since")
        counted = trials.join(since, on=TASK, how="inner")[["sitting", "since"]].max(axis=1)
        return Looks(tuple(counted.value_counts().sort_index().cumsum().tolist()))

    def detectable(self, alpha: float) -> float | None:
        return self.possible[0].detectable(self.looks.level(alpha))

    def tasks_needed(self, difference: float, alpha: float) -> int:
        """In all, if the rest are run in one more sitting, which has a stricter level."""
        trials, needed = max(self.looks.sizes or [1]), 2 * len(self)
        for _ in range(2):  # the level depends on the answer, but only a little
            looks = self.looks.then(trials * needed // len(self) + 1)
            later = replace(self.differences, miss_rate=looks.miss_rate)
            needed = later.tasks_needed(difference, looks.level(alpha))
        return needed

    @cached_property
    def possible(self) -> list[Differences]:
        """`differences`, and if some scores are unknown, the worst and best that they could be."""
        arm, base, cases = self.arm, self.base, [self]
        if self.metric is SCORE and (arm.unknown.any() or base.unknown.any()):
            for score in (0, 100):
                sides = arm.assuming(score, arm.unknown), base.assuming(100 - score, base.unknown)
                cases.append(PairedTasks(SCORE, *sides))
        return [replace(case.differences, miss_rate=self.looks.miss_rate) for case in cases]

    @property
    def p_value(self) -> float:
        """The least significant that is `possible`, so that errors can't make a winner."""
        if len({differences.mean > 0 for differences in self.possible}) > 1:
            return 1.0
        if len(self) < (1 - MAX_UNPAIRED) * self.possible[-1].sizes.sum():
            return 1.0
        return max(differences.p_value for differences in self.possible)

    @property
    def growth(self) -> float | None:
        """How much larger the arm's total is than the base's, as a share."""
        was, now = self.tasks[["was", "now"]].sum()
        return float(now / was - 1) if was else None


@dataclass(frozen=True)
class MetricPair:
    """`arm` against another, on one metric. With no task in common, there are no figures."""

    arm: str
    against: str
    tasks: int = 0
    clusters: int = 0  # the tasks of one commit are one, as are the mutants of one function
    wins: int = 0
    losses: int = 0
    ties: int = 0
    difference: float | None = None
    low: float | None = None  # of the 95% interval, which leaves out zero only if p_adjusted does
    high: float | None = None
    p_value: float = 1.0
    p_adjusted: float = 1.0  # for all the pairs compared on this metric, and for all the looks


def compare_pairs(pairs: Sequence[PairedTasks]) -> list[MetricPair]:
    """Each pair's figures, with its p-value corrected for its looks and the number of pairs."""
    p_values, alpha = [paired.p_value if paired else 1.0 for paired in pairs], share_of(pairs)
    factors = [alpha / paired.looks.level(alpha) if paired else 1.0 for paired in pairs]
    return list(map(_compare_pair, pairs, p_values, holm(list(map(mul, p_values, factors)))))


def share_of(pairs: Sequence[PairedTasks]) -> float:
    """The chance of a false verdict that each of these pairs may have."""
    return SIGNIFICANCE / max(len(pairs), 1)


def _compare_pair(paired: PairedTasks, p_value: float, p_adjusted: float) -> MetricPair:
    if not paired:
        return MetricPair(paired.arm.label, paired.base.label)
    metric, differences = paired.metric, paired.differences
    gains = paired.changes.round(6).map(metric.gain)
    intervals = (each.interval(p_adjusted < SIGNIFICANCE) for each in paired.possible)
    ends = [end / metric.scale for interval in intervals for end in interval or ()]
    return MetricPair(
        arm=paired.arm.label,
        against=paired.base.label,
        tasks=len(paired),
        clusters=len(differences.sums),
        wins=int((gains > 0).sum()),
        losses=int((gains < 0).sum()),
        ties=int((gains == 0).sum()),
        difference=differences.mean / metric.scale,
        low=min(ends, default=None),
        high=max(ends, default=None),
        p_value=p_value,
        p_adjusted=p_adjusted,
    )


@dataclass(frozen=True)
class TaskValues:
    """One task's values of a metric, in the baseline and in the run."""

    before: Sequence[float]
    after: Sequence[float]
    cluster: str  # tasks with the same one are not independent
    is_whole: bool = False  # its values can change sides only all together


@dataclass(frozen=True)
class MeanChange:
    """How a mean moved from the baseline to the run."""

    was: float
    now: float
    allowed: float  # how much worse it may get
    p_value: float  # how often chance would make it this much worse
    is_large: bool  # worse by more than is allowed
    failed: bool  # large, and beyond chance


def overall_change(
    metric: Metric, tasks: Sequence[TaskValues], allowed: float, alpha: float
) -> MeanChange:
    """The change in the mean over all tasks. It is beyond chance if p is at most `alpha`."""
    clusters = _clusters(tasks)
    nulls = [_null(metric, cluster) for cluster in clusters]
    p_value = p_of_sum(nulls, [_gain(metric, cluster) for cluster in clusters])
    return _change(metric, tasks, allowed, p_value, alpha)


def smallest_p(metric: Metric, tasks: Sequence[TaskValues]) -> float:
    """The p of `overall_change`, had these values fallen out as badly as they could."""
    nulls = (_null(metric, cluster) for cluster in _clusters(tasks))
    return math.prod(null.at_most(null.values[0]) for null in nulls)


def _clusters(tasks: Sequence[TaskValues]) -> list[list[TaskValues]]:
    clusters = defaultdict(list)
    for task in tasks:
        clusters[task.cluster].append(task)
    return list(clusters.values())


def change_by_task(
    metric: Metric, tasks: Sequence[TaskValues], allowed: Sequence[float], alpha: float
) -> list[MeanChange]:
    """Each task's own change, with its p-value corrected for the number of tasks."""
    nulls = [_null(metric, [task]) for task in tasks]
    p_values = p_of_each(nulls, [_gain(metric, [task]) for task in tasks])
    return [
        _change(metric, [task], most, p_value, alpha)
        for task, most, p_value in zip(tasks, allowed, p_values, strict=True)
    ]


def _gain(metric: Metric, cluster: Sequence[TaskValues]) -> float:
    return metric.scale * sum(metric.gain(fmean(t.after) - fmean(t.before)) for t in cluster)


def _null(metric: Metric, cluster: Sequence[TaskValues]) -> NullDistribution:
    """What `_gain` could have been, if each value was as likely to land in one run as the other."""
    task = cluster[0]
    if len(cluster) > 1 or task.is_whole:
        return either_sign(_gain(metric, cluster))
    pooled = sorted(metric.scale * metric.gain(value) for value in [*task.before, *task.after])
    return reshuffled(tuple(pooled), len(task.after))


def _change(
    metric: Metric, tasks: Sequence[TaskValues], allowed: float, p_value: float, alpha: float
) -> MeanChange:
    was = fmean(fmean(task.before) for task in tasks)
    now = fmean(fmean(task.after) for task in tasks)
    is_large = -metric.gain(now - was) > allowed + metric.tolerance
    return MeanChange(was, now, allowed, p_value, is_large, is_large and p_value <= alpha)
