"""`baseline`: a run accepted as good, in a small file that diffs well."""

import json
import logging
from pathlib import Path
from statistics import fmean
from typing import Annotated, Self

import pandas as pd
from pydantic import Field, model_validator

from skillbench.analysis.changes import setup_of
from skillbench.analysis.gate.drops import can_fail
from skillbench.analysis.grouping import Group, group_arms
from skillbench.analysis.load import load_trials
from skillbench.analysis.noise import spread_of
from skillbench.analysis.summary import number
from skillbench.config import BASELINE
from skillbench.errors import SkillbenchError, explained
from skillbench.storage import Record, Stored, Text, digest, write_bytes
from skillbench.text import StrPath, count

log = logging.getLogger(__name__)

SETTINGS = ("temperature", "context", "max_tokens", "thinking_tokens")

Points = Annotated[float, Field(ge=0, le=100)]
Bits = Annotated[float, Field(ge=0, lt=1e15)]
PLAIN = "plain"  # the name of the formatting that is no variant


class TaskRecord(Record):
    """The costs are means for one trial."""

    scores: list[Points] = Field([], max_length=20_000)  # none from the quick mode
    dead_band: Points = 0
    tokens: float | None = Field(None, ge=0)
    seconds: float | None = Field(None, ge=0)
    calls: float | None = Field(None, ge=0)
    fix_bits: dict[str, Bits] = {}  # by formatting
    skills: str = ""  # that it exercises
    sha256: str = ""
    judge_sha256: str = ""
    trials: str = ""  # a short hash of each one's id and score, by which to know its copies

    @property
    def score(self) -> float:
        return fmean(self.scores)

    def holds(self, other: "TaskRecord") -> bool:
        """Whether all of the other's trials are copies of these."""
        theirs = set(other.trials.split())
        return bool(theirs) and theirs <= set(self.trials.split())


class ArmRecord(Record):
    arm: Text
    setup: dict[str, str] = {}  # the pin, the agent and the skills, by their columns
    greedy: bool = False
    repeatable: bool = False
    dead_band: Points = 0
    tasks: dict[Text, TaskRecord] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        for name, task in self.tasks.items():
            if not (task.fix_bits if self.is_quick else task.scores):
                raise ValueError(f"the task {name!r} needs `scores`")
        return self

    @property
    def is_quick(self) -> bool:
        return not any(task.scores for task in self.tasks.values())

    @property
    def score(self) -> float:
        return fmean(task.score for task in self.tasks.values())

    @property
    def is_exact(self) -> bool:
        """Greedy, and with no sign of noise, so that any drop is real."""
        bands = (
            task.dead_band + max(task.scores) - min(task.scores) for task in self.tasks.values()
        )
        return self.greedy and not self.dead_band and not any(bands)

    @classmethod
    def of(cls, group: Group, may_repeat: bool = True) -> "ArmRecord":
        bits = _bits_by_task(group)
        tasks = (group.rows if group.is_quick else group.scored).groupby("task_id")
        labels = tasks[["task_skills", "task_sha256", "judge_sha256"]].first().to_dict("index")
        records = {
            str(name): TaskRecord(
                fix_bits=bits.get(str(name), {}),
                skills=cells["task_skills"],
                sha256=cells["task_sha256"],
                judge_sha256=cells["judge_sha256"],
            )
            for name, cells in labels.items()
        }
        if group.is_quick:
            return cls(arm=group.arm, setup=_setup(group), tasks={n: records[n] for n in bits})
        spread, marks = spread_of(group, may_repeat), _marks(group.scored)
        costs = tasks[["tokens", "seconds", "calls"]].mean().round(2).to_dict("index")
        return cls(
            arm=group.arm,
            setup=_setup(group),
            greedy=spread.greedy,
            repeatable=spread.repeatable,
            dead_band=spread.dead_band,
            tasks={
                name: records[name].model_copy(
                    update={str(cost): number(mean) for cost, mean in costs[name].items()}
                    | {"scores": own, "dead_band": spread.dead_bands[name], "trials": marks[name]}
                )
                for name, own in spread.scores.items()
            },
        )


def _setup(group: Group) -> dict[str, str]:
    rows = group.rows
    settings = {
        name: "+".join(f"{value:g}" for value in sorted(rows[name].dropna().unique()))
        for name in SETTINGS
    }
    settings["fix_bits_sha256"] = "+".join(sorted(set(rows["fix_bits_sha256"]) - {""}))
    return {key: text for key, text in {**setup_of(rows), **settings}.items() if text}


def _bits_by_task(group: Group) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = {}
    for task, variant, bits in group.bits.reset_index()[["task_id", "variant", "fix_bits"]].values:
        found.setdefault(task, {})[variant or PLAIN] = round(bits, 4)
    return found


def _marks(trials: pd.DataFrame) -> dict[str, str]:
    """A task has none if one of its trials has no id."""
    found: dict[str, list[str]] = {}
    for task, trial, score in trials[["task_id", "trial_id", "score"]].values:
        found.setdefault(task, []).append(trial and digest(trial, score)[:8])
    return {task: " ".join(marks) if all(marks) else "" for task, marks in found.items()}


