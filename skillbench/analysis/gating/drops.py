"""Has a score dropped by more than the threshold, and more than noise explains?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from skillbench.analysis.gating.baseline import ArmRecord
from skillbench.analysis.permutation import each_at_most, reshuffled, sum_at_most

# With no real change, these add up to the most that the gate can be wrong.
ALPHA_SUITE, ALPHA_TASKS = 0.025, 0.02
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Drop:
    was: float
    now: float
    allowed: float
    p_value: float
    failed: bool


def find_drops(
    base: ArmRecord, scores: Mapping[str, Sequence[float]], threshold: float, arms: int = 1
) -> tuple[Drop, dict[str, Drop]]:
    """The suite's drop, and each task's. The chance of a false alarm is shared among `arms`.

    If nothing has changed, each of a task's scores was as likely to fall in one run as the other.
    """
    tasks = [(base.tasks[name], now) for name, now in scores.items()]
    chances = [reshuffled(tuple(sorted([*old.scores, *now])), len(now)) for old, now in tasks]
    changes = [fmean(now) - old.score for old, now in tasks]
    is_exact = base.is_exact

    def drop(was: float, now: float, dead_band: float, p_value: float, alpha: float) -> Drop:
        allowed = max(threshold, dead_band)
        is_real = is_exact or p_value <= alpha / arms
        return Drop(was, now, allowed, p_value, was - now > allowed + _ROUNDING and is_real)

    each = {
        name: drop(old.score, fmean(now), old.dead_band, p_value, ALPHA_TASKS)
        for name, (old, now), p_value in zip(
            scores, tasks, each_at_most(chances, changes), strict=True
        )
    }
    was, now = fmean(d.was for d in each.values()), fmean(d.now for d in each.values())
    return drop(was, now, base.dead_band, sum_at_most(chances, changes), ALPHA_SUITE), each
