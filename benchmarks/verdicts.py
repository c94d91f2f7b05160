"""Measure the gate and the intervals on simulated runs, and `compare` on large CSVs.

\b
    python benchmarks/verdicts.py gate
    python benchmarks/verdicts.py gate-options
    python benchmarks/verdicts.py gate-mutants
    python benchmarks/verdicts.py order
    python benchmarks/verdicts.py resuming
    python benchmarks/verdicts.py intervals
    python benchmarks/verdicts.py widths
    python benchmarks/verdicts.py errors
    python benchmarks/verdicts.py bits
    python benchmarks/verdicts.py scale

Everything is seeded. Exits 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple, cast

import click
import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from skillbench import compare
from skillbench.analysis.arms import group_arms
from skillbench.analysis.gate.baseline import ArmRecord, Baseline, TaskRecord
from skillbench.analysis.gate.check import MIN_RERUNS, GateCheck, GateLimits, rerun_scores, suspects
from skillbench.analysis.load import load_trials
from skillbench.analysis.looks import Looks
from skillbench.analysis.metrics import SCORE, PairedTasks, compare_pairs
from skillbench.analysis.statistics import SIGNIFICANCE, Differences, fewest_to_differ
from skillbench.analysis.verdicts import NEGLIGIBLE, Pair
from skillbench.runs.order import in_order
from skillbench.runs.results import COLUMNS
from skillbench.tasks.suite import Task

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
    errors: float = 0  # the chance that a trial of the later run ends in an error

    def __str__(self) -> str:
        kind = "formattings" if self.greedy else "repeats"
        text = f"{self.tasks} tasks x {self.repeats} {kind}"
        if self.arms > 1:
            text += f", {self.arms} arms"
        if self.errors:
            text += f", {self.errors:.0%} errors"
        return f"{text}, confirmed" if self.confirm else text


def loaded(rows: pd.DataFrame) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder, "run.csv"), index=False)
        return load_trials(path)


def with_scores(rows: pd.DataFrame, found: Array) -> pd.DataFrame:
    """NaN is an error."""
    outcomes = np.select([found == 100, np.isnan(found)], ["passed", "error"], "failed")
    return rows.assign(score=found, outcome=outcomes)


def record_of(found: Array, miners: Sequence[str] = (), greedy: bool = False) -> ArmRecord:
    """What `baseline` stores of a run, without the time that reading its table takes."""
    tasks = {
        f"t{task}": TaskRecord(
            scores=own.tolist(),
            dead_band=max(own.mean() - own.min(), 0),
            miner=miner,
            cluster=miner and f"f{task}",
        )
        for task, (own, miner) in enumerate(zip(found, miners or [""] * len(found), strict=True))
    }
    dead_band = max(found.mean() - found.mean(axis=0).min(), 0)
    return ArmRecord(arm="a", greedy=greedy, dead_band=dead_band, tasks=tasks)


def plain_rates(
    runs: int, design: Design, suite: str, drop: float, has_bad_repeat: bool = False
) -> tuple[float, float]:
    """How often the gate fails, and is undecided, if each chance of passing falls by `drop`.

    A bad repeat scores zero on every task. If the baseline has one, the run's repeats are as
    likely to be bad.
    """
    size, repeats, (draw, tests) = design.tasks, design.repeats, SUITES[suite]
    random, threshold = np.random.default_rng([size, repeats]), GateLimits().threshold
    failed = undecided = 0
    for _ in range(runs):
        after = draw(random, size) * (1 - drop)
        old, new = (scores(random, chances, repeats, tests) for chances in (after + drop, after))
        if has_bad_repeat:
            old[:, 0] = new[:, random.random(repeats) < 1 / repeats] = 0
        base = record_of(old)
        now = dict(zip(base.tasks, new.tolist(), strict=True))
        overall, tasks = base.score_changes(now, threshold)
        if overall.failed or any(task.failed for task in tasks.values()):
            failed += 1
        elif base.unjudged_fall(now, threshold):
            undecided += 1
    return failed / runs, undecided / runs


def gate_rates(runs: int, design: Design, drop: float) -> tuple[float, float]:
    """Like `plain_rates` on coin tosses, but through the whole gate, from tables of trials."""
    size, repeats, (draw, tests) = design.tasks, design.repeats, SUITES["coin tosses"]
    random, statuses = np.random.default_rng([size, repeats]), Counter[str]()
    blank = pd.concat(table(np.zeros((size, repeats)), f"a{n}") for n in range(design.arms))
    if design.greedy:
        blank = blank.assign(temperature=0, variant=blank["repeat"].astype(str).replace("1", ""))
    rows = loaded(blank)

    def run(*arms: Array, errors: float = 0) -> pd.DataFrame:
        found = np.concatenate([scores(random, chances, repeats, tests) for chances in arms])
        if errors:
            found[random.random(found.shape) < errors] = np.nan
        return with_scores(rows, found.ravel())

    for _ in range(runs):
        after = draw(random, size) * (1 - drop)
        others = [after] * (design.arms - 1)
        arms = group_arms(run(after + drop, *others))
        baseline = Baseline(arms=list(map(ArmRecord.of, arms)))
        check = GateCheck(baseline, run(after, *others, errors=design.errors), GateLimits())
        gate = check.decide()
        if design.confirm and gate.status == "regression":
            base, again = baseline.arms[0], scores(random, after, max(repeats, MIN_RERUNS), tests)
            own = {name: list(again[int(name[1:])]) for name in suspects(base, gate.arms[0])}
            gate = replace(check, reruns={base.arm: rerun_scores(base, own)}).decide()
        statuses[gate.status] += 1
    return statuses["regression"] / runs, statuses["not comparable"] / runs


@main.command()
@click.option("--runs", default=400, show_default=True)
def gate(runs: int) -> None:
    is_met = True
    for design in (Design(*size) for size in [(5, 1), *product([10, 30, 100], [1, 5])]):
        for drop in (0, 0.25):
            rates = {suite: plain_rates(runs, design, suite, drop) for suite in SUITES}
            if not drop and design.repeats > 1:
                rates["a bad repeat"] = plain_rates(runs, design, "coin tosses", 0, True)
            print(f"a drop of {drop:.0%}, {design}: {_shares(rates)}", flush=True)
            failed = [share for share, _ in rates.values()]
            if not drop:
                is_met &= max(failed) <= MAX_FALSE_ALARMS
            elif design == Design(30, 5):
                is_met &= min(failed) >= MIN_POWER
    sys.exit(0 if is_met else 1)


@main.command()
@click.option("--runs", default=200, show_default=True)
def gate_options(runs: int) -> None:
    designs = [Design(30, 5, arms=2), Design(30, 6, greedy=True), Design(30, 5, confirm=True)]
    is_met = True
    for design in [*designs, Design(30, 5, errors=0.02)]:
        rates = {
            "no change": gate_rates(runs, design, 0),
            "a drop of 25%": gate_rates(runs, design, 0.25),
        }
        print(f"{design}: {_shares(rates)}", flush=True)
        is_met &= rates["no change"][0] <= MAX_FALSE_ALARMS
    sys.exit(0 if is_met else 1)


def _shares(rates: dict[str, tuple[float, float]]) -> str:
    return "; ".join(f"{name} {x:.1%} failed, {y:.1%} undecided" for name, (x, y) in rates.items())


def interval(found: Differences) -> tuple[float, float]:
    ends = found.interval(found.p_value < SIGNIFICANCE)
    assert ends is not None
    return ends


def outcomes(ends: list[tuple[float, float]], truth: float) -> tuple[float, float]:
    """How often the interval holds the truth, and how often it gives a verdict."""
    low, high = np.transpose(ends)
    return float(np.mean((low <= truth) & (truth <= high))), float(np.mean((low > 0) | (high < 0)))


def score_interval(old: Array, new: Array, commits: NDArray[np.int64]) -> tuple[float, float]:
    reversal = SCORE.reversal(old.mean(), new.mean())
    return interval(Differences.of((new - old).mean(axis=1), commits, SCORE.span, reversal))


def coverage(
    runs: int, size: int, repeats: int, suite: str, effect: str, cluster: int
) -> tuple[float, float]:
    """The `outcomes`, where the truth is the effect over all the tasks that could be drawn."""
    random, (draw, tests), ends = np.random.default_rng([size, repeats]), SUITES[suite], []
    share, gain = {"none": (0, 0), "everywhere": (1, 0.2), "in a tenth": (0.1, 1.0)}[effect]
    commits = np.arange(size) // cluster
    for _ in range(runs):
        is_moved = (random.random(size) < share)[commits]
        before = draw(random, size)[commits] * np.where(is_moved, 1 - gain, 1)
        old, new = (scores(random, p, repeats, tests) for p in (before, before + gain * is_moved))
        ends.append(score_interval(old, new, commits))
    return outcomes(ends, 100 * share * gain)


def lopsided(size: int, gain: float) -> tuple[float, float]:
    """Most tasks go from 50 to a little more, and just enough go to zero that nothing is gained.

    These `outcomes` are exact: each number of such tasks is weighed by its chance.
    """
    old, tasks, wrong = np.full((size, 1), 50.0), np.arange(size), 0.0
    for lost in range(size + 1):
        low, high = score_interval(old, np.where(tasks[:, None] < lost, 0, old + gain), tasks)
        wrong += 0 if low <= 0 <= high else scipy.stats.binom.pmf(lost, size, gain / (50 + gain))
    return 1 - wrong, wrong


@main.command()
@click.option("--runs", default=1000, show_default=True)
def intervals(runs: int) -> None:
    lowest = 1.0
    for effect, size in product(["none", "everywhere", "in a tenth", "lopsided"], [10, 30, 100]):
        if effect == "lopsided":
            rates = [lopsided(size, gain) for gain in (1, 5, 10, 20)]
        else:
            designs = product([1, 5], SUITES, [1, 3])
            rates = [coverage(runs, size, r, suite, effect, c) for r, suite, c in designs]
        covered, decided = np.transpose(rates)
        print(
            f"effect {effect}, {size} tasks: covered {min(covered):.1%} to {max(covered):.1%}, "
            f"a verdict in {min(decided):.1%} to {max(decided):.1%}",
            flush=True,
        )
        lowest = min(lowest, *covered)
    for size, repeats in [(10, 5), (30, 1), (30, 5)]:
        _, power = coverage(runs, size, repeats, "coin tosses", "everywhere", 1)
        print(f"a 20-point gain shown, {size} tasks x {repeats} repeats: {power:.1%}")
    sys.exit(0 if lowest >= MIN_COVERAGE else 1)


@dataclass(frozen=True)
class Population:
    """Tasks whose log-odds of passing are normal, and which each arm's prompt moves at random."""

    centre: float
    effect: float = 0  # of the skill, on the log-odds
    jitter: float = 0.7  # the standard deviation of what any prompt does to a task's log-odds
    shared: float = 0.7  # the chance that a repeat draws the same random number in both arms

    def chances(self, random: Random, size: int) -> Array:
        """Of each task, without the skill and with it."""
        odds = random.normal(self.centre, 2, size) + random.normal(0, self.jitter, (2, size))
        return np.asarray(scipy.special.expit(odds + np.array([[0], [self.effect]])))

    def scores(self, random: Random, size: int, repeats: int = 6) -> Array:
        """By arm, task and repeat."""
        draws = random.random((2, size, repeats))
        draws = np.where(random.random((size, repeats)) < self.shared, draws[0], draws)
        return np.asarray(100 * (draws < self.chances(random, size)[..., None]), float)

    @cached_property
    def truth(self) -> float:
        """The skill's effect in points."""
        normal = scipy.special.ndtri(np.linspace(0, 1, 10_001)[1:-1])
        odds = self.centre + normal * np.hypot(2, self.jitter)
        return 100 * float(
            np.mean(scipy.special.expit(odds + self.effect) - scipy.special.expit(odds))
        )


