"""Hold a run to a baseline: match their arms, see that they can be compared, and compare them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from statistics import fmean, median_low

import pandas as pd
from pydantic import Field

from skillbench.analysis.arms import (
    IDENTITY,
    ArmTrials,
    Setup,
    changed_parts,
    setup_of,
    split_revision,
)
from skillbench.analysis.doubts import is_error, is_guessed, is_partly_tested, is_suspect
from skillbench.analysis.gate.baseline import COSTS, SETTINGS, ArmRecord, Baseline, Scores
from skillbench.analysis.gate.behaviour import BehaviourCheck, changed_rules, fallen_checks
from skillbench.analysis.gate.result import GatedArm, GatedBits, GatedTask, GateResult
from skillbench.analysis.metrics import FIX_BITS, MeanChange, TaskValues, overall_change
from skillbench.errors import SkillbenchError
from skillbench.storage import Record
from skillbench.text import count, some

ALPHA_BITS = 0.025  # the chance of a false alarm from `fix_bits`, on top of that from scores
MIN_RERUNS = 3  # of a sampled task, for `--confirm`
_PIN = ("model", "engine", "back end", "model settings")


class GateLimits(Record):
    """The threshold is in points, and each `max_` field is a percentage."""

    threshold: float = Field(3, ge=0, le=100)
    max_errors: float = Field(10, ge=0, lt=100)
    max_token_growth: float | None = Field(None, ge=0)
    max_time_growth: float | None = Field(None, ge=0)
    max_call_growth: float | None = Field(None, ge=0)
    max_bits_growth: float | None = Field(None, ge=0)
    gates: int = Field(1, ge=1, le=100)  # that share the chance of a false alarm

    @property
    def by_cost(self) -> dict[str, float]:
        limits = (self.max_token_growth, self.max_time_growth, self.max_call_growth)
        return {cost: most for cost, most in zip(COSTS, limits, strict=True) if most is not None}


@dataclass(frozen=True)
class GateCheck:
    baseline: Baseline
    trials: pd.DataFrame
    limits: GateLimits
    only_arm: str | None = None  # its name in the run, or in the baseline
    reruns: Mapping[str, Scores] = field(default_factory=dict)  # by the baseline's arm

    def decide(self) -> GateResult:
        matches, results = self.matches(), []
        arms = sum(not _is_unmoved(base, arm) for base, arm in matches) or 1  # that could fail
        for base, arm in matches:
            if arm is None or (arm.bits if arm.is_bits_only else arm.scored).empty:
                results.append(GatedArm(base.arm, base.arm, reasons=[self._why_absent(base, arm)]))
            else:
                results.append(_ArmCheck(self, base, arm, arms * self.limits.gates).decide())
        others = sorted(set(self.trials["arm"]) - {arm.name for _, arm in matches if arm})
        is_own_run = self._is_baselines_run(matches)
        if self.only_arm or not others:
            note = "The baseline was recorded from this run, so nothing was tested. Score again."
            return GateResult(results, [note] if is_own_run and self.baseline.run else [])
        if is_own_run:
            for result in results:
                result.status = "not comparable"
                result.reasons.append(
                    "The baseline was recorded from these very trials, and the run's other arms "
                    "have no counterpart in it. `skillbench compare --against` compares two arms."
                )
        return GateResult(results, [f"Not in the baseline: {some(others)}."])

    def _is_baselines_run(self, matches: Sequence[tuple[ArmRecord, ArmTrials | None]]) -> bool:
        return all(
            arm and arm.first("run") == self.baseline.run and _is_source_of(base, arm)
            for base, arm in matches
        )

    def matches(self) -> Sequence[tuple[ArmRecord, ArmTrials | None]]:
        """Each of the baseline's arms, with its counterpart in the run."""
        matches = [(base, self._counterpart(base)) for base in self.baseline.arms]
        if self.only_arm is None:
            return matches
        if named := [(base, arm) for base, arm in matches if arm and arm.name == self.only_arm]:
            return named
        if recorded := [(base, arm) for base, arm in matches if base.arm == self.only_arm]:
            return recorded
        names = ", ".join(base.arm for base in self.baseline.arms)
        raise SkillbenchError(f"The baseline has no arm {self.only_arm!r}. It has: {names}.")

    def _counterpart(self, base: ArmRecord) -> ArmTrials | None:
        """The arm with the same model, agent and skills, or failing that, the same name.

        A newer revision of the skill comes first, since the older one is what the baseline
        stands for. The arm has only the baseline's tasks: a new one may have another agent.
        """
        arms = {
            str(name): ArmTrials(str(name), str(name), setup_of(rows), rows)
            for name, rows in self.trials[self.trials["task_id"].isin(base.tasks)].groupby("arm")
        }
        if revision := self._newest_revision(base, arms.values()):
            return revision
        alike = [arm for arm in arms.values() if base.is_like(arm.setup)]
        has_identity = any(map(base.setup.get, IDENTITY))
        is_unique = (
            sum(base.is_like(other.setup) for other in self.baseline.arms) == len(alike) == 1
        )
        return alike[0] if has_identity and is_unique else arms.get(base.arm)

    def _newest_revision(self, base: ArmRecord, arms: Iterable[ArmTrials]) -> ArmTrials | None:
        """Of the arms that are `base` at a later revision, and have no record of their own."""
        name, age = split_revision(base.setup.get("skills") or base.arm)
        recorded, newer = {record.arm for record in self.baseline.arms}, []
        for arm in arms:
            own_name, own_age = split_revision(arm.setup["skills"] or arm.name)
            is_alike = base.is_like({**arm.setup, "skills": base.setup.get("skills", "")})
            is_free = arm.name not in recorded and not arm.first("variant_of")
            if own_name == name and own_age > age and is_alike and is_free:
                newer.append((own_age, arm))
        return max(newer, key=itemgetter(0))[1] if newer else None

    def _why_absent(self, base: ArmRecord, arm: ArmTrials | None) -> str:
        if self.trials.empty:
            return "The run holds no trials."
        if arm and arm.is_bits_only:
            return "The run has neither scores nor fix_bits."
        if arm:
            return f"Every trial ended in an error, such as: {arm.first('failure_mode') or '?'}."
        if not self.trials["task_id"].isin(base.tasks).any():
            return f"The run has none of the baseline's tasks: {some(list(base.tasks))}."
        wanted = ", ".join(f"{name} {base.setup[name]}" for name in IDENTITY if name in base.setup)
        found = some(list(self.trials["arm"].unique()))
        return f"The run has no arm like this{f' ({wanted})' if wanted else ''}. It has: {found}."


