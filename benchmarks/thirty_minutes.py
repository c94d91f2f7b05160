"""What does one run of `score` show, at its defaults, on a real model?

\b
    python benchmarks/thirty_minutes.py harmful|placebo|sensible|models CLONE
    python benchmarks/thirty_minutes.py gate CLONE CSV
    python benchmarks/thirty_minutes.py rules CLONE
    python benchmarks/thirty_minutes.py rules-gate CLONE CSV
    python benchmarks/thirty_minutes.py load CLONE

CLONE has been mined, and has the model pinned. Each run takes 30 minutes, on an idle machine.
`gate` takes the CSV of `placebo` or `sensible`, and reuses any trials of `harmful`.
`rules` writes AGENTS.md and .bench/rules.toml in CLONE, and `rules-gate` takes its CSV.
Exits 1 if a target is missed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

import skillbench
from skillbench.analysis.rules import EFFECTS

SKILLS = Path(__file__).parent / "skills"
MIN_CLUSTERS, MAX_HALF_WIDTH, PASS_RATES = 60, 10, (0.2, 0.8)
BUSY_LOOPS, MAX_SLOWDOWN = 3, 3.5

clone_argument = click.argument(
    "clone", type=click.Path(exists=True, resolve_path=True, path_type=Path)
)


@click.group(help=__doc__)
def main() -> None:
    pass


def run(clone: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "skillbench", *map(str, arguments)]
    done = subprocess.run(command, cwd=clone, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout, flush=True)
    if done.returncode == 2:
        sys.exit(2)
    return done


def score(clone: Path, label: str, *flags: object) -> Path:
    done = run(clone, "score", f"--label={clone.name}-{label}", *flags)
    return clone / done.stdout.splitlines()[-1]


def skill(clone: Path, text: str) -> Path:
    """One skill, `slips`, in the version `text`. So each version is an edit of the other."""
    return shutil.copytree(SKILLS / text, clone.parent / "slips", dirs_exist_ok=True)


def measure(clone: Path, label: str, verdicts: set[str] | None, *flags: object) -> None:
    """Score two arms, and hold the run to its targets. `verdicts` are those that are right."""
    started = time.monotonic()
    csv = score(clone, label, *flags)
    minutes = (time.monotonic() - started) / 60
    trials, (pair,) = skillbench.load(csv), skillbench.compare(csv).pairs
    assert pair.low is not None
    assert pair.high is not None
    first = trials[trials["arm"] == trials["arm"].iloc[0]]
    rate, half_width = (first["outcome"] == "passed").mean(), (pair.high - pair.low) / 2
    cached = trials["cached"].sum()
    targets = {
        f"{cached} trials from the cache": not cached,
        f"{pair.clusters} clusters in {minutes:.1f} minutes": pair.clusters >= MIN_CLUSTERS,
        f"the first arm passed {rate:.0%}": PASS_RATES[0] <= rate <= PASS_RATES[1],
        f"an interval of ±{half_width:.1f}": half_width <= MAX_HALF_WIDTH,
        f"the verdict: {pair.verdict}": verdicts is None or pair.verdict in verdicts,
    }
    for figure, is_met in targets.items():
        print("met   " if is_met else "MISSED", figure)
    sys.exit(not all(targets.values()))


@main.command()
@clone_argument
def harmful(clone: Path) -> None:
    measure(clone, "harmful", {"hurts"}, "--skill", skill(clone, "harmful"))


@main.command()
@clone_argument
def sensible(clone: Path) -> None:
    measure(clone, "sensible", None, "--no-cache", "--skill", skill(clone, "sensible"))


@main.command()
@clone_argument
def placebo(clone: Path) -> None:
    no_claim = {"no difference", "costs more for no gain", "can't tell yet"}
    measure(clone, "placebo", no_claim, "--no-cache", "--skill", skill(clone, "placebo"))


@main.command()
@clone_argument
@click.option("--large", default="smollm3-3b", show_default=True)
@click.option("--small", default="smollm2-360m", show_default=True)
def models(clone: Path, large: str, small: str) -> None:
    arms = ["--model", large, "--model", small]
    measure(clone, "models", {"helps", "hurts"}, "--no-cache", *arms)


@main.command()
@clone_argument
@click.argument("csv", type=click.Path(exists=True, resolve_path=True))
def gate(clone: Path, csv: str) -> None:
    """Accept a run's skill, edit it into the harmful one, and expect the gate to fail."""
    run(clone, "baseline", csv, "--arm=slips")
    arm = ["--skill", skill(clone, "harmful"), "--arm=slips", "--baseline=.bench/baseline.json"]
    sys.exit(run(clone, "gate", score(clone, "edited", *arm)).returncode != 1)


def instructions(clone: Path, version: str) -> Path:
    shutil.copy(SKILLS / "instructions/rules.toml", clone / ".bench")
    return Path(shutil.copy(SKILLS / f"instructions/{version}.md", clone / "AGENTS.md"))


@main.command()
@clone_argument
def rules(clone: Path) -> None:
    """Expect an AGENTS.md to change how often some rule is followed, and its placebo not to."""
    csv = score(clone, "rules", "--no-cache", "--skill", instructions(clone, "whole"), "--placebo")
    pairs = skillbench.compare(csv).rule_pairs
    sys.exit({pair.arm for pair in pairs if pair.verdict in EFFECTS} != {"AGENTS.md"})


@main.command()
@clone_argument
@click.argument("csv", type=click.Path(exists=True, resolve_path=True))
def rules_gate(clone: Path, csv: str) -> None:
    """Expect the gate to fail once a rule's section is deleted, and to pass a rewording."""
    run(clone, "baseline", csv, "--arm=AGENTS.md")
    codes = []
    for version in ("deleted", "reworded"):
        arm = ["--skill", instructions(clone, version), "--arm=AGENTS.md"]
        edited = score(clone, version, *arm, "--baseline=.bench/baseline.json")
        codes.append(run(clone, "gate", edited).returncode)
    sys.exit(codes != [1, 0])


@main.command()
@clone_argument
def load(clone: Path) -> None:
    """`smoke` on two cores, idle and beside busy loops."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    seconds, outcomes = [], []
    for loops in (0, BUSY_LOOPS):
        with ExitStack() as stack:
            os.environ["SKILLBENCH_TRIALS_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
            for _ in range(loops):
                loop = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
                stack.callback(loop.kill)
            started = time.monotonic()
            csv = clone / run(clone, "smoke").stdout.splitlines()[-1]
            seconds.append(time.monotonic() - started)
        outcomes.append(skillbench.load(csv)[["task_id", "outcome", "output_sha256"]])
    slowdown, is_same = seconds[1] / seconds[0], outcomes[0].equals(outcomes[1])
    print(f"{seconds[0]:.0f} s idle, {seconds[1]:.0f} s under load: {slowdown:.1f} times")
    print("the same replies and outcomes" if is_same else "OTHER replies or outcomes")
    sys.exit(slowdown > MAX_SLOWDOWN or not is_same)


if __name__ == "__main__":
    main()
