"""`baseline`: a run accepted as good, in a small file that diffs well."""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import Field, model_validator

from skillbench.analysis.arms import IDENTITY, ArmTrials, Setup, group_arms, setup_of
from skillbench.analysis.behaviour import json_cells, own_checks
from skillbench.analysis.files import require_ours
from skillbench.analysis.gate.result import Behaviour
from skillbench.analysis.load import load_one_run, or_none
from skillbench.analysis.metrics import (
    SCORE,
    MeanChange,
    TaskValues,
    change_by_task,
    overall_change,
)
from skillbench.analysis.mix import MUTANT, mix_of, mix_text, sort_of
from skillbench.analysis.noise import distinct_trials, spread_of
from skillbench.analysis.rules import rule_versions, unchecked_trials
from skillbench.analysis.statistics import t_margin
from skillbench.config import BASELINE
from skillbench.errors import SkillbenchError, explained
from skillbench.storage import (
    MAX_RECORD_BYTES,
    Record,
    Stored,
    Text,
    digest,
    read_text,
    refuse_dead_link,
    write_bytes,
)
from skillbench.tasks.written import QUERY_ID
from skillbench.text import StrPath, count, some

log = logging.getLogger(__name__)

# The chances of a false alarm from the suite's score, and from any task's. They add up to under 5%.
ALPHA_SUITE, ALPHA_TASKS = 0.025, 0.02
MAX_ERRORS = 0.1  # of the recorded tasks' trials: errors may hide failures, and so raise the bar
MANY_MUTANTS = 60  # enough that a harmless edit is sure to raise some as it lowers others
LARGE_FALL = 20  # points: past this, a fall that might be chance is still no pass
SETTINGS = ("temperature", "context", "max_tokens", "thinking_tokens")
COSTS = ("tokens", "seconds", "calls")
_LABELS = {  # fields of `TaskRecord`, and their columns
    "skills": "task_skills",
    "miner": "miner",
    "cluster": "cluster",
    "sha256": "task_sha256",
    "judge_sha256": "judge_sha256",
}
_BASELINE = re.compile(r'"arms":\s*\[[^{]*\{\s*"arm":')  # even one that a merge has broken

Points = Annotated[float, Field(ge=0, le=100)]
Bits = Annotated[float, Field(ge=0, lt=1e15)]
Marks = Annotated[str, Field(pattern="^[01]*$", max_length=20_000)]  # 1 for each trial that did
Scores = Mapping[str, Sequence[float]]  # by task


class TaskRecord(Record):
    """One task's results. The costs are means for one trial."""

    scores: list[Points] = Field([], max_length=20_000)  # none from `--fix-bits-only`
    dead_band: Points = 0
    tokens: float | None = Field(None, ge=0)
    seconds: float | None = Field(None, ge=0)
    calls: float | None = Field(None, ge=0)
    fix_bits: dict[str, Bits] = {}  # by variant of formatting, or "plain"
    skills: str = ""  # that the task exercises
    miner: str = ""
    cluster: str = ""
    sha256: str = ""
    judge_sha256: str = ""
    trials: str = ""  # a short hash of each trial's id and score, by which to know its copies
    rules: dict[str, Marks] = {}  # for the trials to which each applied
    loaded: dict[str, Marks] = {}  # by skill, for those that the task is meant for
    checks: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}  # the share that passed each

    @property
    def score(self) -> float:
        return fmean(self.scores)

    @property
    def is_mutant(self) -> bool:
        return sort_of(self.miner) == MUTANT

    def marks(self, kind: Behaviour) -> dict[str, str]:
        return self.rules if kind == "rule" else self.loaded

    def is_copy_of(self, other: "TaskRecord") -> bool:
        """Whether all of these trials are among the other's."""
        return bool(self.trials) and set(self.trials.split()) <= set(other.trials.split())


