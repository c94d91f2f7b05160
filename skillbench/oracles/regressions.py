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

ROUNDS = 3  # a suspect must fail with the change, and pass on both sides of the fix, this often
SOLO_ROUNDS, SOLO_SECONDS = 6, 20  # and then never waver on its own, for as long as these allow


@dataclass
class SuiteAllowance:
    """How long a repository's whole suite may take. One overrun ends the attempts."""

    seconds: float
    exceeded: bool = False


@dataclass(frozen=True)
class _Guard:
    """Some tests, and how they do with the true fix."""

    selection: Selection
    reference: Report


class Regressions:
    def __init__(
        self, task: MinedTask, trees: Trees, testbed: Testbed, allowance: SuiteAllowance
    ) -> None:
        self._task, self._trees, self._testbed, self._allowance = task, trees, testbed, allowance
        self._skip = frozenset([*task.tests.fail_to_pass, *task.tests.unstable])

    @property
    def scope(self) -> str:
        """`suite`, or `related` where the whole suite is too slow or can't finish."""
        return "related" if self._guards[0].selection.files else "suite"

    def broken_by(self, tree: Tree) -> dict[str, str]:
        """The tests that `tree` breaks, each with its output."""
        for guard in self._guards:
            timeout = self._testbed.patience(guard.reference.seconds)
            report = self._testbed.test(tree, guard.selection, timeout)
            missing = guard.reference.passed - report.passed
            suspects = {test for test in missing if not self._was_removed(test, report)}
            if not suspects:
                continue
            # Their own files are quick to run again. A suspect that passes there may still be
            # broken by what runs before it, so it gets another look in the full selection.
            nearby = replace(guard.selection, files=files_of(suspects))
            broken, cleared = self._confirm(tree, suspects, nearby, timeout)
            if not broken and cleared and nearby != guard.selection:
                broken, _ = self._confirm(tree, cleared, guard.selection, timeout)
            if broken := broken - self._wavering(tree, broken, timeout):
                return {test: report.failure(test) or "It did not run." for test in sorted(broken)}
        return {}

    def _confirm(
        self, tree: Tree, suspects: set[str], selection: Selection, timeout: float
    ) -> tuple[set[str], set[str]]:
        """The suspects that are broken every time, and those that passed with the change."""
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

    def _wavering(self, tree: Tree, tests: set[str], timeout: float) -> set[str]:
        """A racy test can get through `_confirm` by luck. Alone, many more runs are cheap."""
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
        report = self._testbed.test(side, selection, timeout, RESTARTS)
        passing = tests & report.passed
        # If the task's tests need the fix to load or compile, none of them runs without it. The
        # parent commit then says which worked before.
        new_files = self._trees.after.keys() - self._trees.parent.keys()
        unrun = {t for t in tests - report.seen if t.partition("::")[0] not in new_files}
        if side is self._trees.before and (unrun := set(filter(report.failure, unrun))):
            old = replace(selection, files=files_of(unrun))
            passing |= self._passing(self._trees.parent, unrun, old, timeout)
        return passing

    def _was_removed(self, test: str, report: Report) -> bool:
        """A doctest that went with its docstring has not been broken."""
        file = test.partition("::")[0]
        is_doctest = file.endswith(DOCTESTS) or (
            self._testbed.spec.runner == "pytest"
            and self._trees.layout.role(file) is Role.SOURCE
            and not report.failure(test)
        )
        return is_doctest and report.finished and test not in report.seen

    @lazy
    def _guards(self) -> list[_Guard]:
        tests = self._task.tests
        guards = [whole] if (whole := self._whole_suite()) else []
        # The suite's default paths need not include the task's own test files.
        if not whole or not whole.reference.seen.issuperset(tests.pass_to_pass):
            named = self._trees.layout.tests_named_after(self._task.origin.source)
            files = files_of([*tests.fail_to_pass, *tests.pass_to_pass, *named])
            related = Selection(files, skip=self._skip)
            report = self._testbed.test(self._trees.after, related)
            if not report.finished:
                raise StaleTask(f"its tests don't finish with the true fix: {report.complaint()}")
            guards.append(_Guard(related, report))
        return guards

    def _whole_suite(self) -> _Guard | None:
        if self._allowance.exceeded:
            return None
        everything = Selection(skip=self._skip)
        report = self._testbed.test(self._trees.after, everything, self._allowance.seconds)
        if report.finished:
            return _Guard(everything, report)
        if report.limit == "time":
            self._allowance.exceeded = True
            log.warning(
                "The whole suite takes over %s, so only related tests will check for breakage. "
                "Raise --budget or `tests.suite_timeout` to run it all.",
                duration(self._allowance.seconds),
            )
        else:
            log.warning(
                "The whole suite can't finish on %s (%s), so only related tests will run.",
                *(self._task.id, report.complaint()),
            )
        return None
