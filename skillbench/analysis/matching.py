"""Which arm each one is compared with. It is always named, and never picked by order."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from skillbench.analysis.grouping import IDENTITY, Group, group_arms
from skillbench.errors import SkillbenchError

Match = tuple[Group, Group]  # an arm, and its base


def match_arms(trials: pd.DataFrame, against: str | None) -> tuple[list[Group], list[Match]]:
    """`against` is an arm, a model or a CSV. By default each skill meets its own `none`."""
    groups, matches = _matched(trials, against)
    return groups, [(arm.beside(base), base.beside(arm)) for arm, base in matches]


def _matched(trials: pd.DataFrame, against: str | None) -> tuple[list[Group], list[Match]]:
    groups = group_arms(trials)
    if len({frozenset(group.trials["variant"]) for group in groups if not group.is_quick}) > 1:
        # Formatting can move a score, so it must not be varied in some arms alone.
        trials = trials[trials["variant"] == ""]
        groups = group_arms(trials)
    if against is None:
        return groups, [match for g in groups if g.has_skill for match in _with_controls(g, groups)]
    named = [g for g in groups if g.label == against] or [g for g in groups if against in g.names]
    if len(named) == 1:
        return groups, [(group, named[0]) for group in groups if group is not named[0]]
    files = {f for f in trials["file"].unique() if Path(f).resolve() == Path(against).resolve()}
    if files and not named:
        groups = group_arms(trials, keep_runs_apart=True)
        bases = [group for group in groups if group.runs[0][0] in files]
        matches = [_counterpart(group, bases, IDENTITY) for group in groups if group not in bases]
    else:
        bases = [] if named else [group for group in groups if group.facts["model"] == against]
        others = [group for group in groups if group not in bases]
        matches = [_counterpart(group, bases, ("agent", "skills")) for group in others]
    if not any(matches):
        problem = "No arm with a counterpart is" if bases else "No arm is"
        problem = "Several arms are" if named else problem
        labels = ", ".join(group.label for group in named or groups)
        raise SkillbenchError(
            f"{problem} named {against!r}. Give --against a CSV, a model, or one of: {labels}."
        )
    return groups, list(filter(None, matches))


def _counterpart(group: Group, bases: list[Group], facts: tuple[str, ...]) -> Match | None:
    alike = [base for base in bases if all(base.facts[f] == group.facts[f] for f in facts)]
    namesakes = [base for base in alike or bases if base.arm == group.arm]
    for options in (alike, [base for base in alike if base.shares_a_run(group)], namesakes):
        if len(options) == 1:
            return group, options[0]
    return None


def _with_controls(group: Group, groups: list[Group]) -> Iterator[Match]:
    """A set is the base for its ablations, and a placebo is one for its skill."""
    source, is_ablation = group.first("variant_of"), bool(group.first("ablated"))
    controls = [other for other in groups if other.is_control_for(group)]
    controls = [other for other in controls if other.shares_a_run(group)] or controls
    if len(controls) == 1 and not is_ablation:
        yield group, controls[0]
    for other in groups if source else []:
        same = all(other.facts[name] == group.facts[name] for name in ("model", "agent"))
        if same and other.facts["skills"] == source and other.shares_a_run(group):
            yield (group, other) if is_ablation else (other, group)
