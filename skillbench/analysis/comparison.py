"""`compare`: how each arm did, and how it did against another on the same tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from skillbench.analysis.behaviour import Move, Pickup, moves, pickups
from skillbench.analysis.caveats import caveats
from skillbench.analysis.grouping import Group, group_arms
from skillbench.analysis.loading import load_trials
from skillbench.errors import SkillbenchError, explained
from skillbench.text import StrPath, listed

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class ArmSummary:
    """Means are over tasks, after averaging each task's repeats. Errors are left out of them."""

    arm: str
    tasks: int
    trials: int
    errors: int
    pass_rate: float | None  # 0 to 1
    score: float | None  # 0 to 100
    prompt_tokens: float | None
    output_tokens: float | None
    seconds: float | None
    failure_modes: dict[str, int]


@dataclass(frozen=True)
class Pair:
    """`arm` against another, on the tasks that both were scored on."""

    arm: str
    against: str
    tasks: int
    wins: int
    losses: int
    ties: int
    difference: float | None  # in mean score
    p_value: float  # two-sided sign test
    verdict: str


@dataclass(frozen=True)
class Comparison:
    arms: list[ArmSummary]
    pairs: list[Pair]
    notes: list[str]
    pickups: list[Pickup]
    moves: list[Move]

    def to_json(self) -> dict[str, object]:
        return asdict(self)


@explained()
def compare(csvs: Sequence[StrPath] | StrPath, *, against: str | None = None) -> Comparison:
    """Pair each arm with `against`, or by default each skill with the same set-up without it."""
    paths = list({Path(name).resolve(): Path(name) for name in listed(csvs)}.values())
    if not paths:
        raise SkillbenchError("Name at least one CSV to compare.")
    runs = {path: load_trials(path) for path in paths}
    empty = [f"{path} holds no trials." for path, trials in runs.items() if trials.empty]
    if len(empty) == len(runs):
        raise SkillbenchError(f"{empty[0]} `skillbench score --resume` can finish it.")
    groups = group_arms({path: trials for path, trials in runs.items() if not trials.empty})
    if against is not None:
        base = _named(groups, against)
        matches = [(group, base) for group in groups if group is not base]
    else:
        matches = [
            match for group in groups if group.has_skill for match in _matches(group, groups)
        ]
    arms = [_summarise(group) for group in groups]
    pairs = [_pair(group, base, len(matches)) for group, base in matches]
    notes = [*empty, *caveats(groups, paired=bool(matches))]
    picked = [pickup for group in groups for pickup in pickups(group)]
    return Comparison(arms, pairs, notes, picked, [m for match in matches for m in moves(*match)])


def _named(groups: list[Group], name: str) -> Group:
    found = [g for g in groups if g.label == name] or [g for g in groups if g.arm == name]
    if len(found) != 1:
        problem = "Several arms are" if found else "No arm is"
        labels = ", ".join(group.label for group in found or groups)
        raise SkillbenchError(f"{problem} named {name!r}. Give --against one of: {labels}.")
    return found[0]


def _matches(group: Group, groups: list[Group]) -> Iterator[tuple[Group, Group]]:
    """A set is the base for its ablations, and a placebo is one for its skill."""
    source, is_ablation = group.label_of("variant_of"), bool(group.label_of("ablated"))
    if not is_ablation and (control := _control(group, groups)):
        yield group, control
    for other in groups if source else []:
        same = all(other.facts[name] == group.facts[name] for name in ("model", "agent"))
        if same and other.facts["skills"] == source and group.files[0] in other.files:
            yield (group, other) if is_ablation else (other, group)


def _control(group: Group, groups: list[Group]) -> Group | None:
    controls = [other for other in groups if other.is_control_for(group)]
    controls = [c for c in controls if not set(c.files).isdisjoint(group.files)] or controls
    return controls[0] if len(controls) == 1 else None


def _summarise(group: Group) -> ArmSummary:
    trials, tasks = group.trials, group.by_task()
    means = {name: None if pd.isna(mean) else float(mean) for name, mean in tasks.mean().items()}
    others = trials[trials["outcome"] != "passed"]
    modes = others["failure_mode"].where(others["failure_mode"] != "", others["outcome"])
    return ArmSummary(
        arm=group.label,
        tasks=len(tasks),
        trials=len(trials),
        errors=int((trials["outcome"] == "error").sum()),
        pass_rate=means["passed"],
        score=means["score"],
        prompt_tokens=means["prompt_tokens"],
        output_tokens=means["output_tokens"],
        seconds=means["seconds"],
        failure_modes={str(mode): int(number) for mode, number in modes.value_counts().items()},
    )


def _pair(group: Group, base: Group, comparisons: int) -> Pair:
    changes = (group.by_task()["score"] - base.by_task()["score"]).dropna().round(6)
    wins, losses = int((changes > 0).sum()), int((changes < 0).sum())
    difference = float(changes.mean()) if len(changes) else None
    p_value = sign_test(wins, losses)
    if difference is None:
        verdict = "no task in common"
    elif wins + losses == 0:
        verdict = "no difference seen"
    elif p_value * comparisons >= SIGNIFICANCE or (wins - losses) * difference <= 0:
        verdict = "could be chance"
    else:
        verdict = "better" if wins > losses else "worse"
    ties = len(changes) - wins - losses
    return Pair(
        group.label, base.label, len(changes), wins, losses, ties, difference, p_value, verdict
    )


def sign_test(wins: int, losses: int) -> float:
    """The chance of a split this uneven if each changed task were a coin toss."""
    total, ways, tail = wins + losses, 1, 0
    for heads in range(min(wins, losses) + 1):
        tail += ways
        ways = ways * (total - heads) // (heads + 1)
    return min(1.0, 2 * tail / (1 << total))