class ArmRecord(Record):
    """One arm's results. `Spread` explains `greedy`, `repeatable` and `dead_band`."""

    arm: Text
    setup: dict[str, str] = {}  # the pin, the agent and the skills, by their columns
    rules: dict[str, str] = {}  # the version of each
    greedy: bool = False
    repeatable: bool = False
    dead_band: Points = 0
    tasks: dict[Text, TaskRecord] = Field(min_length=1)

    @model_validator(mode="after")
    def _has_figures_for_every_task(self) -> Self:
        is_bits_only = self.is_bits_only
        for name, task in self.tasks.items():
            if not (task.fix_bits if is_bits_only else task.scores):
                raise ValueError(f"the task {name!r} needs `scores`")
        return self

    @classmethod
    def of(cls, arm: ArmTrials, may_repeat: bool = True) -> Self:
        """An arm as a baseline stores it. The gate puts the run that it checks in this form too."""
        setup, tasks = _stored_setup(arm.rows), _task_fields(arm)
        if arm.is_bits_only:
            records = {name: TaskRecord(**task) for name, task in tasks.items() if task["fix_bits"]}
            return cls(arm=arm.name, setup=setup, tasks=records)
        spread, rules = spread_of(arm, may_repeat), rule_versions(arm.rows)
        for name, fields in _behaviour_fields(distinct_trials(arm, spread.greedy), rules):
            tasks[name] |= fields
        records = {
            name: TaskRecord(**tasks[name], scores=scores, dead_band=spread.dead_bands[name])
            for name, scores in spread.scores.items()
        }
        return cls(
            arm=arm.name,
            setup=setup,
            rules=rules,
            greedy=spread.greedy,
            repeatable=spread.repeatable,
            dead_band=spread.dead_band,
            tasks=records,
        )

    @property
    def is_bits_only(self) -> bool:
        return not any(task.scores for task in self.tasks.values())

    @property
    def score(self) -> float:
        return fmean(task.score for task in self.tasks.values())

    @property
    def is_exact(self) -> bool:
        """Greedy, and with no sign of noise, so that any drop is real."""
        varies = any(task.dead_band or len(set(task.scores)) > 1 for task in self.tasks.values())
        return self.greedy and not self.dead_band and not varies

    def is_like(self, setup: Setup) -> bool:
        """Whether that is the same model, agent and skills, in whatever version."""
        return all(setup.get(column, "") == self.setup.get(column, "") for column in IDENTITY)

    def has_risen_mutant(self, scores: Scores) -> bool:
        """The sign that a change moves tasks up and down at random, as any edit to a prompt does.

        Mined tasks are then only a sample. None fails by itself, and chance is judged between
        clusters, as `compare` does it.
        """
        tasks = ((self.tasks[name], fmean(now)) for name, now in scores.items())
        return any(task.is_mutant and now > task.score + SCORE.tolerance for task, now in tasks)

    def is_exact_against(self, scores: Scores) -> bool:
        """Whether any drop in the suite's score is real, since neither side shows noise."""
        return self.is_exact and not self.has_risen_mutant(scores)

    def score_changes(
        self, scores: Scores, threshold: float, arms: int = 1, copies: Collection[str] = ()
    ) -> tuple[MeanChange, dict[str, MeanChange]]:
        """From this record to `scores`: the change in the suite's score, and in each task's.

        The chance of a false alarm is shared among `arms`. `copies` are the tasks whose trials
        are this record's own.
        """
        is_noisy = self.has_risen_mutant(scores)
        together, evened, alone, allowed = [], [], [], []
        for name, now in scores.items():
            task, is_copy = self.tasks[name], name in copies
            is_sample = is_noisy and bool(task.miner)
            values = TaskValues(task.scores, now, f" {name}", is_whole=is_copy or is_sample)
            alone.append(values)
            allowed.append(
                SCORE.span if is_sample else _allowed_fall([values], task.dead_band, threshold)
            )
            if task.cluster and len(now) == len(task.scores):
                together.append(replace(values, cluster=task.cluster))
            else:  # a change of sign is no fair toss between means of unequal numbers of repeats
                together.append(replace(values, is_whole=is_copy))
            # Reshuffling would overlook how far an edit moves tasks, so a sample is cut to match.
            size = min(len(now), len(task.scores))
            cut = TaskValues(task.scores[:size], now[:size], task.cluster or f" {name}", True)
            evened.append(cut if is_sample else together[-1])
        # With an alpha of 1, any p will do.
        suite_alpha = 1 if self.is_exact_against(scores) else ALPHA_SUITE / arms
        task_alpha = 1 if self.is_exact else ALPHA_TASKS / arms
        if is_noisy and not self.greedy:  # p then covers what the repeats add to the dead band
            before = _by_repeat([task.before for task in together])
            allowed_overall = max(threshold, self.dead_band - (fmean(before) - min(before)))
        else:
            allowed_overall = _allowed_fall(together, self.dead_band, threshold)
        suite = overall_change(SCORE, together, allowed_overall, suite_alpha)
        if evened != together:
            p_value = overall_change(SCORE, evened, allowed_overall, suite_alpha).p_value
            failed = suite.is_large and p_value <= suite_alpha
            suite = replace(suite, p_value=p_value, failed=failed)
        each = change_by_task(SCORE, alone, allowed, task_alpha)
        return suite, dict(zip(scores, each, strict=True))

    def can_fail(self, like: Scores, threshold: float, arms: int = 1) -> bool:
        """Whether a run with as many scores as `like` would fail if they were all zero."""
        zeros = {name: [0.0] * len(scores) for name, scores in like.items()}
        suite, tasks = self.score_changes(zeros, threshold, arms)
        return suite.failed or any(task.failed for task in tasks.values())

    def unjudged_fall(self, scores: Scores, threshold: float, arms: int = 1) -> float | None:
        """The fall to `scores`, if it is too large to pass, or if no fall at all could fail."""
        tasks = [(self.tasks[name], now) for name, now in scores.items()]
        was = fmean(task.score for task, _ in tasks)
        if self.greedy:  # its repeats are formattings, and the run may have only the first few
            was = min(was, fmean(fmean(task.scores[: len(now)]) for task, now in tasks))
        fall = round(was - fmean(map(fmean, scores.values())), 3)
        is_large = fall > min(LARGE_FALL, was / 2)
        if fall > threshold and (is_large or not self.can_fail(scores, threshold, arms)):
            return fall
        return None