class _ArmCheck:
    """One arm of the run, against its record. `arms` share the chance of a false alarm."""

    def __init__(self, check: GateCheck, base: ArmRecord, arm: ArmTrials, arms: int) -> None:
        self.base, self.arm, self.arms, self.limits = base, arm, arms, check.limits
        self.run = ArmRecord.of(arm, may_repeat=base.repeatable)
        self.behaviour = BehaviourCheck(base, self.run, arm, arms)
        # Where a rule or a pickup could raise a false alarm, it gets half of the chance of one.
        self.shares = arms * (1 + self.behaviour.can_fail_by_chance)
        self.reruns = check.reruns.get(base.arm, {})
        self.has_scores = not (base.is_bits_only or self.run.is_bits_only)
        tasks_run = check.trials.loc[check.trials["arm"] == arm.name, "task_id"]
        self.result = GatedArm(
            arm.name,
            base.arm,
            changed=changed_parts(base.setup, self.run.setup),
            new_tasks=sorted(set(tasks_run) - base.tasks.keys()),
        )

    def decide(self) -> GatedArm:
        result = self.result
        result.reasons = list(self._obstacles())
        if result.reasons:
            return result
        if self.has_scores:
            self._check_scores_and_costs()
            self._check_behaviour()
        else:
            result.notes.append("Only fix_bits were checked, and no scores.")
        if self.limits.max_bits_growth is not None:
            self._check_bits(self.limits.max_bits_growth)
        is_worse = bool(result.reasons)
        doubts = list(self._doubts(is_worse)) if self.has_scores else []
        result.status = "not comparable" if doubts else "regression" if is_worse else "passed"
        result.reasons += doubts
        return result

    def _obstacles(self) -> Iterator[str]:
        """Every reason why the two can't be compared."""
        base, run, limits = self.base, self.run, self.limits
        if pin := _pin_changes(base.setup, run.setup):
            yield f"The pin differs in: {', '.join(pin)}. Restore it, or record a new baseline."
        if missing := sorted(base.tasks.keys() - set(self.arm.rows["task_id"])):
            yield (
                f"The run lacks {count(len(missing), 'task')}: {some(missing)}. "
                "`skillbench score --baseline` runs them all, and `--resume` finishes a run."
            )
        for key, what in (("sha256", "changed"), ("judge_sha256", "got another judge")):
            edited = [
                name
                for name, task in run.tasks.items()
                if _conflict(getattr(task, key), getattr(base.tasks[name], key))
            ]
            if edited:
                yield f"{count(len(edited), 'task')} {what}: {some(edited)}. Record a new baseline."
        if self.has_scores:
            yield from self._too_many_errors()
            if rules := [f'"{name}"' for name in changed_rules(base, run)]:
                yield f"Rules changed, or are gone: {some(rules)}. Record a new baseline."
        elif limits.max_bits_growth is None:
            side = "run" if run.is_bits_only else "baseline"
            yield f"The {side} has only fix_bits, and no scores. --max-bits-growth gates on those."
        if limits.max_bits_growth is not None:
            yield from self._obstacles_to_bits()
        for cost in sorted(limits.by_cost.keys() - _cost_growth(base, run).keys()):
            yield f"There is a limit on {cost}, but the baseline or the run records none."

    def _too_many_errors(self) -> Iterator[str]:
        base, trials, most = self.base, self.arm.trials, self.limits.max_errors
        errors = len(trials) - len(self.arm.scored)
        unscored = sorted(set(self.arm.rows["task_id"]) - self.run.tasks.keys())
        at_stake = sum(base.tasks[name].score for name in unscored) / len(base.tasks)
        if (trials["failure_mode"] == "agent command failed").all():
            yield f"The agent's command failed in every trial: {self.arm.first('detail') or '?'}."
        elif 100 * errors > most * len(trials):
            yield f"Too many trials ended in an error: {errors} of {len(trials)}."
        elif 100 * at_stake > most * base.score + 1e-6:
            names = some(unscored)
            yield f"Too much of the baseline's score is in tasks that got no score: {names}."

    def _obstacles_to_bits(self) -> Iterator[str]:
        base, run, paired = self.base, self.run, self._paired_bits()
        measured = _tasks_with_bits(base)
        unchecked = sorted(measured - paired.keys())
        clusters = len({task.cluster for task in paired.values()})
        if not measured or not _tasks_with_bits(run):
            side = "run" if measured else "baseline"
            yield f"There is a limit on fix_bits, but the {side} has none. Use --fix-bits."
        elif _conflict(base.setup.get("fix_bits_sha256"), run.setup.get("fix_bits_sha256")):
            yield "The baseline's fix_bits were measured in another way. Record a new baseline."
        elif 100 * len(unchecked) > self.limits.max_errors * len(measured):
            yield f"The run has no fix_bits for {count(len(unchecked), 'task')}: {some(unchecked)}."
        elif 0.5**clusters > ALPHA_BITS / self.arms:  # the smallest p that they could give
            yield (
                f"With fix_bits from {count(clusters, 'cluster')}, no growth could be told from "
                "chance. Mine more tasks."
            )

    def _check_scores_and_costs(self) -> None:
        base, result, threshold = self.base, self.result, self.limits.threshold
        scores, copies = self._scores(self.run)
        suite, by_task = base.score_changes(scores, threshold, self.shares, copies)
        run = self.run.model_copy(
            update={"tasks": self.run.tasks | {name: base.tasks[name] for name in copies}}
        )

        result.was, result.now, result.allowed = suite.was, suite.now, suite.allowed
        result.p_value = None if base.is_exact_against(scores) else suite.p_value
        result.failed = suite.failed
        result.tasks = sorted(self._tasks(by_task), key=lambda task: (-task.drop, task.task_id))
        if suite.failed:
            result.reasons.append(f"The score fell from {suite.was:.1f} to {suite.now:.1f}.")
        if failed := [task.task_id for task in result.tasks if task.failed]:
            tasks = count(len(failed), "task")
            result.reasons.append(f"{tasks} fell beyond noise: {some(failed)}.")

        result.growth = _cost_growth(base, run)
        for cost, most in self.limits.by_cost.items():
            if 100 * (growth := result.growth.get(cost, 0)) > most + 1e-6:
                result.over_limit.append(cost)
                result.reasons.append(f"Growth in {cost} is {growth:.0%}, past its limit.")

        result.notes += self._notes(suite, len(copies))
        if not result.reasons and not base.can_fail(scores, threshold, self.shares):
            result.notes.append(
                "Even a score of zero could not be told from noise, so any fall would leave the "
                "gate undecided. Add tasks or repeats."
            )

    def _check_behaviour(self) -> None:
        result, is_exact = self.result, self.base.is_exact_against(self._scores(self.run)[0])
        result.behaviour = self.behaviour.results(self.limits.threshold, is_exact)
        result.reasons += [f"{each.summary}." for each in result.behaviour if each.failed]
        if unchecked := self.behaviour.unchecked:
            result.notes.append(f"Not checked, since no trial shows it: {some(unchecked)}.")
        if new := [f'"{name}"' for name in self.run.rules if name not in self.base.rules]:
            result.notes.append(f"New rules, which are not gated: {some(new)}.")

    def _scores(self, run: ArmRecord) -> tuple[Scores, set[str]]:
        """Each task's scores, and which tasks' trials are copies of the baseline's."""
        # A few of the baseline's own trials may average less than all of them, which is no drop.
        copies = {
            name: self.base.tasks[name]
            for name, task in run.tasks.items()
            if name not in self.reruns and task.is_copy_of(self.base.tasks[name])
        }
        tasks = run.tasks | copies
        return {name: self.reruns.get(name, tasks[name].scores) for name in tasks}, set(copies)

    def _fails(self, arm: ArmTrials, without: Collection[str] = ()) -> bool:
        """Whether the scores of `arm`, the run with something assumed, are a regression."""
        scores, copies = self._scores(ArmRecord.of(arm, may_repeat=self.base.repeatable))
        if not (scores := {name: own for name, own in scores.items() if name not in without}):
            return False
        suite, tasks = self.base.score_changes(scores, self.limits.threshold, self.shares, copies)
        return suite.failed or any(task.failed for task in tasks.values())

    def _doubts(self, is_worse: bool) -> Iterator[str]:
        """Every reason why the pass or the regression can't be trusted."""
        arm, result = self.arm, self.result
        has_lapsed = any(each.failed for each in result.behaviour)
        if has_lapsed or result.over_limit or (result.fix_bits and result.fix_bits.failed):
            return  # those don't depend on scores
        guessed = sorted(set(arm.trials.loc[is_guessed(arm.trials), "task_id"]))
        if guessed and not self._fails(arm, without=guessed):
            yield (
                f"A judge that does no better than chance scored {some(guessed)}. "
                "Choose another judge, and record a new baseline."
            )
            return
        errors = arm.unknown & is_error(arm.trials)
        assumed = arm.assuming(100 if is_worse else 0, errors)
        if errors.any() and self._fails(assumed, without=guessed) != is_worse:
            yield (
                f"The result depends on {count(int(errors.sum()), 'error')}. "
                "Mend the cause, and run `skillbench score --resume`."
            )
            return
        scores, _ = self._scores(self.run)
        fall = self.base.unjudged_fall(scores, self.limits.threshold, self.shares)
        if fall and not is_worse:
            yield (
                f"The score fell by {fall:.1f}, and there are too few trials to tell that from "
                "noise. Run `skillbench score --baseline` with all of the baseline's repeats. If "
                "it has few, record one from `skillbench noise`, or add tasks."
            )
        for each in result.behaviour:
            if each.is_lost and not is_worse:
                yield f"{each.summary}, on too few tasks to tell that from noise. Add tasks."
        if not is_worse and (unseen := [f'"{name}"' for name in self.behaviour.unseen_rules()]):
            yield f"Most trials no longer show {some(unseen)}. `skillbench show` says why."

    def _tasks(self, changes: Mapping[str, MeanChange]) -> Iterator[GatedTask]:
        modes, loaded = defaultdict(set), defaultdict(set)
        columns = ["task_id", "failure_mode", "skills_loaded"]
        for name, mode, skills in self.arm.scored[columns].values:
            modes[name].add(mode)
            loaded[name].update(skills.split(";"))
        for name, change in changes.items():
            task = self.base.tasks[name]
            skills = {*task.skills.split(";"), *loaded[name]} - {""}
            yield GatedTask(
                task_id=name,
                was=change.was,
                now=change.now,
                dead_band=task.dead_band,
                p_value=change.p_value,
                failed=change.failed,
                skills=sorted(skills or {self.arm.setup["skills"]} - {""}),
                failure_modes=sorted(modes[name] - {""}),
                miner=task.miner,
                checks=fallen_checks(task, self.run.tasks[name]) if change.now < change.was else [],
            )

    def _notes(self, suite: MeanChange, copies: int) -> Iterator[str]:
        if copies:
            yield f"Unchanged, being copies of the baseline's own trials: {count(copies, 'task')}."
        if unchecked := sorted(self.base.tasks.keys() - self.run.tasks.keys()):
            yield f"Not checked, for errors: {some(unchecked)}."
        elif errors := int(is_error(self.arm.trials).sum()):
            yield f"Left out: {count(errors, 'error')}."
        yield from self._on_passes()
        if self.reruns:
            yield f"Run again, and judged on that: {some(list(self.reruns))}."
        if suite.is_large and not suite.failed:
            chance = f"p = {suite.p_value:.2g}"
            yield f"Chance could explain this drop ({chance}). More repeats would tell."
        if "pin_sha256" in self.base.setup and "pin_sha256" not in self.run.setup:
            yield "The run records no pin, so that was not checked."
        if (self.arm.rows["pinned"].str.lower() == "false").any():
            yield "The model is not pinned, so any change may be its own."

    def _on_passes(self) -> Iterator[str]:
        trials = self.arm.trials
        if (suspect := is_suspect(trials)).any():
            names = some(list(trials.loc[suspect, "task_id"].unique()))
            yield f"Suspect passes, which seem to game the tests: {suspect.sum():,}, in {names}."
            if not self.result.reasons and self._fails(self.arm.assuming(0, suspect)):
                yield "The result rests on them. If they failed, so would the gate."
        if partly := int(is_partly_tested(trials).sum()):
            yield (
                f"Only related tests checked {partly:,} of the passes, which may have broken "
                "others. A larger `tests.suite_timeout` lets the whole suite run."
            )

    def _check_bits(self, percent: float) -> None:
        result, paired = self.result, self._paired_bits()
        was = fmean(task.before[0] for task in paired.values())
        allowed = max(was * percent / 100, _bits_dead_band(self.base))
        change = overall_change(FIX_BITS, list(paired.values()), allowed, ALPHA_BITS / self.arms)
        unchecked = sorted(_tasks_with_bits(self.base) - paired.keys())
        result.fix_bits = GatedBits(
            len(paired), was, change.now, allowed, change.p_value, change.failed, unchecked
        )
        if change.failed:
            result.reasons.append(f"fix_bits, a proxy, rose from {was:.4f} to {change.now:.4f}.")
        if unchecked:
            result.notes.append(f"Not checked, for lack of fix_bits: {some(unchecked)}.")

    def _paired_bits(self) -> dict[str, TaskValues]:
        """Each task's mean `fix_bits`, over the formattings that both sides have."""
        clusters, paired = self.arm.origins["cluster"], {}
        for name, task in self.run.tasks.items():
            old, new = self.base.tasks[name].fix_bits, task.fix_bits
            if shared := old.keys() & new.keys():
                before, after = fmean(old[x] for x in shared), fmean(new[x] for x in shared)
                paired[name] = TaskValues([before], [after], clusters[name])
        return paired


