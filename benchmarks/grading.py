"""Grade right and wrong edits of a clone's mined tasks, and check each against the whole suite.

\b
    python benchmarks/grading.py CLONE --tasks 20 --faults 4

The edits of a task are its true fix, that fix with a comment, the same behaviour in other code,
and the fix with other faults in the functions that it changes. It prints what each sort costs,
beside the cost of one run of the whole suite. Exits 1 if the two ever disagree.
"""

import ctypes
import os
import random
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any
from unittest import mock

import click

from miners.mutate.faults import faults_of
from miners.mutate.syntax import parse
from miners.tree import Blob, Changes, Tree, overlay
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.outline import definitions
from skillbench.project import Project
from skillbench.runs.prepare import MAX_SUITE_SECONDS, TaskSetup
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt
from skillbench.tasks.trees import Trees
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import RESTARTS, Testbed

_PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Costs:
    """The starts of the test runner and the processor seconds of each step, by its sort."""

    steps: dict[str, list[tuple[int, float]]] = field(default_factory=lambda: defaultdict(list))

    @contextmanager
    def of(self, sort: list[str]) -> Iterator[None]:
        """The block may add words to `sort`."""
        before = _processor_seconds()
        with mock.patch.object(Testbed, "test", autospec=True, side_effect=Testbed.test) as test:
            yield
        self.steps[", ".join(sort)].append((test.call_count, _processor_seconds() - before))

    def show(self, tasks: int) -> None:
        click.echo(f"{'step':52} {'count':>6} {'starts':>7} {'core-s':>7}")
        for sort, steps in sorted(self.steps.items()):
            starts, seconds = map(mean, zip(*steps, strict=True))
            click.echo(f"{sort:52} {len(steps):6} {starts:7.1f} {seconds:7.2f}")
        own = [
            step for sort, steps in self.steps.items() if sort != "whole suite" for step in steps
        ]
        starts, seconds = (sum(column) / tasks for column in zip(*own, strict=True))
        click.echo(f"{'all the grading of a task':52} {tasks:6} {starts:7.1f} {seconds:7.2f}")


def _processor_seconds() -> float:
    time.sleep(0.05)  # for the last sandbox to end
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime + time.process_time()


def edits_of(trees: Trees, faults: int, seed: int) -> Iterator[tuple[str, Changes]]:
    yield "the true fix", trees.fix
    wrong: list[Changes] = []
    for path, blob in trees.fix.items():
        source = blob and parse(path, blob)
        old = parse(path, trees.before[path]) if path in trees.before else None
        if not (blob and source and old):
            continue
        kept = {name for name in source.functions if name in old.functions}
        changed = sorted(name for name in kept if source.code_of(name) != old.code_of(name))
        for fault in (fault for name in changed for fault in faults_of(source, name, seed)):
            wrong.append({**trees.fix, path: _spliced(blob, fault.start, fault.stop, *fault.lines)})
        for each in definitions(blob.text()) if path.endswith(".py") else []:
            last = each.node.body[-1]
            if each.name in changed[:1] and last.lineno > each.node.lineno:
                end, indent = each.lines.stop, " " * last.col_offset
                for sort, line in [("the fix and a comment", "# Done."), ("other code", "pass")]:
                    yield sort, {**trees.fix, path: _spliced(blob, end, end, indent + line)}
    for changes in random.Random(seed).sample(wrong, min(faults, len(wrong))):
        yield "another fault", changes


def _spliced(blob: Blob, start: int, stop: int, *new: str) -> Blob:
    lines = blob.read().splitlines()
    lines[start:stop] = [line.encode() for line in new]
    return Blob.of(b"\n".join(lines) + b"\n", blob.mode)


def required_tests(task: MinedTask, trees: Trees, testbed: Testbed) -> tuple[set[str], float]:
    """The tests that a right edit passes, and how long to wait for the whole suite."""

    def run(tree: Tree) -> Any:
        return testbed.test(tree, Selection(), restarts=RESTARTS)

    # Twice, since a test whose id holds the time or a random value never comes again.
    key = "benchmark", task.commit, task.miner
    true, again = testbed.host.memo.get(key, lambda: (run(trees.after), run(trees.after)))
    passing = true.passed & (again if task.origin.mutation else run(trees.before)).passed
    required = passing.difference(task.tests.unstable).union(task.tests.fail_to_pass)
    return required, 2 + 5 * true.seconds


@click.command(help=__doc__)
@click.argument("clone", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tasks", "count", default=20, help="How many tasks to draw.")
@click.option("--faults", default=4, help="How many other faults to try in each.")
@click.option("--miner", default="mutate", help="Whose tasks to draw.")
@click.option("--seed", default=0)
@click.option("--check/--no-check", default=True, help="Whether to run the whole suite too.")
def main(clone: Path, count: int, faults: int, miner: str, seed: int, check: bool) -> None:
    if sys.platform == "linux":  # a sandbox outlives its launcher, and its time would be lost
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    project, limit, costs = Project.open(clone), SuiteTimeLimit(MAX_SUITE_SECONDS), Costs()
    mined = [task for task in project.suite.load() if isinstance(task, MinedTask)]
    tasks = [task for task in mined if (task.miner, task.kind) == (miner, "fix")]
    if not tasks:
        raise click.ClickException(f"{clone} has no tasks from `{miner}`. Run `skillbench mine`.")
    drawn, disagreements = random.Random(seed).sample(tasks, min(count, len(tasks))), 0
    for task in drawn:
        with costs.of(["checking the task"]):
            prepared = TaskSetup(task, project, time_limit=limit, others=tasks).prepare()
        trees, testbed = prepared.trees, prepared.testbed
        assert trees is not None
        required, timeout = required_tests(task, trees, testbed) if check else (set(), 0)
        for sort, changes in edits_of(trees, faults, seed):
            with costs.of(words := [sort]):
                verdict = prepared.grader.grade(Attempt(changes))
                words.append(verdict.failure_mode or verdict.outcome)
            if check:
                with costs.of(["whole suite"]):
                    report = testbed.test(overlay(trees.before, changes), Selection(), timeout)
                if (required <= report.passed) != (verdict.outcome == "passed"):
                    disagreements += 1
                    click.echo(f"{task.id}: the whole suite disagrees on {', '.join(words)}")
    costs.show(len(drawn))
    if check:
        click.echo(f"{disagreements} of {len(costs.steps['whole suite'])} outcomes differ")
    sys.exit(bool(disagreements))


if __name__ == "__main__":
    main()
