"""Exact permutation tests, intervals and power. docs/comparing.md gives the reasons for each."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np
import scipy  # it loads its parts on first use, so a run with no pairs doesn't wait for them
from numpy.typing import ArrayLike, NDArray

SIGNIFICANCE, CONFIDENCE, POWER = 0.05, 0.95, 0.8

GRID_STEPS = 60  # to a unit, so that halves, thirds, quarters and fifths tie exactly
MAX_BINS = 2**16
MAX_TERMS = 400  # past this, a sum that is too fine for the bins is taken to be normal
MAX_SPLITS = 20_000  # past this, the ways to reshuffle a task's values are sampled
MAX_CLUSTERS = 1_000_000
# For a measure with no bounds. These keep the coverage of lognormal differences above 93%.
UNSEEN = 3  # how many times its largest change a small suite may have missed
SKEW = 120  # over the number of clusters, the weight of a tail that leans towards zero
_TIE = 1e-7


@dataclass(frozen=True)
class NullDistribution:
    """The values that chance alone could give a difference, in order, and how likely each is."""

    values: tuple[float, ...]
    weights: tuple[float, ...]

    @cached_property
    def cumulative(self) -> NDArray[np.float64]:
        return np.cumsum(self.weights)

    def at_most(self, value: float) -> float:
        return float(self.cumulative[max(bisect_right(self.values, value + _TIE) - 1, 0)])


def either_sign(difference: float) -> NullDistribution:
    return NullDistribution((-abs(difference), abs(difference)), (0.5, 0.5))


@lru_cache(maxsize=4096)
def reshuffled(pooled: tuple[float, ...], size: int) -> NullDistribution:
    """The mean of `size` of these values, picked at random, less the mean of the rest."""
    if math.comb(len(pooled), size) <= MAX_SPLITS:
        sums = np.fromiter(map(sum, combinations(pooled, size)), float)
    else:
        distinct, counts = np.unique(pooled, return_counts=True)
        picks = np.random.default_rng(0).multivariate_hypergeometric(counts, size, MAX_SPLITS)
        sums = picks @ distinct
    differences = sums / size - (sum(pooled) - sums) / (len(pooled) - size)
    values, ways = np.unique(differences.round(8), return_counts=True)
    return NullDistribution(tuple(values.tolist()), tuple((ways / ways.sum()).tolist()))


def p_of_sum(nulls: Sequence[NullDistribution], observed: Sequence[float]) -> float:
    """How often independent draws from `nulls` would add up to no more than `observed` does."""
    terms = [(n, x) for n, x in zip(nulls, observed, strict=True) if n.values[0] < n.values[-1]]
    if not terms:
        return 1.0
    counts, seen = Counter(null for null, _ in terms), [value for _, value in terms]
    width = sum((null.values[-1] - null.values[0]) * times for null, times in counts.items())
    steps = np.rint(np.concatenate([null.values for null in counts]) * GRID_STEPS).astype(np.int64)
    step = max(int(np.gcd.reduce(steps)), 1) / GRID_STEPS
    if len(counts) > MAX_TERMS or (len(terms) > MAX_TERMS and width / step > MAX_BINS):
        variance = sum(np.square(n.values) @ n.weights * times for n, times in counts.items())
        return float(scipy.special.ndtr(sum(seen) / math.sqrt(variance)))

    # Rounding to a grid changes the statistic a little, but its test is still exact.
    step = max(step, width / MAX_BINS)

    def on_grid(values: Sequence[float]) -> NDArray[np.int64]:
        return np.asarray(np.rint(np.round(values, 8) / step), np.int64)

    # The distribution of a sum is the convolution of its terms', which is a product of spectra.
    bins = {null: on_grid(null.values) for null in counts}
    lowest = sum(bins[null][0] * times for null, times in counts.items())
    highest = sum(bins[null][-1] * times for null, times in counts.items())
    size = 1 << int(highest - lowest).bit_length()
    spectrum = np.ones(size // 2 + 1, complex)
    for null, times in counts.items():
        histogram = np.bincount(bins[null] - bins[null][0], null.weights)
        spectrum *= np.fft.rfft(histogram, size) ** times
    reached = max(on_grid(seen).sum() - lowest, 0)
    return float(np.clip(np.fft.irfft(spectrum, size)[: reached + 1].sum(), 1e-12, 1).round(12))


def p_of_each(nulls: Sequence[NullDistribution], observed: Sequence[float]) -> list[float]:
    """How often each value would be so low, corrected for their number: Simes's rule, after Heyse.

    It divides how many values would be so unusual by chance by how many were. Unlike Bonferroni's
    correction, it charges nothing for the values that could not have been so unusual.
    """
    counts = Counter(nulls)

    def expected(p_value: float) -> float:
        return sum(
            float(null.cumulative[null.cumulative <= p_value + _TIE].max(initial=0)) * times
            for null, times in counts.items()
        )

    raw = [null.at_most(value) for null, value in zip(nulls, observed, strict=True)]
    ordered, corrected, least = sorted(raw), {}, 1.0
    for p_value in sorted(set(raw), reverse=True):
        least = min(least, expected(p_value) / bisect_right(ordered, p_value + _TIE))
        corrected[p_value] = least
    return [corrected[p_value] for p_value in raw]


def fewest_to_differ(alpha: float) -> int:
    """How many clusters must differ, all in one direction, for a p below `alpha`."""
    return math.floor(math.log2(2 / alpha)) + 1


MIN_CLUSTERS = fewest_to_differ(SIGNIFICANCE)  # for any verdict


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction, after which each p-value bounds the chance of any false finding."""
    corrected, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        floor = min(1.0, max(floor, p_values[index] * (len(p_values) - rank)))
        corrected[index] = floor
    return corrected


