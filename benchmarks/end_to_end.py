"""Mine a clone, check the controls, score two models with and without a skill, and repeat.

    python benchmarks/end_to_end.py CLONE OUT

Exits 1 if a control gives the wrong outcome or a reply does not repeat.
"""

import csv
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from skillbench.commands.demo import ADVICE, SAMPLE
from skillbench.cpus import usable_cpus

Row = dict[str, str]


def skillbench(out: Path, *arguments: object) -> str:
    command = [sys.executable, "-m", "skillbench", *map(str, arguments)]
    return subprocess.run(command, cwd=out, stdout=subprocess.PIPE, text=True, check=True).stdout


def score(out: Path, *arguments: object) -> tuple[list[Row], str]:
    """A run's rows, and what it printed."""
    printed = skillbench(out, "score", "--no-cache", *arguments)
    with open(printed.splitlines()[-1], newline="") as file:
        return list(csv.DictReader(file)), printed


def only(tasks: list[str]) -> list[str]:
    return [f"--task={task}" for task in tasks]


def check_controls(out: Path, tasks: list[str]) -> bool:
    jobs = min(usable_cpus(), len(tasks))
    flags = ["--agent=reference", "--agent=noop", "--budget=none"]
    with ThreadPoolExecutor(jobs) as pool:
        runs = pool.map(lambda job: score(out, *flags, *only(tasks[job::jobs]))[0], range(jobs))
    rows = [row for run in runs for row in run]
    passes = sum((row["agent"], row["outcome"]) == ("reference", "passed") for row in rows)
    failures = sum((row["agent"], row["outcome"]) == ("noop", "failed") for row in rows)
    whole = sum(row["regression_scope"] == "suite" for row in rows)
    print(f"reference passed {passes}, with the whole suite on {whole}; noop failed {failures}")
    return passes == failures == len(tasks)


def check_repeats(title: str, first: list[Row], again: list[Row]) -> bool:
    hashes = {(row["task_id"], row["arm"]): row["output_sha256"] for row in first}
    same = sum(hashes[row["task_id"], row["arm"]] == row["output_sha256"] for row in again)
    print(f"{title}: {same} of {len(again)} rows have the same output_sha256")
    return same == len(again)


@click.command(help=__doc__)
@click.argument("clone", type=click.Path(exists=True, resolve_path=True))
@click.argument("out", type=click.Path(resolve_path=True, path_type=Path))
@click.option("--last", default=150, show_default=True)
@click.option("--budget", default="30m", show_default=True)
@click.option("--repeat-tasks", type=int, help="How many tasks to score again.  [default: all]")
def main(clone: str, out: Path, last: int, budget: str, repeat_tasks: int | None) -> None:
    (out / ADVICE).mkdir(parents=True)
    (out / ADVICE / "SKILL.md").write_bytes((SAMPLE / f"{ADVICE}.md").read_bytes())

    started = time.monotonic()
    mined = json.loads(skillbench(out, "mine", "--miner=replay", clone, "--last", last, "--json"))
    print(f"mined {len(mined['tasks'])} tasks in {time.monotonic() - started:.0f} s")
    checks = [check_controls(out, [task["id"] for task in mined["tasks"]])]

    arms = ["--model=smollm2-135m", "--model=smollm2-360m", f"--skill={ADVICE}"]
    started = time.monotonic()
    first, printed = score(out, *arms, "--budget", budget)
    print(f"scored {len(first)} trials in {time.monotonic() - started:.0f} s\n{printed}")

    tasks = list(dict.fromkeys(row["task_id"] for row in first))[:repeat_tasks]
    for title, chosen in (("a second run", tasks), ("one task alone", tasks[-1:])):
        again, _ = score(out, *arms, "--budget=none", *only(chosen))
        checks.append(check_repeats(title, first, again))
    sys.exit(0 if all(checks) else 1)


if __name__ == "__main__":
    main()
