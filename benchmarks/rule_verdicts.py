"""How often `compare` and the gate speak of a rule, on simulated runs.

\b
    python benchmarks/rule_verdicts.py [--runs N]

Everything is seeded. Exits 1 if false alarms pass 5%.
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


@dataclass(frozen=True)
class Design:
    tasks: int
    repeats: int
    miner: str
    jitter: float  # how far a harmless edit moves each task's log odds

    def __str__(self) -> str:
        return f"{self.tasks} {'mutants' if self.miner else 'written tasks'} x {self.repeats}"

    def blank_run(self) -> pd.DataFrame:
        tasks, repeats = np.indices((self.tasks, self.repeats)).reshape(2, -1)
        names = [f"t{task}" for task in tasks]
        rows = pd.DataFrame({"task_id": names, "arm": "a", "repeat": repeats + 1, "score": 0})
        rows = rows.assign(outcome="failed", temperature=0.7, rules=json.dumps(RULES))
        rows = rows.assign(miner=self.miner, cluster=names if self.miner else "")
        with tempfile.TemporaryDirectory() as folder:
            rows.to_csv(path := Path(folder, "run.csv"), index=False)
            return load_trials(path)


def rates(design: Design, runs: int, is_lost: bool) -> tuple[float, float, float]:
    """How often `compare` finds an effect, the gate fails, and the gate is undecided.

    If it `is_lost`, the first rule falls from about 85% to about 15%.
    """
    random, blank = np.random.default_rng(0), design.blank_run()

    def run(first_rule: float) -> pd.DataFrame:
        moved = odds + random.normal(0, design.jitter, odds.shape)
        moved[:, 1] += first_rule
        chances = scipy.special.expit(moved).repeat(design.repeats, axis=0)
        results = random.random(chances.shape) < chances  # the score's, and then each rule's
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
        (base,), (arm,) = group_arms(before), group_arms(after)
        has_effect = any(pair.verdict in EFFECTS for pair in rule_verdicts([(arm, base)], RULES))
        gate = GateCheck(Baseline(arms=[ArmRecord.of(base)]), after, GateLimits()).decide()
        found.append([has_effect, gate.status == "regression", gate.status == "not comparable"])
    effects, failures, undecided = np.mean(found, axis=0)
    return effects, failures, undecided


@click.command(help=__doc__)
@click.option("--runs", default=200, show_default=True)
def main(runs: int) -> None:
    is_met = True
    for design in (Design(60, 6, "mutate", 1), Design(12, 1, "mutate", 1), Design(12, 5, "", 0)):
        for is_lost in (False, True):
            effects, failures, undecided = rates(design, runs // 4 if is_lost else runs, is_lost)
            print(
                f"{design}, {'one rule lost' if is_lost else 'no change'}: an effect in "
                f"{effects:.1%}; the gate failed {failures:.1%}, undecided {undecided:.1%}",
                flush=True,
            )
            is_met &= is_lost or max(effects, failures) <= MAX_FALSE_ALARMS
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
