"""The gate's check of whether a rule is followed, or a skill loaded, less often than before."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from statistics import fmean

from skillbench.analysis.gate.baseline import ArmRecord, TaskRecord
from skillbench.analysis.gate.result import Behaviour, GatedBehaviour
from skillbench.analysis.metrics import SCORE, TaskValues, overall_change, smallest_p
from skillbench.analysis.statistics import holm

ALPHA = 0.025  # the chance of a false alarm from any of them
LOST = 50  # points: past this, a fall on several tasks is no pass, even if it might be chance


@dataclass(frozen=True)
class _Measure:
    kind: Behaviour
    name: str
    tasks: list[TaskValues]


class BehaviourCheck:
    """One arm of a run against its record. `arms` share the chance of a false alarm."""

    def __init__(self, base: ArmRecord, run: ArmRecord, arms: int) -> None:
        self._base, self._alpha = base, ALPHA / arms
        kinds: list[Behaviour] = ["rule", "pickup"]
        measures = [
            _Measure(kind, name, list(_paired(base, run, kind, name)))
            for kind in kinds
            for name in sorted({name for task in base.tasks.values() for name in task.marks(kind)})
        ]
        self._measures = [measure for measure in measures if measure.tasks]
        self.unchecked = [measure.name for measure in measures if not measure.tasks]
        # The others can't raise a false alarm, and so cost the rest nothing.
        self._family = [m for m in self._measures if smallest_p(SCORE, m.tasks) <= self._alpha]

    @property
    def can_fail_by_chance(self) -> bool:
        return bool(self._family)

    def results(self, threshold: float, is_exact: bool) -> list[GatedBehaviour]:
        """The largest fall first. If neither side shows noise, one that is lost needs no test."""
        changes = [overall_change(SCORE, m.tasks, threshold, self._alpha) for m in self._measures]
        p_values = [change.p_value for change in changes]
        family = [self._measures.index(measure) for measure in self._family]
        for index, p_value in zip(family, holm([p_values[n] for n in family]), strict=True):
            p_values[index] = p_value
        found = []
        for measure, change, p_value in zip(self._measures, changes, p_values, strict=True):
            fallen = sum(fmean(task.after) < fmean(task.before) for task in measure.tasks)
            is_several = fallen >= min(2, len(self._base.tasks))
            is_lost = change.is_large and change.was - change.now > LOST and is_several
            failed = (change.is_large and p_value <= self._alpha) or (is_lost and is_exact)
            figures = len(measure.tasks), change.was, change.now, p_value
            found.append(GatedBehaviour(measure.kind, measure.name, *figures, is_lost, failed))
        return sorted(found, key=lambda each: each.now - each.was)


def changed_rules(base: ArmRecord, run: ArmRecord) -> list[str]:
    """The baseline's rules that the run lacks, or has in another version."""
    return [name for name, version in base.rules.items() if run.rules.get(name) != version]


def fallen_checks(was: TaskRecord, now: TaskRecord) -> list[str]:
    """Those of a hand-written task's own checks that passed less often."""
    shares = {name: (share, now.checks.get(name, share)) for name, share in was.checks.items()}
    return [
        f"{name}: passed in {before:.0%}, now {after:.0%}"
        for name, (before, after) in shares.items()
        if after < before
    ]


def _paired(base: ArmRecord, run: ArmRecord, kind: Behaviour, name: str) -> Iterator[TaskValues]:
    """Any edit to a prompt moves mined tasks at random, so those change sides by cluster.

    That is no fair toss between unequal numbers of repeats, which are reshuffled instead.
    """
    for task_id, new in run.tasks.items():
        old = base.tasks[task_id]
        new = old if new.is_copy_of(old) else new
        before, after = (_points(side.marks(kind).get(name, "")) for side in (old, new))
        is_sample = bool(old.miner) and len(old.scores) == len(new.scores)
        if before and after:
            cluster = old.cluster if is_sample and old.cluster else f" {task_id}"
            yield TaskValues(before, after, cluster, is_whole=is_sample or new is old)


def _points(marks: Collection[str]) -> list[float]:
    return [100.0 * (mark == "1") for mark in marks]
