"""Run the tests that a fix must make pass, without blaming an edit for a flaky one."""

import math
import re
from collections.abc import Set

from miners.tree import Tree
from skillbench.oracles.base import StaleTask, Undecided, require_finished
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

STREAK = 3  # passes in a row that outweigh one failure
CHANCES = 6  # runs in which a flaky target may pass, or a target may show that it is flaky
MAX_PROBING = 20  # seconds to spend on the latter, so a slow target gets fewer runs

# Tests and their runners have time limits of their own, which go by the wall clock.
_TIMING = re.compile(r"(?i)timeout|timed out|deadline|elapsed|time\.time\(|perf_counter|monotonic")


def timing_failures(report: Report) -> set[str]:
    """The failed tests that a busy machine could explain."""
    return {test for test, text in report.failed.items() if _TIMING.search(text)}


class TargetTests:
    """Making one raises `StaleTask` unless they pass with the true fix and fail without it."""

    def __init__(self, task: MinedTask, trees: Trees, testbed: Testbed) -> None:
        self.ids = frozenset(task.tests.fail_to_pass)
        self._fixed, self._unfixed, self._testbed = trees.after, trees.before, testbed
        self._flaky: set[str] = set()  # seen both to pass and to fail with the true fix
        self._probed: set[str] = set()  # already run again and again, to see if they are flaky
        self.timeout: float | None = None
        seconds = self._reference().seconds
        self.timeout = testbed.timeout_for(seconds)
        self._probes = min(CHANCES, math.ceil(MAX_PROBING / seconds))
        self._unfixed_report = self._test(trees.before, self.ids)
        if passing := self._unfixed_report.passed:
            raise StaleTask(f"{min(passing)} passes without the fix")

    def run(self, tree: Tree, retry: bool = True) -> Report:
        """With `retry`, a failure that turns out to be chance is reported as a pass."""
        if not retry and tree == self._unfixed and self._unfixed_report.finished:
            return self._unfixed_report
        return self._judged(tree, self._test(tree, self.ids), retry)

    def _judged(self, tree: Tree, report: Report, retry: bool) -> Report:
        if not report.loaded or report.setup_failed:
            self._check_reference()  # so that a broken machine isn't taken for a broken edit
        elif retry and report.failed and not report.limit:
            failed = set(report.failed)
            cleared = self._always_passing(tree, failed, STREAK)
            timed = timing_failures(report) - cleared
            # Earlier runs with the true fix may have had a quieter machine.
            self._mark_flaky(timed - self._flaky - self._always_passing(self._fixed, timed, 1))
            cleared |= self._ever_passing(tree, self._flaky_among(failed - cleared))
            self._require_passable((timed & self._flaky) - cleared)
            report.passed |= cleared
            report.failed = {t: why for t, why in report.failed.items() if t not in cleared}
        return report

    def _reference(self) -> Report:
        """A run with the true fix, in which the targets are sound."""
        return self._check_reference()

    def _check_reference(self) -> Report:
        report = self._testbed.test(self._fixed, Selection.of(self.ids))
        require_finished(report)
        if report.foreign:
            name, path = min(report.foreign.items())
            raise StaleTask(f"its tests import {name} from {path}, not from the task's tree")
        self._mark_flaky(self._ever_passing(self._fixed, set(report.failed)))
        if missing := self.ids - report.passed - self._flaky:
            raise StaleTask(f"{min(missing)} does not pass with the true fix: {report.complaint()}")
        return report

    def _require_passable(self, tests: set[str]) -> None:
        if failing := tests - self._ever_passing(self._fixed, tests):
            why = f"{min(failing)} has a time limit, and just now fails with the true fix too."
            raise Undecided(why, "machine too busy")

    def _flaky_among(self, tests: set[str]) -> set[str]:
        unknown = tests - self._flaky - self._probed
        self._mark_flaky(unknown - self._always_passing(self._fixed, unknown, self._probes))
        self._probed |= unknown
        return tests & self._flaky

    def _mark_flaky(self, tests: set[str]) -> None:
        """One pass in several runs will do for these, so the unfixed code must never get one."""
        if lucky := self._ever_passing(self._unfixed, tests):
            raise StaleTask(f"{min(lucky)} sometimes passes without the fix")
        self._flaky |= tests

    def _always_passing(self, tree: Tree, tests: set[str], runs: int) -> set[str]:
        for _ in range(runs):
            if tests:
                tests = self._test(tree, tests).passed
        return tests

    def _ever_passing(self, tree: Tree, tests: set[str]) -> set[str]:
        waiting = set(tests)
        for _ in range(CHANCES):
            if waiting:
                waiting -= self._test(tree, waiting).passed
        return tests - waiting

    def _test(self, tree: Tree, tests: Set[str]) -> Report:
        return self._testbed.test(tree, Selection.of(tests), self.timeout)
