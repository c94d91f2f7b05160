"""Beneath the score: which skills were picked up, and which checks and tool calls moved."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

import pandas as pd

from skillbench.analysis.grouping import TASK, Group

MAX_HABITS = 3


@dataclass(frozen=True)
class Pickup:
    """How often an arm loaded one skill from its catalog."""

    arm: str
    skill: str
    loaded: int
    trials: int
    loaded_where_meant: int  # in the tasks that name it
    trials_where_meant: int


@dataclass(frozen=True)
class Move:
    """A check that passed more or less often than in the arm compared with. Shares are 0 to 1."""

    arm: str
    against: str
    task_id: str
    check: str
    was: float
    now: float


@dataclass(frozen=True)
class Habit:
    """A sequence of tools, with repeats run together, and its share of each arm's trials."""

    tools: str
    was: float
    now: float


def habits(group: Group, base: Group) -> tuple[Habit, ...]:
    """The sequences whose share changed most, on the tasks that both arms have."""
    common, shares = group.by_task.index.intersection(base.by_task.index), []
    for side in (base, group):
        own = side.scored[pd.MultiIndex.from_frame(side.scored[TASK]).isin(common)]
        tally = Counter[str]()
        for sequence, times in Counter(own["tool_sequence"]).items():
            tally[" ".join(tool for tool, _ in groupby(sequence.split()))] += times
        shares.append({tools: times / len(own) for tools, times in tally.items()})
    was, now = shares
    found = (
        Habit(tools, was.get(tools, 0), now.get(tools, 0)) for tools in sorted({*was, *now} - {""})
    )
    changed = [habit for habit in found if abs(habit.now - habit.was) > 1e-9]
    return tuple(sorted(changed, key=lambda habit: -abs(habit.now - habit.was))[:MAX_HABITS])


def pickups(group: Group) -> Iterator[Pickup]:
    trials = group.trials
    trials = trials[(trials["outcome"] != "error") & (trials["skill_in"] == "catalog")]
    offered, loaded, meant = (
        [cell.split(";") for cell in trials[column]]
        for column in ("skills_offered", "skills_loaded", "task_skills")
    )
    for skill in sorted({name for names in offered for name in names} - {""}):
        hits = [skill in names for names in loaded]
        own = [hit for hit, names in zip(hits, meant, strict=True) if skill in names]
        yield Pickup(group.label, skill, sum(hits), len(hits), sum(own), len(own))


def moves(group: Group, base: Group) -> Iterator[Move]:
    before = _shares(base)
    for key, share in _shares(group).items():
        if before.get(key, share) != share:
            yield Move(group.label, base.label, key[0], key[-1], before[key], share)


def _shares(group: Group) -> dict[tuple[str, ...], float]:
    trials, results = group.trials, defaultdict(list)
    trials = trials[(trials["outcome"] != "error") & (trials["checks"] != "")]
    for *task, cell in trials[[*TASK, "checks"]].itertuples(index=False):
        with suppress(ValueError, AttributeError, RecursionError):  # no score rests on this column
            for check, passed in json.loads(cell).items():
                results[(*task, check)].append(passed is True)
    return {key: fmean(passes) for key, passes in results.items()}
