"""`compare`: how each arm did, and how it did against another on the same tasks."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from skillbench.analysis.grouping import Group, group_arms
from skillbench.analysis.loading import load_trials
from skillbench.errors import SkillbenchError, explained
from skillbench.text import count

TASK = ["task_id", "task_sha256"]  # an edited task is another task
SIGNIFICANCE = 0.05
CONTROLS = ("reference", "noop")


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

    def to_json(self) -> dict[str, object]:
        return asdict(self)


@explained()
def compare(
    csvs: Sequence[str | os.PathLike[str]] | str | os.PathLike[str], *, against: str | None = None
) -> Comparison:
    """Pair each arm with `against`, or by default each skill with the same set-up without it."""
    names = [csvs] if isinstance(csvs, str | os.PathLike) else csvs
    paths = list({Path(name).resolve(): Path(name) for name in names}.values())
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
        matches = [(g, control) for g in groups if g.has_skill and (control := _control(g, groups))]
    arms = [_summarise(group) for group in groups]
    pairs = [_pair(group, base, len(matches)) for group, base in matches]
    return Comparison(arms, pairs, [*empty, *_notes(groups, arms, matches)])


def _named(groups: list[Group], name: str) -> Group:
    found = [g for g in groups if g.label == name] or [g for g in groups if g.arm == name]
    if len(found) != 1:
        problem = "Several arms are" if found else "No arm is"
        labels = ", ".join(group.label for group in found or groups)
        raise SkillbenchError(f"{problem} named {name!r}. Give --against one of: {labels}.")
    return found[0]


def _control(group: Group, groups: list[Group]) -> Group | None:
    controls = [other for other in groups if other.is_control_for(group)]
    controls = [c for c in controls if not set(c.files).isdisjoint(group.files)] or controls
    return controls[0] if len(controls) == 1 else None


def _by_task(group: Group) -> pd.DataFrame:
    trials = group.trials
    scored = trials[trials["outcome"] != "error"].assign(passed=lambda t: t["outcome"] == "passed")
    return scored.groupby(TASK)[
        ["passed", "score", "prompt_tokens", "output_tokens", "seconds"]
    ].mean()


def _summarise(group: Group) -> ArmSummary:
    trials, tasks = group.trials, _by_task(group)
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
    changes = (_by_task(group)["score"] - _by_task(base)["score"]).dropna().round(6)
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


def _notes(
    groups: list[Group], arms: list[ArmSummary], matches: list[tuple[Group, Group]]
) -> Iterator[str]:
    trials = pd.concat([group.trials for group in groups])
    workers = [
        a.score for g, a in zip(groups, arms, strict=True) if g.facts["agent"] not in CONTROLS
    ]
    if all(arm.score is None for arm in arms):
        yield "Nothing was measured: every trial ended in an error. See the `detail` column."
        return
    if crashes := int((trials["failure_mode"] == "agent command failed").sum()):
        yield (
            f"The agent's command failed without an edit in {count(crashes, 'trial')}, which score "
            "zero. If it lacked the network, a path or a variable, open those under `[agent]`."
        )
    elif {score for score in workers if score is not None} == {0}:
        yield (
            "Every arm scored zero: this suite is too hard for this model, so the run says "
            "nothing about skills. Try a larger model, or mine more commits for smaller tasks."
        )
    if errors := sum(arm.errors for arm in arms):
        yield f"{count(errors, 'trial')} ended in an error, and no score counts them."
    if len({frozenset(_by_task(group).index) for group in groups}) > 1:
        yield "The arms were not scored on the same tasks, so compare only their paired results."
    if len(trials.drop_duplicates(TASK)) > trials["task_id"].nunique():
        yield "Some tasks changed between runs. Different versions of a task are not paired."
    for group in groups:
        if len(group.files) > 1:
            yield f"{group.label} is the same in {len(group.files)} runs, which count as repeats."
    if len(groups) > 1 and not matches:
        yield "To pair these arms task by task, name the one to compare with: --against ARM."
    for group in groups:
        overflows = int((group.trials["failure_mode"] == "prompt too long").sum())
        if group.facts["skills"] and overflows:
            yield (
                f"{group.label} overflowed the context in {count(overflows, 'trial')}, "
                "where the model never ran. Raise --context to judge the skill itself."
            )
    if related := int((trials["regression_scope"] == "related").sum()):
        yield f"In {count(related, 'trial')}, only related tests checked for breakage."
    if (trials["sandbox"] == "none").any():
        yield "Some trials ran with no sandbox."
    if any(group.facts["agent"] == "edit" and group.facts["skills"] for group in groups):
        yield (
            "The `edit` agent has no tools, so it can't show what a skill about process does, "
            "such as planning, running tests or searching the code."
        )
