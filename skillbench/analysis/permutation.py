"""Exact permutation tests, for any statistic that is a sum of independent terms."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

STEPS = 60  # to a point, so that halves, thirds, quarters and fifths tie exactly
MAX_BINS = 2**16
MAX_TERMS = 400  # past this, and too fine for the bins, a sum is as good as normal
MAX_SPLITS = 20_000  # past this, a task's splits are sampled
_TIE = 1e-7


@dataclass(frozen=True)
class Chance:
    """The values that one term could have taken by chance, in order, and how likely each is."""

    values: tuple[float, ...]
    weights: tuple[float, ...]

    @cached_property
    def cumulative(self) -> NDArray[np.float64]:
        return np.cumsum(self.weights)

    def at_most(self, value: float) -> float:
        return float(self.cumulative[max(bisect_right(self.values, value + _TIE) - 1, 0)])


def either_sign(value: float) -> Chance:
    return Chance((-abs(value), abs(value)), (0.5, 0.5))


@lru_cache(maxsize=4096)
def reshuffled(pooled: tuple[float, ...], size: int) -> Chance:
    """The mean of `size` of these scores, less the mean of the rest."""
    if math.comb(len(pooled), size) <= MAX_SPLITS:
        sums = np.fromiter(map(sum, combinations(pooled, size)), float)
    else:
        scores, counts = np.unique(pooled, return_counts=True)
        sums = (
            np.random.default_rng(0).multivariate_hypergeometric(counts, size, MAX_SPLITS) @ scores
        )
    changes = sums / size - (sum(pooled) - sums) / (len(pooled) - size)
    values, ways = np.unique(changes.round(8), return_counts=True)
    return Chance(tuple(values.tolist()), tuple((ways / ways.sum()).tolist()))


def sum_at_most(chances: Sequence[Chance], observed: Sequence[float]) -> float:
    """How often the terms would add up to no more than they did."""
    terms = [(c, x) for c, x in zip(chances, observed, strict=True) if c.values[0] < c.values[-1]]
    kinds = Counter(chance for chance, _ in terms)
    if not kinds:
        return 1.0
    width = sum((kind.values[-1] - kind.values[0]) * times for kind, times in kinds.items())
    whole = np.rint(np.concatenate([kind.values for kind in kinds]) * STEPS).astype(np.int64)
    step = max(int(np.gcd.reduce(whole)), 1) / STEPS
    if len(kinds) > MAX_TERMS or (len(terms) > MAX_TERMS and width / step > MAX_BINS):
        variance = sum(np.square(kind.values) @ kind.weights * n for kind, n in kinds.items())
        return NormalDist(0, math.sqrt(variance)).cdf(sum(x for _, x in terms))

    # Rounding to a grid changes the statistic a little, but not the exactness of its test.
    step = max(step, width / MAX_BINS)

    def on_grid(values: Sequence[float]) -> NDArray[np.int64]:
        return np.asarray(np.rint(np.round(values, 8) / step), np.int64)

    places = {kind: on_grid(kind.values) for kind in kinds}
    size = 1 << int(sum(np.ptp(places[kind]) * n for kind, n in kinds.items())).bit_length()
    spectrum = np.ones(size // 2 + 1, complex)
    for kind, times in kinds.items():
        spectrum *= (
            np.fft.rfft(np.bincount(places[kind] - places[kind][0], kind.weights), size) ** times
        )
    reached = on_grid([x for _, x in terms]).sum() - sum(places[k][0] * n for k, n in kinds.items())
    return float(
        np.clip(np.fft.irfft(spectrum, size)[: max(reached, 0) + 1].sum(), 1e-12, 1).round(12)
    )


def each_at_most(chances: Sequence[Chance], observed: Sequence[float]) -> list[float]:
    """Each term's p-value, corrected for there being many: Simes's rule, in Heyse's form.

    It sets how many terms would be so unusually low by chance against how many were. Unlike
    Bonferroni's, it pays nothing for terms that could not have been, and one low term is no
    excuse for another.
    """
    kinds = Counter(chances)

    def expected(p_value: float) -> float:
        reachable = ((k.cumulative[k.cumulative <= p_value + _TIE], n) for k, n in kinds.items())
        return sum(float(below.max(initial=0)) * times for below, times in reachable)

    own = [chance.at_most(value) for chance, value in zip(chances, observed, strict=True)]
    ordered, corrected, least = sorted(own), {}, 1.0
    for p_value in sorted(set(own), reverse=True):
        least = min(least, expected(p_value) / bisect_right(ordered, p_value + _TIE))
        corrected[p_value] = least
    return [corrected[p_value] for p_value in own]
