"""Sum up a smoke run, and say how it differs from the earlier ones."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from skillbench.analysis.load import load_trials
from skillbench.analysis.summary import failure_modes, number
from skillbench.errors import SkillbenchError

log = logging.getLogger(__name__)

SAME = ["task_id", "task_sha256", "model", "agent"]
MAX_EARLIER = 20  # runs
EXTRA_CALLS = 0.5  # for each trial
OUTPUT_GROWTH = 1.2
_VERSIONS = {"pin_sha256": "the pin", "agent_sha256": "the agent", "backend": "the back end"}


@dataclass(frozen=True)
class Vitals:
    """Means leave errors out, and are None if there is nothing else."""

    trials: int
    errors: int
    pass_rate: float | None
    seconds: float | None  # the median
    slowest: float | None
    output_tokens: float | None
    tool_calls: float | None
    tool_sequences: dict[str, int]
    failure_modes: dict[str, int]


@dataclass(frozen=True)
class Smoke:
    csv: Path
    now: Vitals
    earlier: Vitals | None  # over the earlier runs of this task, model and agent
    earlier_runs: int
    findings: list[str]  # what has got worse
    changed: list[str]  # in the set-up, since the last run

    def to_json(self) -> dict[str, object]:
        return asdict(self) | {"csv": str(self.csv)}


def review_smoke(csv: Path, others: Sequence[Path]) -> Smoke:
    """`others` are the earlier smoke runs, oldest first."""
    trials, runs = load_trials(csv), list[pd.DataFrame]()
    for path in reversed(others):
        try:
            run = load_trials(path)
        except SkillbenchError as error:
            log.warning("An earlier run is left out. %s", error)
            continue
        if not (run := run[~run["cached"]].merge(trials[SAME].drop_duplicates())).empty:
            runs.append(run)
        if len(runs) == MAX_EARLIER:
            break
    now = _vitals(trials)
    if not runs:
        return Smoke(csv, now, None, 0, [], [])
    earlier = _vitals(pd.concat(runs))
    changed = [name for key, name in _VERSIONS.items() if set(trials[key]) != set(runs[0][key])]
    return Smoke(csv, now, earlier, len(runs), list(_findings(trials, pd.concat(runs))), changed)


def _vitals(trials: pd.DataFrame) -> Vitals:
    scored = trials[trials["outcome"] != "error"]
    # A trial can pass and still go wrong, as when the agent loops after doing the work.
    despite = Counter(filter(None, scored.loc[scored["outcome"] == "passed", "setback"]))
    figures = [
        (scored["outcome"] == "passed").mean(),
        scored["seconds"].median(),
        scored["seconds"].max(),
        scored["output_tokens"].mean(),
        pd.Series([len(calls.split()) for calls in scored["tool_sequence"]], dtype=float).mean(),
    ]
    rate, seconds, slowest, tokens, calls = map(number, figures)
    sequences = dict(Counter(scored["tool_sequence"]).most_common())
    errors, failures = len(trials) - len(scored), dict(Counter(failure_modes(trials)) + despite)
    return Vitals(len(trials), errors, rate, seconds, slowest, tokens, calls, sequences, failures)


def _findings(trials: pd.DataFrame, before: pd.DataFrame) -> Iterator[str]:
    now, earlier = _vitals(trials), _vitals(before)
    for mode, times in now.failure_modes.items():
        if mode not in earlier.failure_modes:
            yield f"New failure mode: {mode}, in {times} of {now.trials} trials."
    if now.pass_rate is None or earlier.pass_rate is None:
        return
    if now.pass_rate < earlier.pass_rate:
        yield f"Lower pass rate: {now.pass_rate:.0%}, from {earlier.pass_rate:.0%}."
    if now.pass_rate and not earlier.pass_rate:
        return
    if now.pass_rate:  # giving up is cheap, so earlier failures are no measure of the work
        now, earlier = (_vitals(side[side["outcome"] == "passed"]) for side in (trials, before))
    calls, usual = now.tool_calls or 0, earlier.tool_calls or 0
    used, known = (set(" ".join(run.tool_sequences).split()) for run in (now, earlier))
    if calls >= usual + EXTRA_CALLS:
        yield f"Extra tool calls: {calls:.1f} a trial, from {usual:.1f}."
    if used - known:
        yield f"Tools not called before: {', '.join(sorted(used - known))}."
    tokens, usually = now.output_tokens, earlier.output_tokens
    if tokens and usually and tokens > usually * OUTPUT_GROWTH:
        yield f"Output growth: {tokens:,.0f} tokens a trial, from {usually:,.0f}."