def _allowed_fall(tasks: Sequence[TaskValues], dead_band: float, threshold: float) -> float:
    """A dead band is the fall of one repeat, and so too wide for a fall that lasts through many.

    What the baseline's repeats add to it is cut to what chance could do to the mean of repeats.
    The rest of it comes from formatting, whose effect more repeats don't lessen.
    """
    if dead_band <= threshold:
        return threshold
    before = _by_repeat([task.before for task in tasks])
    after = _by_repeat([task.after for task in tasks])
    from_repeats = min(fmean(before) - min(before), dead_band)
    excess = max(from_repeats - t_margin(before, after), 0) if after[1:] else 0
    return max(threshold, dead_band - excess)


def _by_repeat(tasks: Sequence[Sequence[float]]) -> list[float]:
    """The mean score in each repeat. A task that a repeat lacks counts at its own mean."""
    repeats = max(map(len, tasks))
    filled = ([*scores, *[fmean(scores)] * (repeats - len(scores))] for scores in tasks)
    return list(map(fmean, zip(*filled, strict=True)))


class Baseline(Stored):
    run: str = ""
    # What `score --baseline` runs, so that each side has as much evidence.
    repeats: int = Field(1, ge=1)
    variants: int = Field(0, ge=0)
    arms: list[ArmRecord] = Field(min_length=1)

    @classmethod
    def load(cls, path: Path) -> "Baseline":
        if not path.exists():
            raise SkillbenchError(f"There is no {path}. Record one with `skillbench baseline CSV`.")
        accepted = cls.read(path, is_json=True)

        def refuse_twice(names: Iterable[str]) -> None:
            if twice := [name for name, times in Counter(names).items() if times > 1]:
                raise SkillbenchError(
                    f"{path} has {some(twice)} twice, as after a merge. Keep one of them, or "
                    "record a new baseline."
                )

        # A second reading, since in the first, the later of two equal keys has won.
        text = read_text(path, MAX_RECORD_BYTES)
        json.loads(text, object_pairs_hook=lambda pairs: refuse_twice(key for key, _ in pairs))
        refuse_twice(f"the arm {arm.arm}" for arm in accepted.arms)
        return accepted

    def updated(self, new: "Baseline") -> "Baseline":
        """`new`, and those of these arms that it doesn't replace."""
        kept = [
            old
            for old in self.arms
            if not any(old.arm == arm.arm or _is_renamed(old, arm) for arm in new.arms)
        ]
        if not kept:
            return new
        log.info("Keeping the baseline's other arms: %s.", some([arm.arm for arm in kept]))
        repeats, variants = max(self.repeats, new.repeats), max(self.variants, new.variants)
        return Baseline(run=new.run, repeats=repeats, variants=variants, arms=[*kept, *new.arms])

    def write(self, path: Path) -> None:
        """JSON with one line to a task, so that a diff shows which ones moved."""
        dumps = partial(json.dumps, ensure_ascii=False)
        arms = []
        for arm in self.arms:
            head = dumps(arm.model_dump(exclude={"tasks"}), indent=1).removesuffix("\n}")
            tasks = ",\n".join(
                f"  {dumps(name)}: {dumps(task.model_dump(exclude_defaults=True))}"
                for name, task in arm.tasks.items()
            )
            arms.append(head + ',\n "tasks": {\n' + tasks + "\n }\n}")
        head = dumps(self.model_dump(exclude={"arms"})).removesuffix("}")
        write_bytes(path, (head + ', "arms": [\n' + ",\n".join(arms) + "\n]}\n").encode())


