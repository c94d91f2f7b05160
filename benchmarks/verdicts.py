"""Measure the gate and the intervals on simulated runs, and `compare` on large CSVs.

\b
    python benchmarks/verdicts.py gate
    python benchmarks/verdicts.py intervals
    python benchmarks/verdicts.py scale

Everything is seeded. Exits 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skillbench.analysis.arms import group_arms
from skillbench.analysis.gate.baseline import ArmRecord, Baseline
from skillbench.analysis.gate.check import MIN_RERUNS, GateCheck, GateLimits, rerun_scores, suspects
from skillbench.analysis.load import load_trials
from skillbench.analysis.metrics import SCORE
from skillbench.analysis.statistics import Differences
from skillbench.runs.results import COLUMNS

MAX_FALSE_ALARMS, MIN_POWER, MIN_COVERAGE = 0.05, 0.9, 0.93
MAX_RATIO, MAX_BYTES = 12, 10**9

Array = NDArray[np.float64]
Random = np.random.Generator

# Each task's chance of passing, and how many tests share its score.
SUITES: dict[str, tuple[Callable[[Random, int], Array], int]] = {
    "coin tosses": (lambda random, size: np.full(size, 0.5), 1),
    "mostly settled": (lambda random, size: random.beta(0.5, 0.5, size), 1),
    "part scores": (lambda random, size: random.uniform(0, 1, size), 4),
}


@click.group(help=__doc__)
def main() -> None:
    pass


def scores(random: Random, chances: Array, repeats: int, tests: int) -> Array:
    passes = random.binomial(tests, chances[:, None], (len(chances), repeats))
    return np.asarray(passes * 100 / tests, float)


def table(found: Array, arm: str = "none") -> pd.DataFrame:
    tasks, repeats = np.indices(found.shape).reshape(2, -1)
    outcomes = np.where(found.ravel() == 100, "passed", "failed")
    columns = {"task_id": [f"t{task}" for task in tasks], "arm": arm, "repeat": repeats + 1}
    return pd.DataFrame(
        {**columns, "outcome": outcomes, "score": found.ravel(), "temperature": 0.7}
    )


@dataclass(frozen=True)
class Design:
    """The shape of a simulated run."""

    tasks: int
    repeats: int
    arms: int = 1  # only the first one's score drops
    greedy: bool = False  # then each repeat is another formatting
    confirm: bool = False

    def __str__(self) -> str:
        kind = "formattings" if self.greedy else "repeats"
        text = f"{self.tasks} tasks x {self.repeats} {kind}"
        if self.arms > 1:
            text += f", {self.arms} arms"
        return f"{text}, confirmed" if self.confirm else text


def failure_rate(runs: int, design: Design, suite: str, drop: float) -> float:
    """How often the gate fails when each task's chance of passing falls by `drop`."""
    size, repeats, (draw, tests) = design.tasks, design.repeats, SUITES[suite]
    random, failures = np.random.default_rng([size, repeats]), 0
    with tempfile.TemporaryDirectory() as folder:
        blank = pd.concat(table(np.zeros((size, repeats)), f"a{n}") for n in range(design.arms))
        if design.greedy:
            blank = blank.assign(
                temperature=0, variant=blank["repeat"].astype(str).replace("1", "")
            )
        blank.to_csv(path := Path(folder, "run.csv"), index=False)
        rows = load_trials(path)

    def run(*arms: Array) -> pd.DataFrame:
        found = np.concatenate(
            [scores(random, chances, repeats, tests).ravel() for chances in arms]
        )
        return rows.assign(score=found, outcome=np.where(found == 100, "passed", "failed"))

    for _ in range(runs):
        after = draw(random, size) * (1 - drop)
        others = [after] * (design.arms - 1)
        arms = group_arms(run(after + drop, *others))
        baseline = Baseline(arms=list(map(ArmRecord.of, arms)))
        check = GateCheck(baseline, run(after, *others), GateLimits())
        gate = check.decide()
        assert gate.status != "not comparable"
        if design.confirm and not gate:
            base, again = baseline.arms[0], scores(random, after, max(repeats, MIN_RERUNS), tests)
            own = {name: list(again[int(name[1:])]) for name in suspects(base, gate.arms[0])}
            gate = replace(check, reruns={base.arm: rerun_scores(base, own)}).decide()
        failures += not gate
    return failures / runs


