"""What the agent did, as plain counts: skills loaded, tools called and checks passed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from statistics import fmean
from typing import Any

import pandas as pd

from skillbench.analysis.arms import TASK, ArmTrials
from skillbench.text import parse_json

MAX_SEQUENCES = 3


@dataclass(frozen=True)
class Pickup:
    """How often an arm loaded one skill from its catalog."""

    arm: str
    skill: str
    loaded: int
    trials: int
    loaded_where_meant: int  # in the tasks that name the skill
    trials_where_meant: int


@dataclass(frozen=True)
class CheckChange:
    """A check that passed more or less often than in the base. Shares are from 0 to 1."""

    arm: str
    against: str
    task_id: str
    check: str
    was: float
    now: float


@dataclass(frozen=True)
class ToolSequenceChange:
    """A sequence of tools, and the share of trials that had it in the base and in the arm."""

    tools: str
    was: float
    now: float


def pickups(arm: ArmTrials) -> Iterator[Pickup]:
    trials = arm.scored[arm.scored["skill_in"] == "catalog"]
    offered, loaded, meant = (
        [cell.split(";") for cell in trials[column]]
        for column in ("skills_offered", "skills_loaded", "task_skills")
    )
    for skill in sorted({name for names in offered for name in names} - {""}):
        hits = [skill in names for names in loaded]
        where_meant = [hit for hit, names in zip(hits, meant, strict=True) if skill in names]
        yield Pickup(arm.label, skill, sum(hits), len(hits), sum(where_meant), len(where_meant))


def tool_sequence_changes(arm: ArmTrials, base: ArmTrials) -> tuple[ToolSequenceChange, ...]:
    """The sequences whose share changed most, on the tasks that both arms were scored on."""
    tasks = arm.by_task.index.intersection(base.by_task.index)
    was, now = _sequence_shares(base, tasks), _sequence_shares(arm, tasks)
    sequences = sorted({*was, *now} - {""})
    changes = [ToolSequenceChange(x, was.get(x, 0), now.get(x, 0)) for x in sequences]
    changes = [change for change in changes if abs(change.now - change.was) > 1e-9]
    changes.sort(key=lambda change: -abs(change.now - change.was))
    return tuple(changes[:MAX_SEQUENCES])


def _sequence_shares(arm: ArmTrials, tasks: pd.Index) -> dict[str, float]:
    """Calls of one tool in a row count as one, so `read read edit` is `read edit`."""
    trials = arm.scored[pd.MultiIndex.from_frame(arm.scored[TASK]).isin(tasks)]
    counts = Counter[str]()
    for sequence, times in Counter(trials["tool_sequence"]).items():
        counts[" ".join(tool for tool, _ in groupby(sequence.split()))] += times
    return {tools: times / len(trials) for tools, times in counts.items()}


def check_changes(arm: ArmTrials, base: ArmTrials) -> Iterator[CheckChange]:
    before = _pass_rates(base)
    for key, now in _pass_rates(arm).items():
        if key in before and before[key] != now:
            task_id, *_, check = key
            yield CheckChange(arm.label, base.label, task_id, check, before[key], now)


def _pass_rates(arm: ArmTrials) -> dict[tuple[str, ...], float]:
    """By task and check."""
    trials, results = arm.scored[arm.scored["checks"] != ""], defaultdict(list)
    for task, checks in zip(trials[TASK].values, own_checks(trials), strict=True):
        for check, passed in checks.items():
            results[(*task, check)].append(passed)
    return {key: fmean(passes) for key, passes in results.items()}


def own_checks(trials: pd.DataFrame) -> list[dict[str, bool]]:
    """For each trial, the results of its task's checks, without those of the rules."""
    return [
        {check: passed is True for check, passed in checks.items() if check not in rules}
        for checks, rules in zip(*map(json_cells, (trials["checks"], trials["rules"])), strict=True)
    ]


def json_cells(cells: "pd.Series[str]") -> "pd.Series[Any]":
    """Each cell's JSON object. No score depends on one, so a bad one is taken for empty."""
    return cells.map(_json_object).astype(object)


@lru_cache(maxsize=4096)
def _json_object(cell: str) -> Mapping[str, object]:
    with suppress(ValueError):
        if isinstance(found := parse_json(cell), dict):
            return found
    return {}