def _is_renamed(old: ArmRecord, new: ArmRecord) -> bool:
    """As when a second model makes `tdd` into `MODEL/tdd`."""
    is_same_name = old.arm.rpartition("/")[2] == new.arm.rpartition("/")[2]
    return is_same_name and "agent" in old.setup and old.is_like(new.setup)


@explained()
def baseline(
    csv: StrPath, *, out: StrPath | None = None, arm: str | None = None, root: StrPath = "."
) -> Path:
    """Accept a run as good, or one `arm` of it beside the file's others. Returns that file."""
    path = Path(out or Path(root) / BASELINE)
    if path.suffix.lower() == ".csv":
        raise SkillbenchError(
            f"A baseline is JSON, and would replace {path}. Choose another --out."
        )
    if not out:
        refuse_dead_link(path)
    exists = require_ours(path, _BASELINE, "a baseline")
    arms = _usable_arms(Path(csv), arm)
    records = list(map(ArmRecord.of, arms))
    for source, record in zip(arms, records, strict=True):
        if lost := sorted(set(source.rows["task_id"]) - record.tasks.keys()):
            why = "no fix_bits" if record.is_bits_only else "only errors"
            which = f"{count(len(lost), 'task')} with {why}, such as {lost[0]}"
            log.warning("%s: the gate won't cover %s.", record.arm, which)
        if errors := len(source.trials) - len(source.scored):
            log.warning("%s: leaving out %s.", record.arm, count(errors, "error"))
        for warning in unchecked_trials([source], record.rules):
            log.warning("%s: %s", record.arm, warning)
        seen = {rule for task in record.tasks.values() for rule in task.rules}
        if unseen := [f'"{rule}"' for rule in record.rules if rule not in seen]:
            log.warning("%s: no trial shows %s, so the gate won't.", record.arm, some(unseen))
        log.info("%s: %s", record.arm, _describe(record))

    rows = pd.concat(map(_measured_rows, arms))
    repeats, variants = 1, 0
    if not all(record.repeatable or record.is_bits_only for record in records):
        repeats = rows.loc[rows["variant"] == "", "repeat"].nunique() or 1
    if all(record.greedy or record.is_bits_only for record in records):
        variants = len(set(rows["variant"]) - {""})
    new = Baseline(run=arms[0].first("run"), repeats=repeats, variants=variants, arms=records)
    (Baseline.load(path).updated(new) if exists and arm else new).write(path)
    return path


def _measured_rows(arm: ArmTrials) -> pd.DataFrame:
    return arm.rows if arm.is_bits_only else arm.scored


def _stored_setup(rows: pd.DataFrame) -> dict[str, str]:
    setup = dict(setup_of(rows))
    # A harness on an endpoint chooses its own for each request. `pin_sha256` covers the user's.
    ours = rows[(rows["pinned"].str.lower() != "false") | (rows["agent_version"] == "")]
    for name in SETTINGS:
        setup[name] = "+".join(f"{value:g}" for value in sorted(ours[name].dropna().unique()))
    setup["fix_bits_sha256"] = "+".join(sorted(set(rows["fix_bits_sha256"]) - {""}))
    return {column: text for column, text in setup.items() if text}


def _task_fields(arm: ArmTrials) -> dict[str, dict[str, Any]]:
    """Each task's fields of `TaskRecord`, but for its scores and dead band."""
    by_task = _measured_rows(arm).groupby("task_id")
    tasks: dict[str, dict[str, Any]] = {}
    for name, *labels in by_task[list(_LABELS.values())].first().itertuples():
        tasks[name] = dict(zip(_LABELS, labels, strict=True), fix_bits={})
    costs = arm.scored.groupby("task_id")[list(COSTS)].mean().round(2)
    for name, *means in costs.itertuples():
        tasks[name].update(zip(COSTS, map(or_none, means), strict=True))
    for name, variant, bits in arm.bits.reset_index()[["task_id", "variant", "fix_bits"]].values:
        if name in tasks:
            tasks[name]["fix_bits"][variant or "plain"] = round(bits, 4)
    hashes = defaultdict(list)
    for name, trial_id, score in arm.scored[["task_id", "trial_id", "score"]].values:
        hashes[name].append(digest(trial_id, score)[:8] if trial_id else "")
    for name, own in hashes.items():
        tasks[name]["trials"] = " ".join(own) if all(own) else ""  # copies are known only by id
    return tasks


