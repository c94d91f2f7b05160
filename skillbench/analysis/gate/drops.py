"""Has a score dropped by more than the threshold, and more than noise explains?"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from skillbench.analysis.permutation import each_at_most, either_sign, reshuffled, sum_at_most

if TYPE_CHECKING:
    from skillbench.analysis.gate.baseline import ArmRecord

# With no real change, the gate is wrong about this often at most: the two added up.
ALPHA_SUITE, ALPHA_TASKS = 0.025, 0.02
_ROUNDING = 1e-3

Scores = Mapping[str, Sequence[float]]  # by task


@dataclass(frozen=True)
class Drop:
    was: float
    now: float
    allowed: float
    p_value: float
    is_real: bool

    @property
    def is_large(self) -> bool:
        return self.was - self.now > self.allowed + _ROUNDING

    @property
    def failed(self) -> bool:
        return self.is_large and self.is_real


def find_drops(
    base: "ArmRecord", scores: Scores, threshold: float, arms: int = 1, copied: Collection[str] = ()
) -> tuple[Drop, dict[str, Drop]]:
    """The suite's drop, and each task's. The chance of a false alarm is shared among `arms`.

    If nothing has changed, each of a task's scores was as likely to fall in one run as the other.
    But a task whose trials were all `copied` from the baseline had no chance to move.
    """
    tasks, is_exact = [(base.tasks[name], now) for name, now in scores.items()], base.is_exact
    chances = [
        either_sign(0)
        if name in copied
        else reshuffled(tuple(sorted([*old.scores, *now])), len(now))
        for name, (old, now) in zip(scores, tasks, strict=True)
    ]
    changes = [fmean(now) - old.score for old, now in tasks]

    def drop(was: float, now: float, dead_band: float, p_value: float, alpha: float) -> Drop:
        return Drop(
            was, now, max(threshold, dead_band), p_value, is_exact or p_value <= alpha / arms
        )

    p_values = each_at_most(chances, changes)
    each = {
        name: drop(old.score, fmean(now), old.dead_band, p_value, ALPHA_TASKS)
        for name, (old, now), p_value in zip(scores, tasks, p_values, strict=True)
    }
    was, now = fmean(d.was for d in each.values()), fmean(d.now for d in each.values())
    return drop(was, now, base.dead_band, sum_at_most(chances, changes), ALPHA_SUITE), each


def can_fail(base: "ArmRecord", like: Scores, threshold: float, arms: int = 1) -> bool:
    """Whether a run with as many scores as `like` would fail if they were all zero."""
    zeros = {name: [0.0] * len(scores) for name, scores in like.items()}
    suite, tasks = find_drops(base, zeros, threshold, arms)
    return any(drop.failed for drop in (suite, *tasks.values()))