class Baseline(Stored):
    run: str = ""
    # How to score against it, so that each side has as much evidence. `score --baseline` does so.
    repeats: int = Field(1, ge=1)
    variants: int = Field(0, ge=0)
    arms: list[ArmRecord] = Field(min_length=1)

    @classmethod
    def load(cls, path: Path) -> "Baseline":
        if not path.exists():
            raise SkillbenchError(f"There is no {path}. Record one with `skillbench baseline CSV`.")
        return cls.read(path, is_json=True)

    def write(self, path: Path) -> None:
        """One line to a task, so that a diff shows which ones moved."""

        def line(value: object) -> str:
            return json.dumps(value, ensure_ascii=False)

        arms = []
        for arm in self.arms:
            head = json.dumps(arm.model_dump(exclude={"tasks"}), ensure_ascii=False, indent=1)
            tasks = ",\n".join(
                f"  {line(name)}: {line(task.model_dump(exclude_defaults=True))}"
                for name, task in arm.tasks.items()
            )
            arms.append(f'{head[:-2]},\n "tasks": {{\n{tasks}\n }}\n}}')
        top = line(self.model_dump(exclude={"arms"}))[:-1] + ', "arms": [\n'
        write_bytes(path, (top + ",\n".join(arms) + "\n]}\n").encode())


def one_run(csv: Path) -> pd.DataFrame:
    trials = load_trials(csv)
    if trials["run"].nunique() > 1:
        raise SkillbenchError(f"{csv} holds several runs, by its `run_id`. Give just one.")
    return trials


@explained()
def baseline(
    csv: StrPath, *, out: StrPath | None = None, arm: str | None = None, root: StrPath = "."
) -> Path:
    """Accept a run, or one of its arms, as good. Returns the path of the file written."""
    groups = group_arms(one_run(Path(csv)))
    if len({group.arm for group in groups}) < len(groups):
        raise SkillbenchError(f"In {csv}, an arm has several pins or versions. Run it again.")
    chosen = [group for group in groups if arm in (None, group.arm)]
    if groups and not chosen:
        names = ", ".join(group.arm for group in groups)
        raise SkillbenchError(f"{csv} has no arm {arm!r}. Give --arm one of: {names}.")
    if not chosen or any(2 * len(group.scored) < len(group.trials) for group in chosen):
        raise SkillbenchError(
            f"{csv} has an arm with few or no scored trials. Mend its errors first."
        )
    for group in chosen:
        if group.is_quick and 2 * len(group.bits) < len(group.rows.groupby(["task_id", "variant"])):
            raise SkillbenchError(
                f"In {csv}, {group.arm} has fix_bits for few or no tasks. See its `detail` column."
            )
    records = list(map(ArmRecord.of, chosen))
    for group, record in zip(chosen, records, strict=True):
        if lost := sorted(set(group.rows["task_id"]) - record.tasks.keys()):
            log.warning(
                "%s: the gate won't cover %s with %s, such as %s.",
                *(record.arm, count(len(lost), "task")),
                *("no fix_bits" if record.is_quick else "only errors", lost[0]),
            )
        log.info("%s: %s", record.arm, _outline(record))
    path = Path(out or Path(root) / BASELINE)
    if path.suffix.lower() == ".csv":
        raise SkillbenchError(
            f"A baseline is JSON, and would replace {path}. Choose another --out."
        )
    trials = pd.concat(group.rows if group.is_quick else group.scored for group in chosen)
    repeats = trials.loc[trials["variant"] == "", "repeat"].nunique() or 1
    needs_variants = all(record.greedy or record.is_quick for record in records)
    variants = len(set(trials["variant"]) - {""}) if needs_variants else 0
    repeats = 1 if all(record.repeatable or record.is_quick for record in records) else repeats
    Baseline(run=chosen[0].runs[0][1], repeats=repeats, variants=variants, arms=records).write(path)
    return path


def _outline(record: ArmRecord) -> str:
    tasks = count(len(record.tasks), "task")
    if record.is_quick:
        return f"fix_bits on {tasks}, and no scores. The gate will need --max-bits-growth."
    band = f"a dead band of {record.dead_band:.1f}"
    return f"{record.score:.1f} on {tasks}, with {band}. {_advice(record)}"


def _advice(record: ArmRecord) -> str:
    if not can_fail(record, {name: task.scores for name, task in record.tasks.items()}, 0):
        return "No run like it could fail: it has too few passes, tasks or repeats for its noise."
    if max(len(task.scores) for task in record.tasks.values()) > 1:
        return "It shows no noise, so any task's drop will fail." if record.is_exact else ""
    if record.is_exact:
        return (
            "Any task's drop will fail, even from a rewording. `skillbench noise` allows for that."
        )
    return "With one repeat, only a large drop can fail. `skillbench noise` gives a sharper one."