def _behaviour_fields(
    trials: pd.DataFrame, rules: Mapping[str, str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each task that has any, the `rules`, `loaded` and `checks` of its `TaskRecord`."""
    named = {skill for cell in trials["task_skills"].unique() for skill in cell.split(";")}
    has_any = (trials["checks"] != "") | (trials["skill_in"] == "catalog")
    for name, own in trials[has_any].groupby("task_id"):
        followed, loaded = defaultdict[str, str](str), defaultdict[str, str](str)
        passed = defaultdict(list)
        for checks, versions in zip(*map(json_cells, (own["checks"], own["rules"])), strict=True):
            for rule, version in rules.items():
                if versions.get(rule) == version and isinstance(checks.get(rule), bool):
                    followed[rule] += str(int(checks[rule]))
        for checks in own_checks(own):
            for check, result in checks.items():
                passed[check].append(result)
        for trial in own[own["skill_in"] == "catalog"].to_dict("records"):
            for skill in _meant_for(trial, named):
                loaded[skill] += str(int(skill in trial["skills_loaded"].split(";")))
        shares = {check: round(fmean(results), 3) for check, results in passed.items()}
        yield str(name), {"rules": followed, "loaded": loaded, "checks": shares}


def _meant_for(trial: Mapping[Hashable, Any], named: Collection[str]) -> list[str]:
    """The skills that the task names. One that no task names is meant for those that name none."""
    offered = list(filter(None, trial["skills_offered"].split(";")))
    if trial["task_skills"] or trial["task_id"].startswith(QUERY_ID):
        return [skill for skill in offered if skill in trial["task_skills"].split(";")]
    return [skill for skill in offered if skill not in named]


def _usable_arms(csv: Path, name: str | None) -> list[ArmTrials]:
    arms = group_arms(load_one_run(csv))
    names = [arm.name for arm in arms]
    if len(set(names)) < len(names):
        raise SkillbenchError(f"In {csv}, an arm has several pins or versions. Run it again.")
    chosen = [arm for arm in arms if name in (None, arm.name)]
    if arms and not chosen:
        raise SkillbenchError(f"{csv} has no arm {name!r}. Give --arm one of: {', '.join(names)}.")
    if not chosen or any(len(arm.scored) < len(arm.trials) / 2 for arm in chosen):
        raise SkillbenchError(
            f"{csv} has an arm with few or no scored trials. Mend its errors first."
        )
    for arm in chosen:
        recorded = arm.trials["task_id"].isin(arm.scored["task_id"]).sum()
        if (errors := recorded - len(arm.scored)) > MAX_ERRORS * recorded:
            raise SkillbenchError(
                f"In {csv}, {count(errors, 'error')} could skew the scores of {arm.name}. "
                "Mend the cause, and run `skillbench score --resume`."
            )
        if arm.is_bits_only and len(arm.bits) < len(arm.rows.groupby(["task_id", "variant"])) / 2:
            raise SkillbenchError(
                f"In {csv}, {arm.name} has fix_bits for few or no tasks. See its `detail` column."
            )
    return chosen


def _describe(record: ArmRecord) -> str:
    """What was recorded, and how small a drop the gate will be able to see."""
    tasks = mix_text(mix_of(task.miner for task in record.tasks.values()))
    if record.is_bits_only:
        return f"fix_bits on {tasks}, and no scores. The gate will need --max-bits-growth."
    scores = {name: task.scores for name, task in record.tasks.items()}
    if not record.can_fail(scores, threshold=0):
        power = "No run like it could fail: it has too few passes, tasks or repeats for its noise."
    elif sum(task.is_mutant for task in record.tasks.values()) >= MANY_MUTANTS:
        power = ""  # they show an edit's noise by themselves
    elif max(map(len, scores.values())) > 1:
        power = "It shows no noise, so any task's drop will fail." if record.is_exact else ""
    elif record.is_exact:
        power = "Any task's drop will fail, even from a rewording. "
        power += "`skillbench noise` allows for that."
    else:
        power = "With one repeat, only a large drop can fail. "
        power += "`skillbench noise` gives a sharper one."
    figures = f"{record.score:.1f} on {tasks}, with a dead band of {record.dead_band:.1f}."
    return f"{figures} {power}".rstrip()