MUTANTS, HARD_COMMITS, EASY_COMMITS = Population(-1), Population(-5), Population(0.5)
SECONDS = {"replay": 80, "mutate": 20}  # for all of a task's trials


class SimulatedTask(NamedTuple):
    id: str
    miner: str
    cluster: str
    row: int


class SimulatedRun:
    """A suite's scores in two arms, in the order that `score` would run them."""

    def __init__(
        self, random: Random, commits: Population, mutants: Population, seconds: int
    ) -> None:
        sizes = {"replay": 40, "mutate": seconds // SECONDS["mutate"]}
        miners = [miner for miner, size in sizes.items() for _ in range(size)]
        tasks = [SimulatedTask(f"t{n}", miner, f"c{n}", n) for n, miner in enumerate(miners)]
        parts = commits.scores(random, sizes["replay"]), mutants.scores(random, sizes["mutate"])
        found = np.concatenate(parts, axis=1)
        rates = dict(zip((task.id for task in tasks), found.mean(axis=(0, 2)) / 100, strict=True))
        order = in_order(cast(list[Task], tasks), lambda task: rates[task.id])
        rows = [task.row for task in cast(Iterator[SimulatedTask], order)]
        self.scores, self.miners = found[:, rows], np.array(miners)[rows]
        self.truths = np.where(self.miners == "mutate", mutants.truth, commits.truth)

    def sittings(self, seconds: int, number: int) -> list[int]:
        """How many tasks have been run after each."""
        spent, ends = np.cumsum([0, *map(SECONDS.get, self.miners)]), [0]
        for _ in range(number):
            ends.append(int(np.searchsorted(spent, spent[ends[-1]] + seconds, "right")) - 1)
        return ends[1:]

    def differences(self, tasks: int) -> Differences:
        old, new = self.scores[:, :tasks].mean(axis=2)
        reversal = SCORE.reversal(old.mean(), new.mean())
        return Differences.of(new - old, range(tasks), SCORE.span, reversal)

    def looks(self, ends: list[int]) -> Looks:
        differing = np.cumsum(self.differences(ends[-1]).sums != 0)
        fewest, trials = fewest_to_differ(SIGNIFICANCE), self.scores[:, 0].size
        return Looks(tuple(end * trials for end in ends if differing[end - 1] >= fewest))

    def intervals(self, ends: list[int]) -> list[tuple[float, float]]:
        """After the last of these sittings: as `compare` gives it, and with no allowance."""
        found = self.differences(ends[-1])
        return [
            replace(found, miss_rate=looks.miss_rate).interval(
                found.p_value < looks.level(SIGNIFICANCE)
            )
            or (0, 0)
            for looks in (self.looks(ends), Looks())
        ]

    def through_compare(self, ends: list[int]) -> Pair:
        """The slow way, from a CSV."""
        rows = pd.concat(map(table, self.scores[:, : ends[-1]], ["none", "a"]))
        tasks = rows["task_id"].str[1:].astype(int)
        sittings = [f"s{number:02}" for number in np.searchsorted(ends, tasks, "right")]
        return compare(loaded(rows.assign(sitting=sittings, miner=self.miners[tasks]))).pairs[0]


@main.command()
@click.option("--runs", default=300, show_default=True)
def order(runs: int) -> None:
    """What 30 minutes are spent on."""
    random, is_met = np.random.default_rng(0), True
    models = {
        "weak": (HARD_COMMITS, MUTANTS),
        "middling": (Population(-2), Population(1)),
        "strong": (EASY_COMMITS, Population(4)),
    }
    for name, (commits, mutants) in models.items():
        counts = []
        for _ in range(runs):
            run = SimulatedRun(random, commits, mutants, 1800)
            (end,) = run.sittings(1800, 1)
            counts.append((end, (run.miners[:end] == "replay").sum()))
        tasks, tried = np.transpose(counts)
        rates = (f"{part.chances(random, 10**5).mean():.0%}" for part in (commits, mutants))
        print(
            f"a {name} model, which passes {' of commits and '.join(rates)} of mutants: "
            f"{tried.mean():.1f} commits among {tasks.mean():.0f} tasks, "
            f"60 or more tasks in {np.mean(tasks >= 60):.1%}"
        )
        is_met &= name != "weak" or bool(np.mean(tasks >= 60) >= 0.99)
    sys.exit(0 if is_met else 1)


def resumed(
    runs: int, commits: Population, mutants: Population, seconds: int, most: int
) -> dict[str, Array]:
    """A user resumes until there is a verdict, for `most` sittings at most.

    For each run, with the allowance and without: the sitting with the verdict (infinite if none
    had one), whether the interval then held the truth for that mix, and whether its sign was wrong.
    """
    random, found = np.random.default_rng([seconds, most]), np.zeros((2, runs, 3))
    for number in range(runs):
        run = SimulatedRun(random, commits, mutants, seconds * most)
        ends, results = run.sittings(seconds, most), found[:, number]
        results[:, 0] = np.inf
        for sitting in range(1, most + 1):
            intervals, truth = run.intervals(ends[:sitting]), run.truths[: ends[sitting - 1]].mean()
            for result, (low, high) in zip(results, intervals, strict=True):
                if np.isinf(result[0]):
                    is_wrong = (low > 0 >= truth) or (high < 0 <= truth)
                    when = np.inf if low <= 0 <= high else sitting
                    result[:] = when, low <= truth <= high, is_wrong
            if np.isfinite(results[:, 0]).all():
                break
        if number < 3:
            pair = run.through_compare(ends[:sitting])
            assert np.allclose([pair.low or 0, pair.high or 0], intervals[0]), "not the real test"
    return dict(zip(["allowing for it", "not allowing"], found, strict=True))


@main.command()
@click.option("--runs", default=1000, show_default=True, help="A fifth as many with an effect.")
def resuming(runs: int) -> None:
    """The real order and the real test, for a user who resumes until there is a verdict."""
    strong = Population(4)
    cases = {
        "no effect": (HARD_COMMITS, MUTANTS, 1800, 3),
        "no effect, short sittings": (HARD_COMMITS, MUTANTS, 600, 11),
        "no effect, a strong model": (EASY_COMMITS, strong, 1800, 3),
        "a small gain": (HARD_COMMITS, replace(MUTANTS, effect=0.35), 1800, 3),
        "a larger gain": (HARD_COMMITS, replace(MUTANTS, effect=0.7), 1800, 3),
        "a gain on commits alone": (replace(EASY_COMMITS, effect=1), strong, 1800, 3),
        "opposite effects": (Population(-1, -1), Population(0, 0.7), 1800, 3),
    }
    is_met = True
    for name, (commits, mutants, seconds, most) in cases.items():
        print(f"{name} ({commits.truth:+.1f} on commits, {mutants.truth:+.1f} on mutants):")
        times = runs // 5 if commits.effect or mutants.effect else runs
        for test, found in resumed(times, commits, mutants, seconds, most).items():
            sitting, covered, wrong = found.T
            by = ", ".join(f"{np.mean(sitting <= n):.1%} by sitting {n}" for n in (1, 2, most))
            shares = f"wrong {wrong.mean():.1%}; covered {covered.mean():.1%}"
            print(f"  {test}: a verdict in {by}; {shares}", flush=True)
            if test == "allowing for it":
                is_met &= wrong.mean() <= MAX_FALSE_ALARMS and covered.mean() >= MIN_COVERAGE
    print(f"a gain shown by as many tasks as the advice named: {advice_power(runs // 20):.0%}")
    sys.exit(0 if is_met else 1)


def advice_power(runs: int) -> float:
    """The true gain is the least that "it would take about N tasks" ever speaks of."""
    random, gain = np.random.default_rng(0), replace(MUTANTS, effect=0.37)
    shown: list[bool] = []
    while len(shown) < runs:
        run = SimulatedRun(random, HARD_COMMITS, gain, 12_000)
        (end,) = run.sittings(1800, 1)
        pair = run.through_compare([end])
        if pair.tasks_needed and abs(pair.difference or 0) <= NEGLIGIBLE:
            shown.append(run.intervals([end, min(pair.tasks_needed, 600)])[0][0] > 0)
    return float(np.mean(shown))


@main.command()
@click.option("--runs", default=500, show_default=True)
def widths(runs: int) -> None:
    """Half the interval's width on mutants, where a skill gains 10 points."""
    random, is_met = np.random.default_rng(0), True
    for jitter, size, repeats in product([0.7, 1.5], [60, 90], [1, 4, 8]):
        tasks = replace(MUTANTS, effect=0.7, jitter=jitter)
        suites = (tasks.scores(random, size, repeats) for _ in range(runs))
        ends = [score_interval(old, new, np.arange(size)) for old, new in suites]
        (covered, decided), half = outcomes(ends, tasks.truth), np.diff(ends).mean() / 2
        print(
            f"jitter {jitter}, {size} mutants x {repeats}: ±{half:.1f}, covered {covered:.1%}, "
            f"a verdict in {decided:.1%}"
        )
        is_met &= covered >= MIN_COVERAGE and (repeats == 1 or half <= 10)
    # However many repeats agree, ten ties can't rule out that other tasks change wholly.
    ties = interval(Differences.of(np.zeros(10), range(10), SCORE.span))[1]
    print(f"ten ties: ±{ties:.1f}; a true gain of that gives them in {(1 - ties / 100) ** 10:.1%}")
    sys.exit(0 if is_met else 1)


@main.command()
@click.option("--runs", default=400, show_default=True)
def gate_mutants(runs: int) -> None:
    """Edits to a skill, on the suites that a plain `mine` and 30 minutes give."""
    random, threshold, is_met = np.random.default_rng(0), GateLimits().threshold, True
    suites = {  # each task's miner, and the repeats
        "78 mutants and 2 commits x 6": (["mutate"] * 78 + ["replay"] * 2, 6),
        "40 mutants and 20 commits x 6": (["mutate"] * 40 + ["replay"] * 20, 6),
        "200 mutants at temperature 0": (["mutate"] * 200, 1),
    }
    edits = {
        "harmless": MUTANTS,
        "harmless, but moves tasks far": replace(MUTANTS, jitter=2.5),
        **{f"harmful, {x}": replace(MUTANTS, effect=x) for x in (-0.4, -0.8, -1.3)},
    }
    for (suite, (miners, repeats)), (edit, tasks) in product(suites.items(), edits.items()):
        failed = 0
        for _ in range(runs):
            old, new = tasks.scores(random, len(miners), repeats)
            base = record_of(old, miners, greedy=repeats == 1)
            now = dict(zip(base.tasks, new.tolist(), strict=True))
            overall, each = base.score_changes(now, threshold)
            failed += overall.failed or any(task.failed for task in each.values())
        print(f"{suite}; {edit} ({tasks.truth:+.1f}): failed {failed / runs:.1%}", flush=True)
        is_met &= bool(tasks.effect) or failed / runs <= MAX_FALSE_ALARMS
    sys.exit(0 if is_met else 1)


@main.command()
@click.option("--runs", default=100, show_default=True)
def errors(runs: int) -> None:
    """Two equal arms on 30 tasks x 5, where some of one arm's failures end in an error instead."""
    random, lowest = np.random.default_rng(0), 1.0
    rows = loaded(pd.concat(table(np.zeros((30, 5)), arm) for arm in ("none", "a")))
    for share in (0.1, 0.5, 0.9):
        ends = []
        for _ in range(runs):
            old, new = (scores(random, np.full(30, 0.5), 5, 1) for _ in range(2))
            new[(new == 0) & (random.random(new.shape) < share)] = np.nan
            base, arm = group_arms(with_scores(rows, np.append(old, new)))
            (pair,) = compare_pairs([PairedTasks(SCORE, arm, base)])
            assert pair.low is not None
            assert pair.high is not None
            ends.append((pair.low, pair.high))
        covered, decided = outcomes(ends, 0)
        print(f"{share:.0%} of failures hidden: covered {covered:.1%}, a verdict in {decided:.1%}")
        lowest = min(lowest, covered)
    sys.exit(0 if lowest >= MIN_COVERAGE else 1)


@main.command()
@click.option("--runs", default=1000, show_default=True)
def bits(runs: int) -> None:
    """Intervals for a measure with no bounds and a long tail, as `fix_bits` is."""
    random, lowest = np.random.default_rng(0), 1.0
    shapes: dict[str, tuple[Callable[[int], Array], float]] = {  # each with its true mean
        "normal": (lambda n: random.normal(0.5, 1, n), 0.5),
        "lognormal": (lambda n: random.lognormal(0, 1, n), np.exp(0.5)),
        "lognormal, with a mean of 0": (lambda n: random.lognormal(0, 1, n) - np.exp(0.5), 0),
        "lognormal, against its tail": (lambda n: random.lognormal(0, 1, n) - 3, np.exp(0.5) - 3),
        "large in a tenth": (lambda n: random.normal(0, 1, n) + 10 * (random.random(n) < 0.1), 1),
    }
    for (name, (draw, truth)), size in product(shapes.items(), [10, 30]):
        ends = [interval(Differences.of(draw(size), range(size))) for _ in range(runs)]
        covered, decided = outcomes(ends, truth)
        print(f"{name}, {size} tasks: covered {covered:.1%}, a verdict in {decided:.1%}")
        lowest = min(lowest, covered)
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