@dataclass(frozen=True)
class Differences:
    """Paired differences, added up within each cluster of tasks."""

    sums: NDArray[np.float64]
    sizes: NDArray[np.float64]
    span: float = math.inf  # the largest difference that one task can have
    reversal: float = math.inf  # how far one task would plausibly go against the rest
    miss_rate: float = 1 - CONFIDENCE  # of the interval

    @classmethod
    def of(
        cls,
        by_task: ArrayLike,
        clusters: ArrayLike,
        span: float = math.inf,
        reversal: float = math.inf,
    ) -> "Differences":
        _, index = np.unique(clusters, return_inverse=True)
        sums = np.bincount(index, np.asarray(by_task, float)).astype(float)
        return cls(sums.round(8), np.bincount(index).astype(float), span, min(reversal, span))

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.sizes.sum())

    @cached_property
    def p_value(self) -> float:
        """Two-sided: how often the mean would be this far from 0, were each sign a coin toss."""
        sums = (-self.sums if self.mean > 0 else self.sums).tolist()
        return min(1.0, 2 * p_of_sum(list(map(either_sign, sums)), sums))

    def interval(self, is_significant: bool) -> tuple[float, float] | None:
        """A cluster-robust t interval for the mean. None for one cluster with no `span`.

        It allows for the rare, large changes that a small suite may not hold: without that, ten
        ties would give an interval of no width. It leaves out zero only if the test has ruled out
        chance, and then its end nearer zero has only to allow for a `reversal`.
        """
        if math.isfinite(self.span):
            low, high = self._ends_with(self.span)
            near_low, near_high = self._ends_with(self.reversal)
        elif (clusters := len(self.sums)) > 1:
            low, high = self._ends_with(UNSEEN * np.abs(self.sums / self.sizes).max())
            margin = self._margin() * math.sqrt(clusters / (clusters - 1))
            lean = (self._residuals.max() + self._residuals.min()) / self.sizes.sum()
            skew = lean * SKEW / clusters
            near_low = self.mean - margin + min(skew, 0)
            near_high = self.mean + margin + max(skew, 0)
        else:
            return None
        if not is_significant:
            low, high = min(low, 0), max(high, 0)
        elif self.mean > 0:
            low = near_low
        else:
            high = near_high
        return float(max(low, -self.span)), float(min(high, self.span))

    def _ends_with(self, change: float) -> tuple[float, float]:
        """The t interval, after adding a cluster that rose by `change` and one that fell by it."""
        real, size, weight = len(self.sums), self._typical_size, self._padding
        tasks = self.sizes.sum() + 2 * weight * size
        mean = float(self.sums.sum() / tasks)
        squares = np.square(self.sums - mean * self.sizes).sum()
        squares += 2 * weight * size**2 * (change**2 + mean**2)
        squares *= 1 + (1 - weight) / max(real - 1, 1)  # with no padding, it is Student's interval
        margin = self._t(real + 2 * weight - 1) * math.sqrt(squares) / tasks
        return mean - margin, mean + margin

    @property
    def _typical_size(self) -> float:
        """Of the cluster that a task is in."""
        return float(self.sizes @ self.sizes / self.sizes.sum())

    @property
    def _padding(self) -> float:
        """The weight of each added cluster, from 1 down to 0.

        Many partial changes, as repeats give, make an interval wide enough for a rare large one
        without it. Ties don't count, nor do whole changes, which are the ones that may be too few.
        """
        how_partial = 1 - np.abs(self.sums / self.sizes) / self.span
        spreads = np.minimum(np.abs(self._residuals), np.abs(self.sums))
        return math.exp(-np.square(spreads / self._typical_size / self.span) @ how_partial)

    def _t(self, freedom: float) -> float:
        return float(scipy.special.stdtrit(freedom, 1 - self.miss_rate / 2))

    @property
    def _residuals(self) -> NDArray[np.float64]:
        return self.sums - self.mean * self.sizes

    def _margin(self) -> float:
        error = math.sqrt(np.square(self._residuals).sum()) / self.sizes.sum()
        return float(self._t(len(self.sums) - 1) * error)

    def detectable(self, alpha: float, clusters: int | None = None) -> float | None:
        """The smallest true difference that so many clusters like these would usually show."""
        clusters = clusters or len(self.sums)
        fewest = fewest_to_differ(alpha)
        if clusters < fewest:
            return None
        variance = np.square(self._residuals / self.sizes.mean()).mean()
        error = math.sqrt(variance / (clusters - 1))
        padding = self._padding ** (clusters / len(self.sums))
        padded_error = math.sqrt(variance * clusters + 2 * padding * self.reversal**2) / clusters
        for_test, for_power = scipy.special.ndtri([1 - alpha / 2, POWER])
        for_interval = self._t(clusters + 1)
        by_spread = max(for_test * error, for_interval * padded_error) + for_power * error
        moved = np.abs(self.sums / self.sizes)[self.sums != 0]
        must_move = scipy.special.gammaincinv(fewest, POWER)  # on average, to usually get `fewest`
        by_count = (moved.mean() if moved.size else self.span) * must_move / clusters
        return float(min(max(by_spread, by_count), self.span))

    def tasks_needed(self, difference: float, alpha: float) -> int:
        """How many tasks would make `difference` detectable, rounded up to two figures.

        These clusters are among them, so the rest must make up for any less that these show.
        """
        shortfall = max(difference - abs(self.mean), 0) * len(self.sums)

        def is_enough(clusters: int) -> bool:
            expected = difference - shortfall / clusters
            return (self.detectable(alpha, clusters) or math.inf) <= expected

        start = min(len(self.sums) + 1, MAX_CLUSTERS)
        tasks = bisect_left(range(MAX_CLUSTERS), True, start, key=is_enough) * self.sizes.mean()
        unit = 10 ** max(int(math.log10(tasks)) - 1, 0)
        return int(math.ceil(tasks / unit) * unit)


def t_margin(one: Sequence[float], other: Sequence[float]) -> float:
    """How far apart the means of two samples may lie by chance, by Student's t."""
    freedom = len(one) + len(other) - 2
    if freedom < 1:
        return math.inf
    variance = sum(np.var(sample) * len(sample) for sample in (one, other)) / freedom
    error = math.sqrt(variance * (1 / len(one) + 1 / len(other)))
    return float(scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * error)


def pass_at_and_hat(trials: int, passes: int, k: int) -> tuple[float, float]:
    """pass@k and pass^k: unbiased chances that any of `k` tries passes, and that all do."""
    ways = math.comb(trials, k)
    return 1 - math.comb(trials - passes, k) / ways, math.comb(passes, k) / ways
