"""Find the tests that a change breaks, without blaming it for flaky ones."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace

from miners.layout import Role
from miners.tree import Tree
from skillbench.lazy import lazy
from skillbench.oracles.base import StaleTask
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import duration
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection, files_of
from skillbench.workspace.runners.cargo import DOCTESTS
from skillbench.workspace.testbed import RESTARTS, Testbed

log = logging.getLogger(__name__)

# A test counts as broken if it fails this often with the edit, and passes this often both before
# and after the true fix.
ROUNDS = 3
# It is then run by itself, up to this often and for this long, and its outcome must never change.
SOLO_ROUNDS, SOLO_SECONDS = 6, 20


@dataclass
class SuiteTimeLimit:
    """How long a repository's whole test suite may take. After one overrun, no task tries it."""

    seconds: float
    exceeded: bool = False


class Regressions:
    def __init__(
        self, task: MinedTask, trees: Trees, testbed: Testbed, time_limit: SuiteTimeLimit
    ) -> None:
        self._task, self._trees, self._testbed, self._time_limit = task, trees, testbed, time_limit
        self._everything = Selection(skip=frozenset(task.tests.fail_to_pass + task.tests.unstable))

    @property
    def scope(self) -> str:
        """`suite`, or `related` where the whole suite is too slow or can't finish."""
        return "suite" if self._everything in self._reference_runs else "related"

    def broken_by(self, tree: Tree) -> dict[str, str]:
        """The tests that `tree` breaks, each with its output."""
        for selection, reference in self._reference_runs.items():
            timeout = self._testbed.timeout_for(reference.seconds)
            report = self._testbed.test(tree, selection, timeout)
            missing = reference.passed - report.passed
            suspects = {test for test in missing if not self._was_removed(test, report)}
            if not suspects:
                continue
            # The suspects' own files are quick to run again. One that passes there may still be
            # broken by a test that runs before it, so it is also tried in the full selection.
            nearby = replace(selection, files=files_of(suspects))
            broken, cleared = self._confirm(tree, suspects, nearby, timeout)
            if not broken and cleared and nearby != selection:
                broken, _ = self._confirm(tree, cleared, selection, timeout)
            if broken := broken - self._flaky(tree, broken, timeout):
                return {test: report.failure(test) or "It did not run." for test in sorted(broken)}
        return {}

    def _confirm(
        self, tree: Tree, suspects: set[str], selection: Selection, timeout: float
    ) -> tuple[set[str], set[str]]:
        """The suspects that `tree` breaks in every round, and those that passed on it once."""
        cleared: set[str] = set()
        for side in (tree, self._trees.before, self._trees.after) * ROUNDS:
            if not suspects:
                break
            if side is tree:
                cleared |= suspects & self._testbed.test(tree, selection, timeout).passed
                suspects = suspects - cleared
            else:
                suspects = self._passing(side, suspects, selection, timeout)
        return suspects, cleared

    def _flaky(self, tree: Tree, tests: set[str], timeout: float) -> set[str]:
        """A flaky test can get through `_confirm` by luck. By itself, it is cheap to run often."""
        outcomes: dict[tuple[str, bool], set[bool]] = defaultdict(set)
        spent = 0.0
        for side in (tree, self._trees.after) * SOLO_ROUNDS:
            if not tests or spent > SOLO_SECONDS:
                break
            report = self._testbed.test(side, Selection.of(tests), timeout)
            spent += report.seconds
            for test in tests:
                outcomes[test, side is tree].add(test in report.passed)
        return {test for (test, _), seen in outcomes.items() if len(seen) > 1}

    def _passing(
        self, side: Tree, tests: set[str], selection: Selection, timeout: float
    ) -> set[str]:
        """Those of `tests` that pass on one side of the true fix."""
        report = self._testbed.test(side, selection, timeout, RESTARTS)
        passing = tests & report.passed
        # If the task's tests need the fix to load or compile, none of them runs without it. The
        # parent commit then says which worked before.
        new_files = self._trees.after.keys() - self._trees.parent.keys()
        unrun = {
            test
            for test in tests - report.seen
            if test.partition("::")[0] not in new_files and report.failure(test)
        }
        if unrun and side is self._trees.before:
            old = replace(selection, files=files_of(unrun))
            passing |= self._passing(self._trees.parent, unrun, old, timeout)
        return passing

    def _was_removed(self, test: str, report: Report) -> bool:
        """A doctest that was removed along with its docstring has not been broken."""
        file = test.partition("::")[0]
        is_doctest = file.endswith(DOCTESTS) or (
            self._testbed.spec.runner == "pytest"
            and self._trees.layout.role(file) is Role.SOURCE
            and not report.failure(test)
        )
        return is_doctest and report.finished and test not in report.seen

    @lazy
    def _reference_runs(self) -> dict[Selection, Report]:
        """With the true fix: the whole suite if it can run, and related tests if it omits any."""
        tests, whole = self._task.tests, self._whole_suite()
        runs = {self._everything: whole} if whole else {}
        # The suite's default paths need not include the task's own test files.
        if not whole or not whole.seen.issuperset(tests.pass_to_pass):
            named = self._trees.layout.tests_named_after(self._task.origin.source)
            files = files_of([*tests.fail_to_pass, *tests.pass_to_pass, *named])
            related = replace(self._everything, files=files)
            report = self._testbed.test(self._trees.after, related)
            if not report.finished:
                raise StaleTask(f"its tests don't finish with the true fix: {report.complaint()}")
            runs[related] = report
        return runs

    def _whole_suite(self) -> Report | None:
        if self._time_limit.exceeded:
            return None
        report = self._testbed.test(self._trees.after, self._everything, self._time_limit.seconds)
        if report.finished:
            return report
        if report.limit == "time":
            self._time_limit.exceeded = True
            log.warning(
                "The whole suite takes over %s, so only related tests will check for breakage. "
                "Raise --budget or `tests.suite_timeout` to run it all.",
                duration(self._time_limit.seconds),
            )
        else:
            log.warning(
                "The whole suite can't finish on %s (%s), so only related tests will run.",
                self._task.id,
                report.complaint(),
            )
        return None
