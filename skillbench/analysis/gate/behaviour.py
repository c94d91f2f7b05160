"""The gate's check of whether a rule is followed, or a skill loaded, less often than before."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from statistics import fmean

from skillbench.analysis.arms import ArmTrials
from skillbench.analysis.gate.baseline import ArmRecord, TaskRecord
from skillbench.analysis.gate.result import Behaviour, GatedBehaviour
from skillbench.analysis.metrics import SCORE, TaskValues, overall_change, smallest_p
from skillbench.analysis.rules import RuleTrials
from skillbench.analysis.statistics import holm

ALPHA = 0.025  # the chance of a false alarm from any of them
LOST, SEVERAL = 50, 3  # a fall of more points, on that many tasks, is no pass even if it is chance
MANY_TASKS = 10  # hand-written ones: enough to be tested as a sample, as mined ones are


@dataclass(frozen=True)
class _Measure:
    kind: Behaviour
    name: str
    tasks: list[TaskValues]


class BehaviourCheck:
    """An `arm`, whose record is `run`, against `base`. `arms` share the chance of a false alarm."""

    def __init__(self, base: ArmRecord, run: ArmRecord, arm: ArmTrials, arms: int) -> None:
        self._base, self._run, self._arm, self._alpha = base, run, arm, ALPHA / arms
        skills = {skill for task in base.tasks.values() for skill in task.loaded}
        names: dict[Behaviour, Collection[str]] = {"rule": base.rules, "pickup": skills}
        measures = [
            _Measure(kind, name, list(self._paired(kind, name)))
            for kind in names
            for name in sorted(names[kind])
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
        is_exact = is_exact and not any(
            len(set(task.before)) > 1 or fmean(task.after) > fmean(task.before)
            for measure in self._measures
            for task in measure.tasks
        )
        changes = [overall_change(SCORE, m.tasks, threshold, self._alpha) for m in self._measures]
        p_values = [change.p_value for change in changes]
        family = [self._measures.index(measure) for measure in self._family]
        for index, p_value in zip(family, holm([p_values[n] for n in family]), strict=True):
            p_values[index] = p_value
        found = []
        for measure, change, p_value in zip(self._measures, changes, p_values, strict=True):
            fallen = sum(fmean(task.after) < fmean(task.before) for task in measure.tasks)
            is_several = fallen >= min(SEVERAL, len(self._base.tasks))
            is_lost = change.is_large and change.was - change.now > LOST and is_several
            failed = (change.is_large and p_value <= self._alpha) or (is_lost and is_exact)
            figures = len(measure.tasks), change.was, change.now, p_value
            found.append(GatedBehaviour(measure.kind, measure.name, *figures, is_lost, failed))
        return sorted(found, key=lambda each: each.now - each.was)

    def unseen_rules(self) -> Iterator[str]:
        """Those that are now unknown on most of the tasks where the baseline could see them."""
        for name, version in self._base.rules.items():
            own = RuleTrials(name, version, self._arm)
            unknown = set(own.rows.loc[own.results == "unknown", "task_id"])
            unknown -= {task_id for task_id, task in self._run.tasks.items() if name in task.rules}
            seen = {task_id for task_id, task in self._base.tasks.items() if name in task.rules}
            if 2 * len(seen & unknown) > len(seen):
                yield name

    def _paired(self, kind: Behaviour, name: str) -> Iterator[TaskValues]:
        """Any edit to a prompt moves tasks at random, so a sample changes sides by cluster."""
        base = self._base.tasks
        is_many = sum(name in task.marks(kind) for task in base.values()) >= MANY_TASKS
        for task_id, new in self._run.tasks.items():
            old = base[task_id]
            new = old if new.is_copy_of(old) else new
            before, after = (side.marks(kind).get(name, "") for side in (old, new))
            if kind == "pickup" and before and not after:
                after = self._loads_without_catalog(task_id, name)
            is_sample = is_many or bool(old.miner)
            if is_sample and len(old.scores) != len(new.scores):  # that would be no fair toss
                before, after = before[: len(after)], after[: len(before)]
            if before and after:
                cluster = old.cluster if is_sample and old.cluster else f" {task_id}"
                yield TaskValues(_points(before), _points(after), cluster, is_sample or new is old)

    def _loads_without_catalog(self, task_id: str, skill: str) -> str:
        """Marks for a skill that is now forced, hidden or gone. Another agent may not tell us."""
        if self._base.setup.get("agent") != self._run.setup.get("agent"):
            return ""
        cells = self._arm.scored.loc[self._arm.scored["task_id"] == task_id, "skills_loaded"]
        return "".join(str(int(skill in cell.split(";"))) for cell in cells)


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


def _points(marks: Collection[str]) -> list[float]:
    return [100.0 * (mark == "1") for mark in marks]
