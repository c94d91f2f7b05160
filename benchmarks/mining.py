"""Measure `mine` against known answers and targets, given local clones.

\b
    python benchmarks/mining.py known known-tasks.csv OUT CLONE...
    python benchmarks/mining.py swebench swebench.jsonl OUT CLONE...
    python benchmarks/mining.py mutants OUT CLONE...

A clone's folder has its repository's name, such as `click`. Exits 1 if a target is missed.
"""

import csv
import json
import math
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

import skillbench
from skillbench.cpus import usable_cpus

KNOWN_SHARE, SWEBENCH_SHARE = 71 / 75, 14 / 15
REPEATS = 3
MIN_CLUSTERS, MAX_COST_SHARE = 150, 1 / 3

_FILE = click.Path(exists=True, path_type=Path)
_answers = click.argument("answers", type=_FILE)
_out = click.argument("out", type=click.Path(path_type=Path))
_clones = click.argument("clones", type=_FILE, nargs=-1, required=True)


@click.group(help=__doc__)
def main() -> None:
    pass


def reference_passes(task: str, root: Path) -> bool:
    """A run of its own, so that no verdict is reused from an earlier repeat."""
    with skillbench.score(tasks=[task], agents=["reference"], root=root).open() as file:
        (row,) = csv.DictReader(file)
    if row["outcome"] != "passed":
        print(f"  {task}: {row['outcome']} ({row['failure_mode']}: {row['detail']})")
    return row["outcome"] == "passed"


@main.command()
@_answers
@_out
@_clones
def known(answers: Path, out: Path, clones: tuple[Path, ...]) -> None:
    """ANSWERS has the columns `repo` and `commit`: commits known to have fail-to-pass tests."""
    with answers.open() as file:
        listed = [(row["repo"].split("/")[-1], row["commit"]) for row in csv.DictReader(file)]
    found, suites = 0, {}
    for clone in clones:
        root, started = out / clone.name, time.monotonic()
        root.mkdir(parents=True)
        mined = skillbench.mine(clone, miner="replay", last=150, root=root)
        seconds = time.monotonic() - started
        wanted = {commit for name, commit in listed if name == clone.name}
        hits = wanted & {task.origin.commit for task in mined.tasks}
        print(
            f"{clone.name}: {len(mined.tasks)} tasks in {seconds:.0f} s, "
            f"with {len(hits)} of the {len(wanted)} known"
        )
        for item in mined.skipped:
            if item.commit in wanted:
                print(f"  missed {item.commit[:10]}: {item.reason} ({item.detail})")
        found, suites[root] = found + len(hits), mined.tasks
    print(f"{found} of {len(listed)} known tasks")
    unsound = 0
    for root, tasks in suites.items():
        with ThreadPoolExecutor(usable_cpus()) as pool:
            jobs = [
                [pool.submit(reference_passes, task.id, root) for _ in range(REPEATS)]
                for task in tasks
            ]
        sound = sum(all(job.result() for job in repeats) for repeats in jobs)
        print(f"{root.name}: reference passed {sound} of {len(jobs)} on each of {REPEATS} repeats")
        unsound += len(jobs) - sound
    sys.exit(0 if found >= KNOWN_SHARE * len(listed) and not unsound else 1)


@main.command()
@_answers
@_out
@_clones
def swebench(answers: Path, out: Path, clones: tuple[Path, ...]) -> None:
    """ANSWERS has a JSON object to a line: `instance_id`, `repo`, `fix_commit`, `FAIL_TO_PASS`."""
    instances = [json.loads(line) for line in answers.read_text().splitlines()]
    folders, matched = {clone.name: clone for clone in clones}, 0
    out.mkdir(parents=True)
    for instance in instances:
        clone, started = folders[instance["repo"].split("/")[-1]], time.monotonic()
        mined = skillbench.mine(clone, commits=[instance["fix_commit"]], root=out)
        ours = [test for task in mined.tasks for test in task.tests.fail_to_pass]
        published = instance["FAIL_TO_PASS"]  # some are cut short
        hits = sum(any(test.startswith(name) for test in ours) for name in published)
        more = sum(not test.startswith(tuple(published)) for test in ours)
        why = "".join(f"; {item.reason} ({item.detail})" for item in mined.skipped)
        print(
            f"{instance['instance_id']}: {hits} of {len(published)} ids and {more} more, "
            f"in {time.monotonic() - started:.0f} s{why}"
        )
        matched += hits == len(published)
    print(f"{matched} of {len(instances)} instances have every published id")
    sys.exit(0 if matched >= SWEBENCH_SHARE * len(instances) else 1)


@main.command()
@_out
@_clones
@click.option("--last", default=100, show_default=True, help="First-parent commits.")
def mutants(out: Path, clones: tuple[Path, ...], last: int) -> None:
    """Count the clusters, and time a mutant against a commit's task.

    Each time covers a whole `mine`, with all that it rejected. An untimed `mine` goes first, so
    that neither pays for building environments.
    """
    is_met = True
    for clone in clones:
        seconds, found = {}, {}
        for name, miner in [("warm-up", "replay"), ("replay", "replay"), ("mutate", "mutate")]:
            root, started = out / clone.name / name, time.monotonic()
            root.mkdir(parents=True)
            found[miner] = skillbench.mine(clone, miner=miner, last=last, root=root).tasks
            seconds[miner] = (time.monotonic() - started) / (len(found[miner]) or math.nan)
        clusters = len({task.cluster for task in found["mutate"]})
        lengths = [len(task.statement) for task in found["mutate"]] or [0]
        share = seconds["mutate"] / seconds["replay"]
        print(
            f"{clone.name}: {len(found['mutate'])} mutants in {clusters} clusters, at "
            f"{seconds['mutate']:.2f} s each, with a median statement of "
            f"{statistics.median(lengths):.0f} characters; {len(found['replay'])} commits' tasks, "
            f"at {seconds['replay']:.2f} s each; a mutant costs {share:.0%} of one"
        )
        is_met &= clusters >= MIN_CLUSTERS and share <= MAX_COST_SHARE
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
