"""What a set of paired differences shows. docs/comparing.md gives the reasons."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads its parts on first use, so a run with no pairs doesn't wait for them
from numpy.typing import ArrayLike, NDArray

from skillbench.analysis.permutation import either_sign, sum_at_most

SIGNIFICANCE, CONFIDENCE, POWER = 0.05, 0.95, 0.8
SPAN = 100.0  # the most that a score can move
MAX_CLUSTERS = 1_000_000


@dataclass(frozen=True)
class Differences:
    """One arm's scores less another's, added up within each cluster of tasks."""

    sums: NDArray[np.float64]
    sizes: NDArray[np.float64]

    @classmethod
    def of(cls, changes: ArrayLike, clusters: ArrayLike) -> "Differences":
        _, index = np.unique(clusters, return_inverse=True)
        sums = np.bincount(index, np.asarray(changes, float)).astype(float)
        return cls(sums.round(8), np.bincount(index).astype(float))

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.sizes.sum())

    @property
    def p_value(self) -> float:
        """Two-sided: how often the mean would be this far from 0, were each sign a coin toss."""
        return min(1.0, 2 * _chance_of_at_most(self.sums * (-1 if self.mean > 0 else 1)))

    @property
    def chance_of_rising(self) -> float:
        """One-sided: how often the mean would be this high."""
        return _chance_of_at_most(-self.sums)

    @property
    def interval(self) -> tuple[float, float]:
        """A t interval, after adding one cluster won outright and one lost.

        Those stand for the rare, large changes that a small suite may not hold. Without them,
        ten ties would give an interval of no width.
        """
        typical = float(self.sizes @ self.sizes / self.sizes.sum())
        sums = np.append(self.sums, [SPAN * typical, -SPAN * typical])
        sizes = np.append(self.sizes, [typical, typical])
        padded = Differences(sums, sizes)
        return max(padded.mean - padded._reach, -SPAN), min(padded.mean + padded._reach, SPAN)

    @property
    def plain_interval(self) -> tuple[float, float] | None:
        """A t interval for a measure that moves a little on every task. One cluster has none."""
        if (clusters := len(self.sums)) < 2:
            return None
        reach = self._reach * math.sqrt(clusters / (clusters - 1))
        return self.mean - reach, self.mean + reach

    @property
    def _reach(self) -> float:
        error = math.sqrt(np.square(self.sums - self.mean * self.sizes).sum()) / self.sizes.sum()
        return float(scipy.special.stdtrit(len(self.sums) - 1, (1 + CONFIDENCE) / 2) * error)

    def detectable(self, alpha: float, clusters: int | None = None) -> float | None:
        """The smallest true difference that this many clusters like ours would usually show."""
        clusters = clusters or len(self.sums)
        fewest = math.floor(math.log2(2 / alpha)) + 1  # that must differ, all in one direction
        if clusters < fewest:
            return None
        size = self.sizes.mean()
        variance = np.square((self.sums - self.mean * self.sizes) / size).mean()
        errors = scipy.special.ndtri([1 - alpha / 2, POWER]).sum()
        by_spread = errors * math.sqrt(variance / (clusters - 1))
        moved = np.abs(self.sums / self.sizes)[self.sums != 0]
        expected = scipy.special.gammaincinv(fewest, POWER)  # so that `fewest` usually turn up
        by_count = (moved.mean() if moved.size else SPAN) * expected / clusters
        return float(min(max(by_spread, by_count), SPAN))

    def tasks_needed(self, difference: float, alpha: float) -> int:
        def is_enough(clusters: int) -> bool:
            return (self.detectable(alpha, clusters) or math.inf) <= difference

        start = len(self.sums) + 1
        clusters = bisect_left(range(MAX_CLUSTERS), True, min(start, MAX_CLUSTERS), key=is_enough)
        tasks = clusters * self.sizes.mean()
        unit = 10 ** max(int(math.log10(tasks)) - 1, 0)  # two figures are all that it deserves
        return int(math.ceil(tasks / unit) * unit)


def _chance_of_at_most(sums: NDArray[np.float64]) -> float:
    return sum_at_most(list(map(either_sign, sums.tolist())), sums.tolist())


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected, so that the chance of any false finding among them all is what each says."""
    corrected, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[index] = floor = min(1.0, max(floor, p_values[index] * (len(p_values) - rank)))
    return corrected


def pass_at_and_hat(trials: int, passes: int, k: int) -> tuple[float, float]:
    """Unbiased chances that any of `k` tries passes, and that all do."""
    ways = math.comb(trials, k)
    return 1 - math.comb(trials - passes, k) / ways, math.comb(passes, k) / ways
