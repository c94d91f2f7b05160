"""`baseline`: a run accepted as good, in a small file that diffs well."""

import json
import logging
from pathlib import Path
from statistics import fmean
from typing import Annotated

import pandas as pd
from pydantic import Field

from skillbench.analysis.changes import setup_of
from skillbench.analysis.gating.drops import can_fail
from skillbench.analysis.grouping import Group, group_arms
from skillbench.analysis.loading import load_trials
from skillbench.analysis.noise import spread_of
from skillbench.analysis.summary import number
from skillbench.config import BASELINE
from skillbench.errors import SkillbenchError, explained
from skillbench.storage import Record, Stored, Text, write_bytes
from skillbench.text import StrPath, count

log = logging.getLogger(__name__)

SETTINGS = ("temperature", "context", "max_tokens", "thinking_tokens")

Points = Annotated[float, Field(ge=0, le=100)]


class TaskRecord(Record):
    """The costs are means for one trial."""

    scores: list[Points] = Field(min_length=1, max_length=20_000)
    dead_band: Points = 0
    tokens: float | None = Field(None, ge=0)
    seconds: float | None = Field(None, ge=0)
    calls: float | None = Field(None, ge=0)
    skills: str = ""  # that it exercises
    sha256: str = ""
    judge_sha256: str = ""

    @property
    def score(self) -> float:
        return fmean(self.scores)


class ArmRecord(Record):
    arm: Text
    setup: dict[str, str] = {}  # the pin, the agent and the skills, by their columns
    greedy: bool = False
    repeatable: bool = False
    dead_band: Points = 0
    tasks: dict[Text, TaskRecord] = Field(min_length=1)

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
        trials, spread = group.scored, spread_of(group, may_repeat)
        tasks = trials.groupby("task_id")
        costs = tasks[["tokens", "seconds", "calls"]].mean().round(2).to_dict("index")
        labels = tasks[["task_skills", "task_sha256", "judge_sha256"]].first().to_dict("index")
        settings = {
            name: "+".join(f"{value:g}" for value in sorted(trials[name].dropna().unique()))
            for name in SETTINGS
        }
        records = {
            task: TaskRecord(
                scores=scores,
                dead_band=spread.dead_bands[task],
                tokens=number(costs[task]["tokens"]),
                seconds=number(costs[task]["seconds"]),
                calls=number(costs[task]["calls"]),
                skills=labels[task]["task_skills"],
                sha256=labels[task]["task_sha256"],
                judge_sha256=labels[task]["judge_sha256"],
            )
            for task, scores in spread.scores.items()
        }
        return cls(
            arm=group.arm,
            setup={
                key: text for key, text in {**setup_of(group.trials), **settings}.items() if text
            },
            greedy=spread.greedy,
            repeatable=spread.repeatable,
            dead_band=spread.dead_band,
            tasks=records,
        )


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
    records = list(map(ArmRecord.of, chosen))
    for group, record in zip(chosen, records, strict=True):
        if lost := sorted(set(group.trials["task_id"]) - record.tasks.keys()):
            log.warning(
                "%s: the gate won't cover %s with only errors, such as %s.",
                *(record.arm, count(len(lost), "task"), lost[0]),
            )
        log.info(
            "%s: %.1f on %s, with a dead band of %.1f. %s",
            *(record.arm, record.score, count(len(record.tasks), "task"), record.dead_band),
            _advice(record),
        )
    path = Path(out or Path(root) / BASELINE)
    if path.suffix.lower() == ".csv":
        raise SkillbenchError(
            f"A baseline is JSON, and would replace {path}. Choose another --out."
        )
    trials = pd.concat(group.scored for group in chosen)
    repeats = trials.loc[trials["variant"] == "", "repeat"].nunique() or 1
    variants = len(set(trials["variant"]) - {""}) if all(r.greedy for r in records) else 0
    repeats = 1 if all(record.repeatable for record in records) else repeats
    Baseline(run=chosen[0].runs[0][1], repeats=repeats, variants=variants, arms=records).write(path)
    return path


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
