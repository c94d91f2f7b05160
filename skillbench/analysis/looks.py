"""How strict a test must be, when its data came in several sittings and could be seen after each.

Someone who resumes a run until it says something gets several chances of a false verdict. Each
look therefore spends a share of the error rate, and the shares add up to 1 however many there are.
This is the alpha spending of group sequential trials.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy
from numpy.typing import NDArray

from skillbench.analysis.statistics import SIGNIFICANCE

FIRST_SHARE = 0.8  # look k > 1 gets 1 / (k (k - 1)) of the rest
MAX_LOOKS = 20  # ignoring the overlap with earlier ones only makes the test stricter
GRID_CELLS = 160


@dataclass(frozen=True)
class Looks:
    """`sizes` is the number of trials at each look, or None if the rows name no sitting."""

    sizes: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.sizes or ())

    def then(self, size: int) -> "Looks":
        return self if self.sizes is None else Looks((*self.sizes, size))

    def level(self, alpha: float) -> float:
        """The p that the last look must beat, for a false verdict at any look to be this likely."""
        return alpha if self.sizes is None else _level(self.sizes, alpha)

    @property
    def miss_rate(self) -> float:
        """How often the last look's interval may miss the truth."""
        return self.level(SIGNIFICANCE) if len(self) > 1 else SIGNIFICANCE


@lru_cache(maxsize=1024)
def _level(sizes: tuple[int, ...], alpha: float) -> float:
    """Looks share their data, so one that spends little can still have a fair level.

    It follows the distribution of the z statistic, among the runs that have had no verdict yet.
    """
    level, before = FIRST_SHARE * alpha, 0
    values, chances = np.zeros(1), np.ones(1)
    for look, size in list(enumerate(sizes, start=1))[-MAX_LOOKS:]:
        share = FIRST_SHARE if look == 1 else (1 - FIRST_SHARE) / (look * (look - 1))
        centres, spread = values * math.sqrt(before / size), math.sqrt(1 - before / size)
        bound = _bound(centres, chances, spread, share * alpha)
        level = min(2 * float(scipy.special.ndtr(-bound)), FIRST_SHARE * alpha)
        edges = np.linspace(-bound, bound, GRID_CELLS + 1)
        below = chances @ scipy.special.ndtr((edges - centres[:, None]) / spread)
        values, chances, before = (edges[1:] + edges[:-1]) / 2, np.diff(below), size
    return round(level, 12)


def _bound(
    centres: NDArray[np.float64], chances: NDArray[np.float64], spread: float, chance: float
) -> float:
    """How far from zero this symmetric mixture of normals falls, with just this chance."""
    low, high = 0.0, 10.0
    while high - low > 1e-12:
        middle = (low + high) / 2
        is_far = 2 * chances @ scipy.special.ndtr((centres - middle) / spread) < chance
        low, high = (low, middle) if is_far else (middle, high)
    return high
