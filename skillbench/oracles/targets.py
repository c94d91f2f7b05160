"""Run a task's target tests, without blaming a change for one that is racy."""

from collections import Counter

from miners.tree import Tree
from skillbench.oracles.base import StaleTask, require_a_fair_run
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

STREAK = 3  # passes in a row that outweigh one failure
CHANCES = 6  # runs in which a racy target may pass, or show that it is racy
MAX_PROBING = 20  # seconds spent on the latter, for each task


class Targets:
    """Making one raises `StaleTask` unless they pass with the true fix, and not without."""

    def __init__(self, task: MinedTask, trees: Trees, testbed: Testbed) -> None:
        self.ids = frozenset(task.tests.fail_to_pass)
        self._fixed, self._testbed = trees.after, testbed
        self._racy: set[str] = set()  # seen both to pass and to fail with the true fix
        self._probes: Counter[str] = Counter()
        self._probing = 0.0
        self._timeout: float | None = None
        self._timeout = testbed.patience(self._check_reference().seconds)
        if passing := self._test(trees.before, self.ids).passed:
            raise StaleTask(f"{min(passing)} passes without the fix")

    def run(self, tree: Tree, second_look: bool = True) -> Report:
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
        self._racy |= self._ever_passing(self._fixed, set(report.failed))
        if missing := self.ids - report.passed - self._racy:
            raise StaleTask(f"{min(missing)} does not pass with the true fix: {report.complaint()}")
        return report

    def _racy_among(self, tests: set[str]) -> set[str]:
        while self._probing < MAX_PROBING and (
            unknown := {test for test in tests - self._racy if self._probes[test] < CHANCES}
        ):
            report = self._test(self._fixed, unknown)
            self._probes.update(unknown)
            self._probing += report.seconds
            self._racy |= unknown - report.passed
        return tests & self._racy

    def _ever_passing(self, tree: Tree, tests: set[str]) -> set[str]:
        waiting = set(tests)
        for _ in range(CHANCES):
            if waiting:
                waiting -= self._test(tree, waiting).passed
        return tests - waiting

    def _test(self, tree: Tree, tests: set[str] | frozenset[str]) -> Report:
        return self._testbed.test(tree, Selection.of(tests), self._timeout)