def _is_source_of(base: ArmRecord, arm: ArmTrials) -> bool:
    def results(record: ArmRecord) -> object:
        return {name: (t.scores, t.seconds, t.trials) for name, t in record.tasks.items()}

    is_named = arm.name == base.arm and not arm.scored.empty
    return is_named and results(ArmRecord.of(arm)) == results(base)


def _is_unmoved(base: ArmRecord, arm: ArmTrials | None) -> bool:
    """Whether it has the baseline's very results, from the cache or from the same seeds."""
    if arm is None or arm.scored.empty:
        return False
    tasks = ((base.tasks[name], task) for name, task in ArmRecord.of(arm).tasks.items())
    results = attrgetter("scores", "fix_bits", "rules", "loaded")
    return all(new.is_copy_of(old) or results(new) == results(old) for old, new in tasks)


def _conflict(one: str | None, other: str | None) -> bool:
    """A CSV may lack any of these columns, so only two known values can conflict."""
    return bool(one and other and one != other)


def _pin_changes(old: Setup, new: Setup) -> list[str]:
    changes = [part for part in changed_parts(old, new) if part in _PIN]
    changes += [name for name in SETTINGS if _conflict(old.get(name), new.get(name))]
    # A run that names its agent and no model did not just leave the model out: it had none.
    if "agent" in old and "agent" in new and ("model" in old) != ("model" in new):
        changes.insert(0, "model")
    return changes


