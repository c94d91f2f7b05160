"""Hold one run to a baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import Field

from skillbench.analysis.changes import differences
from skillbench.analysis.gating.baseline import SETTINGS, ArmRecord, Baseline
from skillbench.analysis.gating.drops import Drop, find_drops
from skillbench.analysis.gating.ruling import ArmRuling, Gate, TaskRuling
from skillbench.analysis.grouping import IDENTITY, Group
from skillbench.errors import SkillbenchError
from skillbench.storage import Record
from skillbench.text import count, some

PIN = ("model", "engine", "back end", "model settings")
_COSTS = {"tokens": "max_token_growth", "seconds": "max_time_growth", "calls": "max_call_growth"}

Reruns = Mapping[str, Sequence[float]]  # scores by task, to stand in for the run's


class Limits(Record):
    """The threshold is in points, and the rest are percentages."""

    threshold: float = Field(3, ge=0, le=100)
    max_errors: float = Field(10, ge=0, lt=100)
    max_token_growth: float | None = Field(None, ge=0)
    max_time_growth: float | None = Field(None, ge=0)
    max_call_growth: float | None = Field(None, ge=0)


@dataclass(frozen=True)
class Hearing:
    baseline: Baseline
    groups: list[Group]
    limits: Limits
    arm: str | None = None
    cleared: Mapping[str, Reruns] = field(default_factory=dict)  # by the baseline's arm

    @property
    def cases(self) -> list[tuple[ArmRecord, Group | None]]:
        """Each of the baseline's arms, with the run's. `arm` may be its name in either."""
        cases = [(base, self._counterpart(base)) for base in self.baseline.arms]
        if self.arm is None:
            return cases
        chosen = [case for case in cases if case[1] and case[1].arm == self.arm]
        chosen = chosen or [case for case in cases if case[0].arm == self.arm]
        own = [group for group in self.groups if group.arm == self.arm]
        if not chosen and own and not cases[1:]:  # another skill, against the only one there is
            chosen = [(cases[0][0], own[0])]
        if not chosen:
            names = ", ".join(base.arm for base in self.baseline.arms)
            raise SkillbenchError(f"The baseline has no arm {self.arm!r}. It has: {names}.")
        return chosen

    def decide(self) -> Gate:
        cases = self.cases
        others = [g.arm for g in self.groups if all(g is not group for _, group in cases)]
        notes = [f"Not in the baseline: {some(others)}."] if others and not self.arm else []
        return Gate([self._rule(base, group, len(cases)) for base, group in cases], notes)

    def _counterpart(self, base: ArmRecord) -> Group | None:
        alike = [
            g for g in self.groups if all(g.facts[f] == base.setup.get(f, "") for f in IDENTITY)
        ]
        namesakes = [group for group in alike or self.groups if group.arm == base.arm]
        is_told_apart = any(base.setup.get(fact) for fact in IDENTITY) and (
            sum(
                all(a.setup.get(f) == base.setup.get(f) for f in IDENTITY)
                for a in self.baseline.arms
            )
            == 1
        )
        found = alike if is_told_apart and len(alike) == 1 else namesakes
        is_whole = len(found) == 1 and sum(g.arm == found[0].arm for g in self.groups) == 1
        return found[0] if is_whole else None

    def _rule(self, base: ArmRecord, group: Group | None, arms: int) -> ArmRuling:
        if group is None or group.scored.empty:
            return ArmRuling(base.arm, "not comparable", [self._why_absent(base, group)])
        run = ArmRecord.of(group, may_repeat=base.repeatable)
        changed = differences(base.setup, run.setup)
        new = sorted(set(group.trials["task_id"]) - base.tasks.keys())
        shared = [name for name in base.tasks if name in run.tasks]
        growth = _growth(base, run, shared)
        if obstacles := list(self._obstacles(base, run, group, changed, growth)):
            return ArmRuling(group.arm, "not comparable", obstacles, changed=changed, new_tasks=new)

        cleared = self.cleared.get(base.arm, {})
        scores = {name: cleared.get(name, run.tasks[name].scores) for name in shared}
        suite, drops = find_drops(base, scores, self.limits.threshold, arms)
        tasks = sorted(
            _task_rulings(base, group, drops), key=lambda task: (-task.drop, task.task_id)
        )
        limits = {cost: getattr(self.limits, name) for cost, name in _COSTS.items()}
        over = [
            c for c, most in limits.items() if most is not None and growth[c] * 100 > most + 1e-6
        ]
        reasons = [f"The score fell from {suite.was:.1f} to {suite.now:.1f}."] * suite.failed
        if failed := [task.task_id for task in tasks if task.failed]:
            reasons.append(f"{count(len(failed), 'task')} fell beyond noise: {some(failed)}.")
        reasons += (
            f"Growth in {c} is {growth[c]:.0%}, past the limit of {limits[c]:g}%." for c in over
        )
        return ArmRuling(
            arm=group.arm,
            status="regression" if reasons else "passed",
            reasons=reasons,
            was=suite.was,
            now=suite.now,
            allowed=suite.allowed,
            p_value=None if base.is_exact else suite.p_value,
            failed=suite.failed,
            tasks=tasks,
            changed=changed,
            growth=growth,
            over_limit=over,
            new_tasks=new,
            notes=list(_notes(base, run, suite, cleared)),
        )

    def _why_absent(self, base: ArmRecord, group: Group | None) -> str:
        if not self.groups:
            return "The run holds no trials."
        if group:
            return f"Every trial ended in an error, such as: {group.first('failure_mode') or '?'}."
        wanted = ", ".join(f"{f} {base.setup[f]}" for f in IDENTITY if f in base.setup)
        found = some([group.arm for group in self.groups])
        return f"The run has no one arm like this{wanted and f' ({wanted})'}. It has: {found}."

    def _obstacles(
        self,
        base: ArmRecord,
        run: ArmRecord,
        group: Group,
        changed: list[str],
        growth: dict[str, float],
    ) -> Iterator[str]:
        pin = [facet for facet in changed if facet in PIN]
        pin += [s for s in SETTINGS if len({base.setup.get(s), run.setup.get(s)} - {None}) > 1]
        if pin:
            yield f"The pin differs in: {', '.join(pin)}. Restore it, or record a new baseline."
        if missing := sorted(base.tasks.keys() - set(group.trials["task_id"])):
            yield (
                f"The run lacks {count(len(missing), 'task')}: {some(missing)}. "
                "`skillbench score --baseline` runs them all."
            )
        for column, what in (("sha256", "changed"), ("judge_sha256", "got another judge")):
            versions = {
                n: {getattr(side.tasks[n], column) for side in (base, run)}
                for n in base.tasks.keys() & run.tasks.keys()
            }
            if edited := sorted(
                name for name, hashes in versions.items() if len(hashes - {""}) > 1
            ):
                yield f"{count(len(edited), 'task')} {what}: {some(edited)}. Record a new baseline."
        trials = group.trials[group.trials["task_id"].isin(base.tasks.keys())]
        if (
            errors := int((trials["outcome"] == "error").sum())
        ) * 100 > self.limits.max_errors * len(trials):
            yield f"Too many trials ended in an error: {errors} of {len(trials)}."
        for cost, name in _COSTS.items():
            if getattr(self.limits, name) is not None and cost not in growth and not missing:
                yield f"There is a limit on {cost}, but the baseline or the run records none."


def _growth(base: ArmRecord, run: ArmRecord, tasks: list[str]) -> dict[str, float]:
    found = {}
    for cost in _COSTS:
        pairs = [[getattr(side.tasks[name], cost) for side in (base, run)] for name in tasks]
        known = [pair for pair in pairs if None not in pair]
        if before := sum(old for old, _ in known):
            found[cost] = sum(new for _, new in known) / before - 1
    return found


def _task_rulings(base: ArmRecord, group: Group, drops: dict[str, Drop]) -> Iterator[TaskRuling]:
    trials = (
        group.scored.groupby("task_id")[["failure_mode", "skills_loaded"]].agg(set).to_dict("index")
    )
    for name, drop in drops.items():
        modes, loaded = trials[name].values()
        named = ";".join([base.tasks[name].skills, *sorted(loaded)]).split(";")
        skills = list(dict.fromkeys(filter(None, named))) or list(
            filter(None, [group.facts["skills"]])
        )
        dead_band, failures = base.tasks[name].dead_band, sorted(modes - {""})
        yield TaskRuling(
            name, drop.was, drop.now, dead_band, drop.p_value, drop.failed, skills, failures
        )


def _notes(base: ArmRecord, run: ArmRecord, suite: Drop, cleared: Reruns) -> Iterator[str]:
    if unchecked := sorted(base.tasks.keys() - run.tasks.keys()):
        yield f"Not checked, for errors: {some(unchecked)}."
    if cleared:
        yield f"Recovered when run again, and counted so: {some(sorted(cleared))}."
    if not suite.was:
        yield "The baseline scores zero, so no score can fall below it."
    elif not suite.failed and suite.was - suite.now > suite.allowed:
        yield f"Chance could explain this drop (p = {suite.p_value:.2g}). More repeats would tell."
    if base.setup.get("pin_sha256") and not run.setup.get("pin_sha256"):
        yield "The run records no pin, so that was not checked."
