"""Hold one run to a baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd
from pydantic import Field

from skillbench.analysis.changes import differences
from skillbench.analysis.gate.baseline import ArmRecord, Baseline
from skillbench.analysis.gate.bits import BitsCase
from skillbench.analysis.gate.comparability import counterpart, losses, obstacles, why_absent
from skillbench.analysis.gate.drops import Drop, Scores, can_fail, find_drops
from skillbench.analysis.gate.ruling import ArmRuling, BitsRuling, Gate, TaskRuling
from skillbench.analysis.grouping import Group
from skillbench.errors import SkillbenchError
from skillbench.storage import Record
from skillbench.text import count, some

COSTS = ("tokens", "seconds", "calls")
_TOOTHLESS = "Even a score of zero would have passed. Add tasks or repeats, or lessen the noise."


class Limits(Record):
    """The threshold is in points, and the rest are percentages."""

    threshold: float = Field(3, ge=0, le=100)
    max_errors: float = Field(10, ge=0, lt=100)
    max_token_growth: float | None = Field(None, ge=0)
    max_time_growth: float | None = Field(None, ge=0)
    max_call_growth: float | None = Field(None, ge=0)
    max_bits_growth: float | None = Field(None, ge=0, allow_inf_nan=False)

    @property
    def growth(self) -> dict[str, float]:
        given = (self.max_token_growth, self.max_time_growth, self.max_call_growth)
        return {cost: most for cost, most in zip(COSTS, given, strict=True) if most is not None}


@dataclass(frozen=True)
class GateCheck:
    baseline: Baseline
    trials: pd.DataFrame
    limits: Limits
    arm: str | None = None  # its name in the run, or in the baseline
    reruns: Mapping[str, Scores] = field(default_factory=dict)  # by the baseline's arm

    def cases(self) -> list[tuple[ArmRecord, Group | None]]:
        """Each of the baseline's arms, with the run's."""
        cases = [
            (base, counterpart(base, self.baseline, self.trials)) for base in self.baseline.arms
        ]
        if self.arm is None:
            return cases
        chosen = [case for case in cases if case[1] and case[1].arm == self.arm]
        chosen = chosen or [case for case in cases if case[0].arm == self.arm]
        if not chosen:
            names = ", ".join(base.arm for base in self.baseline.arms)
            raise SkillbenchError(f"The baseline has no arm {self.arm!r}. It has: {names}.")
        return chosen

    def decide(self) -> Gate:
        cases = self.cases()
        others = sorted(set(self.trials["arm"]) - {group.arm for _, group in cases if group})
        notes = [f"Not in the baseline: {some(others)}."] if others and not self.arm else []
        return Gate([self._rule(base, group, len(cases)) for base, group in cases], notes)

    def _rule(self, base: ArmRecord, group: Group | None, arms: int) -> ArmRuling:
        if group is None or (group.bits if group.is_quick else group.scored).empty:
            why = why_absent(base, group, self.trials)
            return ArmRuling(base.arm, base.arm, "not comparable", [why])
        run, limit = ArmRecord.of(group, may_repeat=base.repeatable), self.limits.max_bits_growth
        tasks_run = self.trials.loc[self.trials["arm"] == group.arm, "task_id"]
        new = sorted(set(tasks_run) - base.tasks.keys())
        changed = differences(base.setup, run.setup)
        ruling = ArmRuling(group.arm, base.arm, "passed", [], changed=changed, new_tasks=new)
        bits = BitsCase(base, run, dict(group.rows[["task_id", "commit"]].values), arms)
        if problems := list(self._problems(base, run, group, bits)):
            return replace(ruling, status="not comparable", reasons=problems)

        if base.is_quick or run.is_quick:
            ruling = replace(ruling, notes=["Only fix_bits were checked, and no scores."])
        else:
            ruling = self._on_scores(ruling, base, run, group, arms)
        if limit is not None:
            ruling = _with_bits(ruling, bits.rule(limit))
        return replace(ruling, status="regression" if ruling.reasons else "passed")

    def _problems(
        self, base: ArmRecord, run: ArmRecord, group: Group, bits: BitsCase
    ) -> Iterator[str]:
        limits = self.limits
        yield from obstacles(base, run, group)
        if not (base.is_quick or run.is_quick):
            yield from losses(base, run, group, limits.max_errors)
        elif limits.max_bits_growth is None:
            side = "run" if run.is_quick else "baseline"
            yield f"The {side} has only fix_bits, and no scores. --max-bits-growth gates on those."
        if limits.max_bits_growth is not None:
            yield from bits.obstacles(limits.max_errors)
        for cost in sorted(limits.growth.keys() - _growth(base, run).keys()):
            yield f"There is a limit on {cost}, but the baseline or the run records none."

    def _on_scores(
        self, ruling: ArmRuling, base: ArmRecord, run: ArmRecord, group: Group, arms: int
    ) -> ArmRuling:
        limits, reruns = self.limits, self.reruns.get(base.arm, {})
        # A few of the baseline's own trials may average less than all of them, and mean nothing.
        copies = {
            name: old
            for name, old in base.tasks.items()
            if name in run.tasks and name not in reruns and old.holds(run.tasks[name])
        }
        run = run.model_copy(update={"tasks": run.tasks | copies})
        scores = {name: reruns.get(name, task.scores) for name, task in run.tasks.items()}
        suite, drops = find_drops(base, scores, limits.threshold, arms, copies.keys())
        tasks = sorted(_task_rulings(base, group, drops), key=lambda t: (-t.drop, t.task_id))
        growth = _growth(base, run)
        over = [
            cost for cost, most in limits.growth.items() if 100 * growth.get(cost, 0) > most + 1e-6
        ]
        reasons = list(_reasons(suite, tasks))
        reasons += (f"Growth in {cost} is {growth[cost]:.0%}, past its limit." for cost in over)
        notes = list(_notes(base, run, suite, list(reruns), len(copies)))
        if (group.rows["pinned"].str.lower() == "false").any():
            notes.append("The model is not pinned, so any change may be its own.")
        if not reasons and not can_fail(base, scores, limits.threshold, arms):
            notes.append(_TOOTHLESS)
        return replace(
            ruling,
            reasons=reasons,
            was=suite.was,
            now=suite.now,
            allowed=suite.allowed,
            p_value=None if base.is_exact else suite.p_value,
            failed=suite.failed,
            tasks=tasks,
            growth=growth,
            over_limit=over,
            notes=notes,
        )


def _with_bits(ruling: ArmRuling, bits: BitsRuling) -> ArmRuling:
    reasons = [f"fix_bits, a proxy, rose from {bits.was:.4f} to {bits.now:.4f}."] * bits.failed
    notes = [f"Not checked, for lack of fix_bits: {some(bits.unchecked)}."] * bool(bits.unchecked)
    return replace(
        ruling, fix_bits=bits, reasons=ruling.reasons + reasons, notes=ruling.notes + notes
    )


def _growth(base: ArmRecord, run: ArmRecord) -> dict[str, float]:
    found = {}
    for cost in COSTS:
        pairs = [[getattr(side.tasks[name], cost) for side in (base, run)] for name in run.tasks]
        known = [pair for pair in pairs if None not in pair]
        if before := sum(old for old, _ in known):
            found[cost] = sum(new for _, new in known) / before - 1
    return found


def _task_rulings(base: ArmRecord, group: Group, drops: dict[str, Drop]) -> Iterator[TaskRuling]:
    modes: dict[str, set[str]] = {name: set() for name in drops}
    skills = {name: set(base.tasks[name].skills.split(";")) for name in drops}
    for name, mode, loaded in group.scored[["task_id", "failure_mode", "skills_loaded"]].to_numpy():
        modes[name].add(mode)
        skills[name].update(loaded.split(";"))
    for name, drop in drops.items():
        yield TaskRuling(
            task_id=name,
            was=drop.was,
            now=drop.now,
            dead_band=base.tasks[name].dead_band,
            p_value=drop.p_value,
            failed=drop.failed,
            skills=sorted(skills[name] - {""} or {group.facts["skills"]} - {""}),
            failure_modes=sorted(modes[name] - {""}),
        )


def _reasons(suite: Drop, tasks: Sequence[TaskRuling]) -> Iterator[str]:
    if suite.failed:
        yield f"The score fell from {suite.was:.1f} to {suite.now:.1f}."
    if failed := [task.task_id for task in tasks if task.failed]:
        yield f"{count(len(failed), 'task')} fell beyond noise: {some(failed)}."


def _notes(
    base: ArmRecord, run: ArmRecord, suite: Drop, rerun: list[str], copies: int
) -> Iterator[str]:
    if copies:
        yield f"Unchanged, being copies of the baseline's own trials: {count(copies, 'task')}."
    if unchecked := sorted(base.tasks.keys() - run.tasks.keys()):
        yield f"Not checked, for errors: {some(unchecked)}."
    if rerun:
        yield f"Run again, and judged on that: {some(rerun)}."
    if suite.is_large and not suite.failed:
        yield f"Chance could explain this drop (p = {suite.p_value:.2g}). More repeats would tell."
    if "pin_sha256" in base.setup and "pin_sha256" not in run.setup:
        yield "The run records no pin, so that was not checked."