def _cost_growth(base: ArmRecord, run: ArmRecord) -> dict[str, float]:
    """As a share, for each cost that both sides record."""
    growth = {}
    for cost in COSTS:
        pairs = [[getattr(side.tasks[name], cost) for side in (base, run)] for name in run.tasks]
        known = [pair for pair in pairs if None not in pair]
        if before := sum(old for old, _ in known):
            growth[cost] = sum(new for _, new in known) / before - 1
    return growth


def _tasks_with_bits(record: ArmRecord) -> set[str]:
    return {name for name, task in record.tasks.items() if task.fix_bits}


def _bits_dead_band(base: ArmRecord) -> float:
    """The furthest that one formatting raised `fix_bits` above their mean."""
    table = pd.DataFrame([task.fix_bits for task in base.tasks.values() if task.fix_bits])
    return float(table.sub(table.mean(axis=1), axis=0).fillna(0).mean().max())


def suspects(base: ArmRecord, result: GatedArm) -> list[str]:
    """The tasks that `--confirm` runs again.

    After a drop in a noisy suite's score, that is all of them. Giving only those that fell another
    chance would raise the score, even after a real drop.
    """
    is_exact = base.is_exact_against({task.task_id: [task.now] for task in result.tasks})
    tasks = result.fallen if is_exact else result.tasks
    return [task.task_id for task in tasks if result.failed or task.failed]


def rerun_scores(base: ArmRecord, scores: Scores) -> Scores:
    """Where any drop fails, a task gets its median, so that one bad formatting can't fail it."""
    return {name: [median_low(own)] for name, own in scores.items()} if base.is_exact else scores