@main.command()
@click.option("--runs", default=400, show_default=True)
def gate(runs: int) -> None:
    more = [Design(30, 5, arms=2), Design(30, 6, greedy=True), Design(30, 5, confirm=True)]
    is_met = True
    for design in [*(Design(*size) for size in product([10, 30, 100], [1, 5])), *more]:
        suites = list(SUITES)[:1] if design in more else SUITES
        rates = {suite: failure_rate(runs, design, suite, 0) for suite in suites}
        print(f"false alarms, {design}: {_shares(rates)}", flush=True)
        is_met &= max(rates.values()) <= MAX_FALSE_ALARMS
    for design in [Design(30, 5), Design(30, 1), Design(10, 5), *more]:
        suites = SUITES if design == Design(30, 5) else list(SUITES)[:1]
        rates = {suite: failure_rate(runs, design, suite, 0.25) for suite in suites}
        print(f"a 25-point drop caught, {design}: {_shares(rates)}", flush=True)
        is_met &= design != Design(30, 5) or min(rates.values()) >= MIN_POWER
    sys.exit(0 if is_met else 1)


def _shares(rates: dict[str, float]) -> str:
    return ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items())


def coverage(runs: int, size: int, repeats: int, suite: str, effect: str, cluster: int) -> float:
    """How often the interval holds the effect over all the tasks that could have been drawn."""
    random, (draw, tests), covered = np.random.default_rng([size, repeats]), SUITES[suite], 0
    share, gain = {"none": (0, 0), "everywhere": (1, 0.2), "in a tenth": (0.1, 1.0)}[effect]
    commits = np.arange(size) // cluster
    for _ in range(runs):
        is_moved = (random.random(size) < share)[commits]
        before = draw(random, size)[commits] * np.where(is_moved, 1 - gain, 1)
        old, new = (scores(random, p, repeats, tests) for p in (before, before + gain * is_moved))
        interval = Differences.of((new - old).mean(axis=1), commits, SCORE.span).interval
        assert interval is not None
        covered += interval[0] <= 100 * share * gain <= interval[1]
    return covered / runs


@main.command()
@click.option("--runs", default=2000, show_default=True)
def intervals(runs: int) -> None:
    lowest = 1.0
    for effect, size in product(["none", "everywhere", "in a tenth"], [10, 30, 50, 100]):
        designs = product([1, 5], SUITES, [1, 3])
        rates = [coverage(runs, size, r, suite, effect, cluster) for r, suite, cluster in designs]
        print(f"effect {effect}, {size} tasks: covered {min(rates):.1%} to {max(rates):.1%}")
        lowest = min(lowest, *rates)
    sys.exit(0 if lowest >= MIN_COVERAGE else 1)


def timed_compare(path: Path) -> tuple[float, int]:
    """Seconds in `compare` itself, without starting Python, and the process's peak bytes."""
    code = (
        "import sys, time; from skillbench import compare; start = time.monotonic(); "
        "compare(sys.argv[1]); print(time.monotonic() - start)"
    )
    with subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        seconds = float(process.stdout.read())
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


@main.command()
def scale() -> None:
    """Four arms and five repeats, with every column filled in."""
    random, results = np.random.default_rng(0), []
    for size in (20_000, 200_000):
        with tempfile.TemporaryDirectory() as folder:
            path, chances = Path(folder, "run.csv"), random.uniform(0, 1, size // 20)
            for arm in ("none", "a", "b", "c"):
                rows = table(scores(random, chances, 5, 4), arm).reindex(columns=COLUMNS)
                rows[[name for name in COLUMNS if name.endswith("sha256")]] = "f" * 64
                rows["output_sha256"] = [random.bytes(32).hex() for _ in rows.index]
                rows[["prompt_tokens", "output_tokens"]] = random.integers(1, 9999, (len(rows), 2))
                rows[["seconds", "grade_seconds"]] = random.uniform(1, 99, (len(rows), 2)).round(2)
                times = pd.Timestamp("2026-01-01") + pd.to_timedelta(rows.index, "s")
                rows = rows.assign(
                    started_at=times, commit=rows["task_id"], model="m", agent="tools"
                )
                rows = rows.assign(skills=arm.replace("none", ""), tool_sequence="read edit finish")
                rows.to_csv(path, index=False, mode="a", header=arm == "none")
            started = time.monotonic()
            seconds, peak = timed_compare(path)
        whole = time.monotonic() - started
        print(f"{size:,} rows: {seconds:.2f} s ({whole:.2f} s with start-up), {peak / 1e6:.0f} MB")
        results.append(seconds)
    print(f"ratio {results[1] / results[0]:.1f}")
    sys.exit(0 if results[1] <= MAX_RATIO * results[0] and peak < MAX_BYTES else 1)


if __name__ == "__main__":
    main()
