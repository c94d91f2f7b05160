"""Sum up a smoke run, and say how it differs from the earlier ones."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from skillbench.analysis.arms import failure_modes
from skillbench.analysis.load import load_trials, or_none
from skillbench.errors import SkillbenchError

log = logging.getLogger(__name__)

MAX_EARLIER = 20  # runs
EXTRA_CALLS = 0.5  # this many more calls in a trial are a finding
OUTPUT_GROWTH = 1.2  # and so are over this many times the tokens
_VERSIONS = {"pin_sha256": "the pin", "agent_sha256": "the agent", "backend": "the back end"}


@dataclass(frozen=True)
class SmokeSummary:
    """A summary of smoke trials. Means leave errors out, and are None if all were errors."""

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
    now: SmokeSummary
    earlier: SmokeSummary | None  # over the earlier runs of this task, model and agent
    earlier_runs: int
    findings: list[str]  # what is wrong, or has got worse
    changed: list[str]  # in the set-up, since the last run

    @property
    def exit_code(self) -> int:
        return 0 if self.now.pass_rate else 1

    def to_json(self) -> dict[str, object]:
        return asdict(self) | {"csv": str(self.csv)}


def review_smoke(csv: Path, others: Sequence[Path]) -> Smoke:
    """`others` are the earlier smoke runs, oldest first."""
    trials = load_trials(csv)
    runs = list(islice(_runs_like(trials, reversed(others)), MAX_EARLIER))
    now = _summarise(trials)
    findings = [] if now.pass_rate else ["No trial passed."]
    if not runs:
        return Smoke(csv, now, None, 0, findings, [])
    earlier = pd.concat(runs)
    findings += _findings(trials, earlier)
    changed = [name for key, name in _VERSIONS.items() if set(trials[key]) != set(runs[0][key])]
    return Smoke(csv, now, _summarise(earlier), len(runs), findings, changed)


def _runs_like(trials: pd.DataFrame, paths: Iterable[Path]) -> Iterator[pd.DataFrame]:
    """From each run, any fresh trials of the same task, model and agent."""
    wanted = trials[["task_id", "task_sha256", "model", "agent"]].drop_duplicates()
    for path in paths:
        try:
            run = load_trials(path)
        except SkillbenchError as error:
            log.warning("An earlier run is left out. %s", error)
            continue
        alike = run[~run["cached"]].merge(wanted)
        if not alike.empty:
            yield alike


def _summarise(trials: pd.DataFrame) -> SmokeSummary:
    scored = trials[trials["outcome"] != "error"]
    has_passed = scored["outcome"] == "passed"
    # A trial can pass and still go wrong, as when the agent loops after doing the work.
    setbacks = Counter(filter(None, scored.loc[has_passed, "setback"]))
    return SmokeSummary(
        trials=len(trials),
        errors=len(trials) - len(scored),
        pass_rate=or_none(has_passed.mean()),
        seconds=or_none(scored["seconds"].median()),
        slowest=or_none(scored["seconds"].max()),
        output_tokens=or_none(scored["output_tokens"].mean()),
        tool_calls=or_none(scored["tool_sequence"].map(lambda tools: len(tools.split())).mean()),
        tool_sequences=dict(Counter(scored["tool_sequence"]).most_common()),
        failure_modes=dict(Counter(failure_modes(trials)) + setbacks),
    )


def _findings(trials: pd.DataFrame, earlier: pd.DataFrame) -> Iterator[str]:
    now, was = _summarise(trials), _summarise(earlier)
    for mode, times in now.failure_modes.items():
        if mode not in was.failure_modes:
            yield f"New failure mode: {mode}, in {times} of {now.trials} trials."
    if now.pass_rate is None or was.pass_rate is None:
        return
    if now.pass_rate < was.pass_rate:
        yield f"Lower pass rate: {now.pass_rate:.0%}, from {was.pass_rate:.0%}."
    if now.pass_rate:  # giving up is cheap, so the cost of passes is compared only with passes'
        if not was.pass_rate:
            return
        now, was = (_summarise(side[side["outcome"] == "passed"]) for side in (trials, earlier))
    calls, usual_calls = now.tool_calls or 0, was.tool_calls or 0
    if calls >= usual_calls + EXTRA_CALLS:
        yield f"Extra tool calls: {calls:.1f} a trial, from {usual_calls:.1f}."
    tools, usual_tools = (set(" ".join(side.tool_sequences).split()) for side in (now, was))
    if new_tools := sorted(tools - usual_tools):
        yield f"Tools not called before: {', '.join(new_tools)}."
    tokens, usual_tokens = now.output_tokens, was.output_tokens
    if tokens and usual_tokens and tokens > usual_tokens * OUTPUT_GROWTH:
        yield f"Output growth: {tokens:,.0f} tokens a trial, from {usual_tokens:,.0f}."
