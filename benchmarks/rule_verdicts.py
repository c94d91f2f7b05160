"""How often `compare` and the gate speak of a rule, on simulated runs.

\b
    python benchmarks/rule_verdicts.py [--runs N]

Everything is seeded. Exits 1 if false alarms pass 5% by more than these few runs could by chance.
"""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pandas as pd
import scipy

from skillbench.analysis.arms import group_arms
from skillbench.analysis.gate.baseline import ArmRecord, Baseline
from skillbench.analysis.gate.check import GateCheck, GateLimits
from skillbench.analysis.load import load_trials
from skillbench.analysis.rules import EFFECTS, rule_verdicts

RULES = dict.fromkeys("abcde", "1")
MAX_FALSE_ALARMS = 0.05
APPLIES = 0.8  # the chance that a rule applies to a trial
JITTER = 1  # how far a harmless edit moves the log odds that a task follows a rule


@dataclass(frozen=True)
class Design:
    tasks: int
    repeats: int
    miner: str
    temperature: float = 0.7
    fewer_repeats: int | None = None  # in the run, if it has not the baseline's

    def __str__(self) -> str:
        sort = "mutants" if self.miner else "written tasks"
        repeats = (
            f"{self.repeats}, then {self.fewer_repeats}" if self.fewer_repeats else self.repeats
        )
        return f"{self.tasks} {sort} x {repeats}, at temperature {self.temperature}"

    def blank_run(self) -> pd.DataFrame:
        tasks, repeats = np.indices((self.tasks, self.repeats)).reshape(2, -1)
        names = [f"t{task}" for task in tasks]
        rows = pd.DataFrame({"task_id": names, "arm": "a", "repeat": repeats + 1, "score": 0})
        rows = rows.assign(outcome="failed", temperature=self.temperature, rules=json.dumps(RULES))
        rows = rows.assign(miner=self.miner, cluster=names if self.miner else "")
        with tempfile.TemporaryDirectory() as folder:
            rows.to_csv(path := Path(folder, "run.csv"), index=False)
            return load_trials(path)


DESIGNS = [
    Design(40, 6, "mutate"),
    Design(30, 6, "mutate", fewer_repeats=3),
    Design(12, 5, ""),
    Design(12, 1, "", temperature=0),
    Design(6, 1, "", temperature=0),
]


def rates(design: Design, runs: int, is_lost: bool) -> tuple[float, float, float]:
    """How often `compare` finds an effect, the gate fails, and the gate is undecided.

    If it `is_lost`, the first rule falls from about 85% to about 15%.
    """
    random, blank = np.random.default_rng(0), design.blank_run()

    def run(first_rule: float) -> pd.DataFrame:
        moved = odds + random.normal(0, JITTER, odds.shape)
        moved[:, 1] += first_rule
        chances = scipy.special.expit(moved).repeat(design.repeats, axis=0)
        results = random.random(chances.shape) < chances  # the score's, and then each rule's
        if not design.miner:  # a written task's score fails the gate on any real drop
            results[:, 0] = True
        checks = [
            json.dumps({r: x for r, x in zip(RULES, own, strict=True) if random.random() < APPLIES})
            for own in results[:, 1:].tolist()
        ]
        outcomes = np.where(results[:, 0], "passed", "failed")
        return blank.assign(score=100.0 * results[:, 0], outcome=outcomes, checks=checks)

    found = []
    for _ in range(runs):
        odds = random.normal(0, 1, (design.tasks, 1 + len(RULES)))
        before, after = run(2.2), run(-2.2 if is_lost else 2.2)
        after = after[after["repeat"] <= (design.fewer_repeats or design.repeats)]
        (base,), (arm,) = group_arms(before), group_arms(after)
        has_effect = any(pair.verdict in EFFECTS for pair in rule_verdicts([(arm, base)], RULES))
        gate = GateCheck(Baseline(arms=[ArmRecord.of(base)]), after, GateLimits()).decide()
        found.append([has_effect, gate.status == "regression", gate.status == "not comparable"])
    effects, failures, undecided = np.mean(found, axis=0)
    return effects, failures, undecided


@click.command(help=__doc__)
@click.option("--runs", default=200, show_default=True)
def main(runs: int) -> None:
    is_met, most = True, scipy.stats.binom.ppf(0.99, runs, MAX_FALSE_ALARMS) / runs
    for design in DESIGNS:
        for is_lost in (False, True):
            effects, failures, undecided = rates(design, runs // 4 if is_lost else runs, is_lost)
            print(
                f"{design}, {'one rule lost' if is_lost else 'no change'}: an effect in "
                f"{effects:.1%}; the gate failed {failures:.1%}, undecided {undecided:.1%}",
                flush=True,
            )
            is_met &= is_lost or max(effects, failures) <= most
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
