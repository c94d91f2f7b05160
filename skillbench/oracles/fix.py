"""Grade a `fix` task: its target tests must pass, and no others may break."""

import math
import re
from collections.abc import Set
from dataclasses import replace

from miners.manifests import text_at
from miners.tree import Changes, Tree
from skillbench.oracles.base import MAX_OUTPUT, StaleTask, Verdict, require_finished
from skillbench.oracles.edits import SourceGrader
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.oracles.suspicion import suspicion
from skillbench.tasks.statement import describe_failures, new_test_code, source_of
from skillbench.tasks.structure import unparsed
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import clip, count, fenced
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

STREAK = 3  # passes in a row that outweigh one failure
CHANCES = 6  # runs in which a flaky target may pass, or a target may show that it is flaky
MAX_PROBING = 20  # seconds to spend on the latter, so a slow target gets fewer runs


class FixGrader(SourceGrader):
    def __init__(
        self, task: MinedTask, trees: Trees, testbed: Testbed, time_limit: SuiteTimeLimit
    ) -> None:
        super().__init__(task, trees, testbed, time_limit)
        self._targets = _TargetTests(task, trees, testbed)

    def feedback(self, changes: Changes) -> str | None:
        report = self._targets.run(self._source.graded_tree(self._allowed(changes)))
        failures = self._failures(report)
        if self._task.mode == "message":  # the tests are hidden, so show no code of theirs
            failures = {test: _error_lines(output) for test, output in failures.items()}
        return f"The tests fail:\n{fenced(describe_failures(failures))}" if failures else None

    def _verdict_on_source(self, edits: Changes) -> Verdict:
        tree = self._source.graded_tree(edits)
        report = self._targets.run(tree, retry=bool(edits))
        # A blocked target is an old test that only a failed import held back. Passing it earns
        # nothing, unless there are no other targets, and failing it counts as breaking it.
        blocked = set(self._task.tests.blocked)
        scored = self._targets.ids - blocked or self._targets.ids
        passed, total = len(scored & report.passed), len(scored)
        if report.limit and edits:
            return replace(Verdict.of_limit(report), targets_passed=passed)
        output = clip(report.output, MAX_OUTPUT)
        detail = f"{passed} of {count(total, 'target test')} passed"
        if passed == 0:
            return Verdict("failed", 0.0, _failure_mode(edits, report), detail, output, passed)

        failures = self._failures(report)
        scope = self._regressions.scope(edits)
        if broken := {test: text for test, text in failures.items() if test in blocked}:
            return replace(Verdict.of_breakage(broken, scope), targets_passed=passed)
        if fault := self._fault_beyond(tree, edits, failures.keys(), self._targets.timeout):
            return replace(fault, targets_passed=passed)
        if failures:
            score = 100 * passed / total
            return Verdict("failed", score, "tests failed", detail, output, passed, scope)
        return Verdict("passed", 100.0, "", self._suspicion(edits), output, passed, scope)

    def _suspicion(self, edits: Changes) -> str:
        trees = self._trees
        tests = [source_of(test, trees.after) for test in sorted(self._targets.ids)]
        tests += [*new_test_code(trees), *(text_at(trees.after, path) for path in trees.given)]
        return suspicion(edits, trees.before, trees.after, "\n".join(dict.fromkeys(tests)))

    def _failures(self, report: Report) -> dict[str, str]:
        """The output of each target that did not pass."""
        return {
            test: report.failure(test) or f"{test} was skipped or did not run."
            for test in sorted(self._targets.ids - report.passed)
        }


def _error_lines(output: str) -> str:
    return "\n".join(re.findall(r"(?m)^E .*", output)) or output[-80:]


def _failure_mode(edits: Changes, report: Report) -> str:
    if not edits:
        return "no edit"
    written = {path: blob for path, blob in edits.items() if blob}
    # The task's Python may be newer than ours, so it has to report a syntax error too.
    is_reported = re.search(r"\b(Syntax|Indentation|Tab)Error\b", report.output)
    return "syntax error" if is_reported and unparsed(written, written) else "tests failed"


class _TargetTests:
    """Runs the tests that the fix must make pass, without blaming an edit for a flaky one.

    Making one raises `StaleTask` unless they pass with the true fix and fail without it.
    """

    def __init__(self, task: MinedTask, trees: Trees, testbed: Testbed) -> None:
        self.ids = frozenset(task.tests.fail_to_pass)
        self._fixed, self._unfixed, self._testbed = trees.after, trees.before, testbed
        self._flaky: set[str] = set()  # seen both to pass and to fail with the true fix
        self._probed: set[str] = set()  # already run again and again, to see if they are flaky
        self.timeout: float | None = None
        seconds = self._check_reference().seconds
        self.timeout = testbed.timeout_for(seconds)
        self._probes = min(CHANCES, math.ceil(MAX_PROBING / seconds))
        self._unfixed_report = self._test(trees.before, self.ids)
        if passing := self._unfixed_report.passed:
            raise StaleTask(f"{min(passing)} passes without the fix")

    def run(self, tree: Tree, retry: bool = True) -> Report:
        """With `retry`, a failure that turns out to be chance is reported as a pass."""
        if not retry and tree == self._unfixed and self._unfixed_report.finished:
            return self._unfixed_report
        report = self._test(tree, self.ids)
        if not report.loaded or report.setup_failed:
            self._check_reference()  # so that a broken machine isn't taken for a broken edit
        elif retry and report.failed and not report.limit:
            failed = set(report.failed)
            cleared = self._always_passing(tree, failed, STREAK)
            cleared |= self._ever_passing(tree, self._flaky_among(failed - cleared))
            report.passed |= cleared
            report.failed = {t: why for t, why in report.failed.items() if t not in cleared}
        return report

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
