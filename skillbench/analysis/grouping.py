"""Work out which rows, across runs, belong to the same arm."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

TASK = ["task_id", "task_sha256", "judge_sha256"]  # edited or judged otherwise, it is another
IDENTITY = ("model", "agent", "skills")
VERSION = ("pin_sha256", "agent_sha256", "skills_sha256", "backend")


@dataclass
class Group:
    """One version of one arm. Runs of the very same version count as repeats."""

    label: str
    arm: str
    facts: dict[str, str]  # IDENTITY and VERSION
    files: list[Path] = field(default_factory=list)
    frames: list[pd.DataFrame] = field(default_factory=list)

    @property
    def trials(self) -> pd.DataFrame:
        return pd.concat(self.frames, ignore_index=True)

    @property
    def has_skill(self) -> bool:
        return bool(self.facts["skills"]) or (not self.facts["agent"] and self.arm != "none")

    def label_of(self, column: str) -> str:
        return str(self.frames[0][column].iloc[0])

    def by_task(self) -> pd.DataFrame:
        """Each task's means over its repeats, without errors."""
        trials = self.trials
        scored = trials[trials["outcome"] != "error"]
        columns = ["passed", "score", "prompt_tokens", "output_tokens", "seconds"]
        return scored.assign(passed=scored["outcome"] == "passed").groupby(TASK)[columns].mean()

    def is_control_for(self, other: "Group") -> bool:
        """Whether `other` is this arm with a skill, and with nothing else changed."""
        shared = ("model", "agent", "pin_sha256", "agent_sha256", "backend")
        is_none = not self.has_skill and (self.facts["agent_sha256"] or self.arm.endswith("none"))
        return bool(is_none) and all(self.facts[name] == other.facts[name] for name in shared)


def group_arms(runs: Mapping[Path, pd.DataFrame]) -> list[Group]:
    groups: dict[tuple[object, ...], Group] = {}
    for path, trials in runs.items():
        for values, frame in _joined(trials).groupby(["arm", *IDENTITY, *VERSION], sort=False):
            arm, *rest = map(str, values)
            facts = dict(zip([*IDENTITY, *VERSION], rest, strict=True))
            key: tuple[object, ...] = tuple(rest)
            # Without hashes, nothing says that two runs had the same set-up.
            if not facts["agent_sha256"] or (key in groups and path in groups[key].files):
                key += (arm, path)
            group = groups.setdefault(key, Group(arm, arm, facts))
            group.files.append(path)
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
    """Lengthen labels that clash: by model, then by agent, then by run."""
    for fact in ("model", "agent"):
        for clash in _clashes(groups):
            if len({group.facts[fact] for group in clash}) > 1:
                for group in clash:
                    group.label = f"{group.facts[fact] or group.facts['agent']}/{group.label}"
    for clash in _clashes(groups):
        names = [group.files[0].stem for group in clash]
        for number, (group, name) in enumerate(zip(clash, names, strict=True), start=1):
            group.label += f"@{name if len(set(names)) == len(names) else number}"


def _clashes(groups: list[Group]) -> list[list[Group]]:
    counts = Counter(group.label for group in groups)
    return [[g for g in groups if g.label == label] for label, n in counts.items() if n > 1]
