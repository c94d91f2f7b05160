"""Commits, mutants and hand-written tasks apart, since a model can be far better at one of them.

These figures have no interval and no verdict: with a test for each part, chance would win one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from skillbench.analysis.arms import ArmTrials
from skillbench.analysis.metrics import SCORE, PairedTasks
from skillbench.analysis.mix import sort_of


@dataclass(frozen=True)
class OriginSummary:
    """How an arm did on the tasks of one origin."""

    arm: str
    origin: str  # as in a pair's `mix`
    tasks: int
    pass_rate: float  # 0 to 1
    score: float  # 0 to 100


@dataclass(frozen=True)
class OriginPair:
    """`arm` against another on the tasks of one origin that both have, in points of score."""

    arm: str
    against: str
    origin: str
    tasks: int
    difference: float


def origin_summaries(arm: ArmTrials) -> Iterator[OriginSummary]:
    for origin, part in _by_origin(arm).items():
        pass_rate, score = map(float, part.by_task[["passed", "score"]].mean())
        yield OriginSummary(arm.label, origin, len(part.by_task), pass_rate, score)


def origin_pairs(arm: ArmTrials, base: ArmTrials) -> Iterator[OriginPair]:
    for origin, part in _by_origin(arm).items():
        if paired := PairedTasks(SCORE, part, base):
            difference = float(paired.changes.mean())
            yield OriginPair(arm.label, base.label, origin, len(paired), difference)


def origin_by_task(arms: Iterable[ArmTrials]) -> dict[str, str]:
    return {str(task): sort_of(x) for arm in arms for task, x in arm.origins["miner"].items()}


def _by_origin(arm: ArmTrials) -> dict[str, ArmTrials]:
    parts = arm.scored.groupby(arm.scored["task_id"].map(origin_by_task([arm])))
    return {str(origin): replace(arm, rows=rows) for origin, rows in parts}
