"""What to try next, chosen by how the trials went."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from skillbench.analysis.arms import ArmTrials
from skillbench.analysis.mix import MUTANT, sort_of
from skillbench.analysis.verdicts import Pair
from skillbench.runs.options import CONTROLS
from skillbench.text import count

MAX_LINES = 2
MIN_TASKS = 5  # fewer say too little about a model or a suite
MIN_TRIALS = 10
DOMINANT = 1 / 3  # the share of all trials from which a way of failing is worth a line
MARGIN = 5  # points: arms that are all so near to 0, or to 100, have no room to differ


class _Failure(NamedTuple):
    modes: list[str]
    what: str  # follows "9 of 10 trials"
    remedy: str


_FAILURES = [
    _Failure(
        ["reply cut off"],
        "had their reply cut off",
        "Allow more with `skillbench score --max-tokens N`.",
    ),
    _Failure(
        ["prompt too long", "code did not fit"],
        "did not fit in the context",
        "Allow more with `skillbench score --context N`.",
    ),
    _Failure(
        ["out of steps"], "ran out of steps", "Allow more with `skillbench score --max-steps N`."
    ),
    _Failure(
        ["out of tokens"],
        "ran out of tokens",
        "Raise `agent.max_output_tokens` in .bench/config.toml.",
    ),
    _Failure(["agent timed out"], "timed out", "Raise `agent.timeout` in .bench/config.toml."),
    _Failure(
        ["tests timed out"],
        "timed out in the tests",
        "If `skillbench check` does too, raise `tests.timeout` in .bench/config.toml.",
    ),
    _Failure(
        ["unreadable edit", "unreadable reply", "edit does not apply"],
        "gave a reply that could not be used",
        "Read one with `skillbench show CSV TASK`. Another --model may keep to the format.",
    ),
    _Failure(
        ["no edit"],
        "changed nothing",
        "Read one with `skillbench show CSV TASK`, or try a larger --model.",
    ),
    _Failure(
        ["reply in a loop", "stuck in a loop"],
        "went in circles",
        "Try a higher --temperature, or a larger --model.",
    ),
]


def advice(arms: Sequence[ArmTrials], pairs: Sequence[Pair]) -> list[str]:
    solvers = [arm for arm in arms if arm.setup["agent"] not in CONTROLS and len(arm.scored)]
    if not solvers:
        return []
    trials = pd.concat([arm.scored for arm in solvers], ignore_index=True)
    if len(trials) < MIN_TRIALS or trials["task_id"].nunique() < MIN_TASKS:
        return []
    if any(pair.verdict in ("helps", "hurts") for pair in pairs):
        # The failures are then the result, unless a limit that the user can raise caused them.
        return list(_on_failures(trials[trials["outcome"] == "limit"], len(trials)))[:MAX_LINES]
    scores = [arm.by_task["score"].mean() for arm in solvers]
    on_failures = list(_on_failures(trials, len(trials)))
    on_tasks = _on_tasks(trials, scores, has_other_cause=bool(on_failures))
    return [*on_failures, *on_tasks][:MAX_LINES]


def _on_failures(trials: pd.DataFrame, total: int) -> Iterator[str]:
    """The commonest first. `trials` may be just some of the `total`."""
    tallies = [(int(trials["failure_mode"].isin(each.modes).sum()), each) for each in _FAILURES]
    for times, failure in sorted(tallies, reverse=True):
        if times >= DOMINANT * total:
            yield f"{times:,} of {count(total, 'trial')} {failure.what}. {failure.remedy}"


def _on_tasks(trials: pd.DataFrame, scores: list[float], has_other_cause: bool) -> Iterator[str]:
    """`scores` has each arm's."""
    passes = f"{trials['passed'].sum():,.0f} of {count(len(trials), 'trial')} passed"
    is_mutant = trials["miner"].map(sort_of) == MUTANT
    if min(scores) > 100 - MARGIN:
        remedy = "Try a smaller --model."
        if is_mutant.any():
            remedy = "Real commits are harder: `skillbench mine --last 500` looks for more."
        yield f"{passes}, which leaves no room to show a gain. {remedy}"
    elif max(scores) < MARGIN:
        if (trials["kind"] == "fix").any() and not is_mutant.any():
            yield f"{passes} on real commits. `skillbench mine` adds mutants, which are easier."
        elif not has_other_cause and not (trials["failure_mode"] == "agent command failed").any():
            yield f"{passes}: these tasks are too hard for this model. Try a larger --model."
