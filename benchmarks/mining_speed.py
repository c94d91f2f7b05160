"""Time `mine`, given a local clone of a Python project.

\b
    python benchmarks/mining_speed.py peer CLONE HOMEFIELD OUT
    python benchmarks/mining_speed.py scan CLONE

Exits 1 if a target is missed.
"""

import ctypes
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import click
from uv import find_uv_bin

import skillbench
from skillbench.cpus import usable_cpus
from skillbench.tasks.suite import Suite, open_history
from skillbench.tasks.task import MinedTask
from skillbench.workspace.python import interpreters

MAX_SHARE = 1 / 4  # of the peer's wall time for each task
FACTOR, MAX_GROWTH = 10, 12  # in commits, and in time
SCANS = 3

_PR_SET_CHILD_SUBREAPER = 36
_PATH = click.Path(exists=True, resolve_path=True, path_type=Path)


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float


@click.group(help=__doc__)
def main() -> None:
    if sys.platform == "linux":  # a sandbox outlives its launcher, and its time would be lost
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def cost_of(argv: Sequence[str | Path], folder: Path, env: Mapping[str, str]) -> Cost:
    def cpu() -> float:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    started, before = time.monotonic(), cpu()
    if subprocess.run(argv, cwd=folder, env=env, stdout=subprocess.DEVNULL).returncode:
        raise click.ClickException(f"{argv[0]} failed or found no task. Try a higher --last.")
    wall = time.monotonic() - started
    with suppress(ChildProcessError):
        time.sleep(0.1)  # for the last sandbox to end
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return Cost(wall, cpu() - before)


def ours(clone: Path, folder: Path, *options: str) -> tuple[Cost, list[MinedTask]]:
    """From an empty cache, so downloading and building the environments count."""
    folder.mkdir(parents=True)
    env = os.environ | {"SKILLBENCH_CACHE": f"{folder}/cache", "UV_CACHE_DIR": f"{folder}/uv"}
    command = [sys.executable, "-m", "skillbench", "mine", "--require-sandbox", *options]
    command += ["--miner=replay"]
    cost = cost_of([*command, clone], folder, env)
    tasks = Suite(folder / ".bench" / "tasks").load([])
    return cost, [task for task in tasks if isinstance(task, MinedTask)]


def environment_for_peer(clone: Path, tasks: Sequence[MinedTask], folder: Path) -> None:
    """The Python and packages that most of our tasks got, and the project, all compiled."""
    specs = Counter((task.environment.python, *task.environment.requirements) for task in tasks)
    version, *pins = map(str, specs.most_common(1)[0][0])
    uv = [find_uv_bin(), "--quiet"]
    subprocess.run([*uv, "venv", "--python", interpreters.find(version).python, folder], check=True)
    install = ["pip", "install", "--compile-bytecode", "--python", str(folder)]
    subprocess.run([*uv, *install, *pins, clone], check=True)


def theirs(
    program: Path, clone: Path, last: int, tasks: Sequence[MinedTask], folder: Path
) -> tuple[Cost, list[str]]:
    """With its defaults, in a copy of the clone, since it writes there."""
    copy, environment, home = folder / "clone", folder / "venv", folder / "home"
    home.mkdir(parents=True)
    subprocess.run(["git", "clone", "--quiet", clone, copy], check=True)
    environment_for_peer(copy, tasks, environment)
    *_, oldest = islice(open_history(clone).first_parents(), last)
    env = {"PATH": f"{environment}/bin:{os.defpath}", "HOME": str(home), "LANG": "C.UTF-8"}
    options = ["--since", oldest.date.isoformat(), "--limit", str(last), "--verbose"]
    cost = cost_of([program, "mine", *options], copy, env)
    found = (copy / ".homefield" / "tasks.jsonl").read_text().splitlines()
    return cost, [json.loads(line)["commit"] for line in found]


@main.command()
@click.argument("clone", type=_PATH)
@click.argument("homefield", type=_PATH)
@click.argument("out", type=click.Path(resolve_path=True, path_type=Path))
@click.option("--last", default=150, show_default=True, help="First-parent commits.")
def peer(clone: Path, homefield: Path, out: Path, last: int) -> None:
    """Compare with HOMEFIELD, the path of that program, over the same commits."""
    our_cost, tasks = ours(clone, out / "range", f"--last={last}")
    their_cost, commits = theirs(homefield, clone, last, tasks, out / "peer")
    same_cost, same = ours(clone, out / "same", *(f"--commit={commit}" for commit in commits))

    def row(label: str, cost: Cost, found: int) -> float:
        wall, cpu = cost.wall / found, cost.cpu / found
        shares = wall * len(commits) / their_cost.wall, cpu * len(commits) / their_cost.cpu
        figures = f"{found} | {cost.wall:.0f} s | {wall:.2f} s | {cpu:.2f} s"
        print(f"| {label} | {figures} | {shares[0]:.2f} | {shares[1]:.2f} |")
        return shares[0]

    print(f"The last {last} commits of {clone.name}; cores: {usable_cpus()}\n")
    print("| Tool | Tasks | Wall | Wall a task | CPU a task | Wall ratio | CPU ratio |")
    print("|---" * 7 + "|")
    row("homefield", their_cost, len(commits))
    share = row("skillbench", our_cost, len(tasks))
    row("skillbench, on homefield's tasks alone", same_cost, len(same))
    sys.exit(0 if share <= MAX_SHARE else 1)


@main.command()
@click.argument("clone", type=_PATH)
@click.option("--last", default=100, show_default=True, help="Commits in the shorter scan.")
def scan(clone: Path, last: int) -> None:
    """Examine commits, with a filter that leaves none to validate."""

    def seconds(commits: int) -> float:
        with tempfile.TemporaryDirectory() as root:
            started = time.monotonic()
            mined = skillbench.mine(
                clone, miner="replay", last=commits, paths=["no/such/path"], root=root
            )
            if len(mined.skipped) != commits:
                raise click.ClickException(f"{clone} has under {commits} commits. Lower --last.")
            return time.monotonic() - started

    short, long = (min(seconds(n) for _ in range(SCANS)) for n in (last, FACTOR * last))
    print(f"{last} commits: {short:.2f} s; {FACTOR * last}: {long:.2f} s; {long / short:.1f} times")
    sys.exit(0 if long / short <= MAX_GROWTH else 1)


if __name__ == "__main__":
    main()
