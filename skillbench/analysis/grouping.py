"""Work out which rows, across runs, belong to the same arm."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from skillbench.analysis.copies import superseded, trial_numbers

TASK = ["task_id", "task_sha256", "judge_sha256"]  # edited or judged otherwise, it is another
IDENTITY = ("model", "agent", "skills")
VERSION = ("model_sha256", "pin_sha256", "agent_sha256", "skills_sha256", "engine", "backend")
MEASURES = ["passed", "score", "prompt_tokens", "output_tokens", "tokens", "seconds", "calls"]


@dataclass(eq=False)
class Group:
    """One version of one arm. Runs of the very same version count as repeats."""

    label: str
    arm: str
    facts: dict[str, str]  # IDENTITY and VERSION
    runs: list[tuple[str, str]]  # each one's file and name
    frames: list[pd.DataFrame]

    @cached_property
    def rows(self) -> pd.DataFrame:
        return pd.concat(self.frames, ignore_index=True)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Each attempt at a task, once. Runs of the quick mode make none, and so lose none."""
        rows = self.rows
        is_quick = (rows["outcome"] == "ungraded").groupby([rows["file"], rows["run"]])
        has_failed_quick = is_quick.transform("any") & (rows["outcome"] == "error")
        trials = rows[(rows["outcome"] != "ungraded") & ~has_failed_quick]
        return trials[~superseded(trials)]

    @cached_property
    def scored(self) -> pd.DataFrame:
        """The trials that are not errors, with every one of `MEASURES`."""
        trials = self.trials[self.trials["outcome"] != "error"]
        calls = trials["tool_sequence"].map(lambda names: len(names.split())).astype(float)
        return trials.assign(
            passed=(trials["outcome"] == "passed").astype(float),
            tokens=trials[["prompt_tokens", "output_tokens"]].sum(axis=1, min_count=1),
            calls=calls if calls.any() else float("nan"),
        )

    @cached_property
    def by_task(self) -> pd.DataFrame:
        """Each task's means over its repeats, and the `commit` that it comes from, if any."""
        tasks = self.scored.groupby(TASK)
        return tasks[MEASURES].mean().assign(commit=tasks["commit"].first(), trials=tasks.size())

    @cached_property
    def bits(self) -> pd.DataFrame:
        """`fix_bits` and `commit`, by task and formatting. Repeats and copies only say it again."""
        known = self.rows.dropna(subset="fix_bits")
        figures = known.groupby([*TASK, "variant", "fix_bits_sha256"])
        return figures.agg({"fix_bits": "mean", "commit": "first"})

    @property
    def is_quick(self) -> bool:
        """Whether only `fix_bits` were asked of it."""
        return self.trials.empty

    @property
    def has_skill(self) -> bool:
        is_none = self.arm.rpartition("/")[2] == "none"
        return bool(self.facts["skills"]) or not (self.facts["agent_sha256"] or is_none)

    @property
    def names(self) -> set[str]:
        """It may have another in each run."""
        return {str(frame["arm"].iloc[0]) for frame in self.frames}

    def first(self, column: str) -> str:
        return str(self.frames[0][column].iloc[0])

    def shares_a_run(self, other: "Group") -> bool:
        return not set(self.runs).isdisjoint(other.runs)

    def beside(self, other: "Group") -> "Group":
        """With the verdicts of the runs that both were in: the tests may have changed since."""
        if set(self.runs) <= set(other.runs) or not self.rows["cached"].any():
            return self
        rows, numbers = self.rows, trial_numbers(self.rows).sort_index()
        is_shared = pd.MultiIndex.from_frame(rows[["file", "run"]]).isin(other.runs)
        kept = rows[is_shared | ~numbers.isin(numbers[is_shared])]
        return replace(
            self, frames=[frame for _, frame in kept.groupby(["file", "run"], sort=False)]
        )

    def is_control_for(self, other: "Group") -> bool:
        """Whether `other` is this arm with a skill, and with nothing else changed."""
        shared = [name for name in self.facts if not name.startswith("skills")]
        is_alike = (
            self.facts["agent_sha256"]
            or self.arm.rpartition("/")[0] == other.arm.rpartition("/")[0]
        )
        is_same = all(self.facts[name] == other.facts[name] for name in shared)
        return not self.has_skill and bool(is_alike) and is_same


def group_arms(trials: pd.DataFrame, keep_runs_apart: bool = False) -> list[Group]:
    groups: dict[tuple[object, ...], Group] = {}
    for (file, name), rows in trials.groupby(["file", "run"], sort=False):
        run = (str(file), str(name))
        for values, frame in _joined(rows).groupby(["arm", *IDENTITY, *VERSION], sort=False):
            arm, *rest = map(str, values)
            facts = dict(zip([*IDENTITY, *VERSION], rest, strict=True))
            key: tuple[object, ...] = tuple(rest)
            # Without hashes, nothing says that two runs had the same set-up.
            is_taken = key in groups and run in groups[key].runs
            if keep_runs_apart or not facts["agent_sha256"] or is_taken:
                key += (arm, run)
            group = groups.setdefault(key, Group(arm, arm, facts, [], []))
            group.label = group.arm = min(arm, group.arm, key=lambda name: (len(name), name))
            group.runs.append(run)
            group.frames.append(frame)
    _tell_apart(list(groups.values()))
    return list(groups.values())


def _joined(trials: pd.DataFrame) -> pd.DataFrame:
    """An arm that gave mined and hand-written tasks each to its own agent is still one arm."""
    if not trials.groupby("arm")["agent"].nunique().gt(1).any():
        return trials
    joined = {
        column: trials.groupby("arm")[column].transform(lambda cells: "+".join(sorted(set(cells))))
        for column in ("agent", "agent_sha256", "skills_sha256")
    }
    return trials.assign(**joined)


def _tell_apart(groups: list[Group]) -> None:
    """Lengthen labels that clash: by model, agent, way of loading skills, and last by run."""
    for fact in ("model", "agent"):
        for clash in _clashes(groups):
            if len({group.facts[fact] for group in clash}) > 1:
                for group in clash:
                    prefix = f"{group.facts[fact] or group.facts['agent']}/"
                    group.label = prefix + group.label.removeprefix(prefix)
    for clash in _clashes(groups):
        if any(group.first("skill_in") == "catalog" for group in clash):
            for group in clash:
                group.label += " (forced)" if group.first("skill_in") in ("system", "user") else ""
    for clash in _clashes(groups):
        files = [Path(group.runs[0][0]).stem for group in clash]
        options = (
            [file.partition("Z-")[0] for file in files],
            files,
            [g.runs[0][1] for g in clash],
        )
        names = next((names for names in options if len(set(names)) == len(clash)), None)
        for number, group in enumerate(clash):
            group.label += f"@{names[number] if names else number + 1}"


def _clashes(groups: list[Group]) -> list[list[Group]]:
    counts = Counter(group.label for group in groups)
    return [[g for g in groups if g.label == label] for label, n in counts.items() if n > 1]
