"""Run a task's target tests, without blaming a change for one that is racy."""

import math

from miners.tree import Tree
from skillbench.oracles.base import StaleTask, require_a_fair_run
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

STREAK = 3  # passes in a row that outweigh one failure
CHANCES = 6  # runs in which a racy target may pass, or show that it is racy
MAX_PROBING = 20  # seconds for the latter, so a slow target gets fewer


class Targets:
    """Making one raises `StaleTask` unless they pass with the true fix, and not without."""

    def __init__(self, task: MinedTask, trees: Trees, testbed: Testbed) -> None:
        self.ids = frozenset(task.tests.fail_to_pass)
        self._fixed, self._unfixed, self._testbed = trees.after, trees.before, testbed
        self._racy: set[str] = set()  # seen both to pass and to fail with the true fix
        self._probed: set[str] = set()
        self._timeout: float | None = None
        seconds = self._check_reference().seconds
        self._timeout = testbed.patience(seconds)
        self._probes = min(CHANCES, math.ceil(MAX_PROBING / seconds))
        self._untouched = self._test(trees.before, self.ids)
        if passing := self._untouched.passed:
            raise StaleTask(f"{min(passing)} passes without the fix")

    def run(self, tree: Tree, second_look: bool = True) -> Report:
        if not second_look and tree == self._unfixed and self._untouched.finished:
            return self._untouched
        report = self._test(tree, self.ids)
        if not report.loaded or report.setup_failed:
            self._check_reference()  # so that a broken machine isn't taken for a broken edit
        elif second_look and report.failed and not report.limit:
            cleared = failed = set(report.failed)
            for _ in range(STREAK):
                cleared = self._test(tree, cleared).passed if cleared else cleared
            cleared |= self._ever_passing(tree, self._racy_among(failed - cleared))
            report.passed |= cleared
            report.failed = {
                test: why for test, why in report.failed.items() if test not in cleared
            }
        return report

    def _check_reference(self) -> Report:
        report = self._testbed.test(self._fixed, Selection.of(self.ids))
        require_a_fair_run(report)
        if report.foreign:
            name, path = min(report.foreign.items())
            raise StaleTask(f"its tests import {name} from {path}, not from the task's tree")
        self._mark(self._ever_passing(self._fixed, set(report.failed)))
        if missing := self.ids - report.passed - self._racy:
            raise StaleTask(f"{min(missing)} does not pass with the true fix: {report.complaint()}")
        return report

    def _racy_among(self, tests: set[str]) -> set[str]:
        steady = unknown = tests - self._racy - self._probed
        for _ in range(self._probes):
            steady = self._test(self._fixed, steady).passed if steady else steady
        self._mark(unknown - steady)
        self._probed |= unknown
        return tests & self._racy

    def _mark(self, racy: set[str]) -> None:
        """One pass will count for these, so the unfixed code must not get one in as many tries."""
        if lucky := self._ever_passing(self._unfixed, racy):
            raise StaleTask(f"{min(lucky)} sometimes passes without the fix")
        self._racy |= racy

    def _ever_passing(self, tree: Tree, tests: set[str]) -> set[str]:
        waiting = set(tests)
        for _ in range(CHANCES):
            if waiting:
                waiting -= self._test(tree, waiting).passed
        return tests - waiting

    def _test(self, tree: Tree, tests: set[str] | frozenset[str]) -> Report:
        return self._testbed.test(tree, Selection.of(tests), self._timeout)
