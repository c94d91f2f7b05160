"""Grade a `fix` task: its target tests must pass, and no others may break."""

import re
from dataclasses import replace

from miners.manifests import text_at
from miners.tree import Changes
from skillbench.oracles.base import MAX_OUTPUT, TRUE_FIX, Verdict
from skillbench.oracles.edits import SourceGrader
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.oracles.suspicion import suspicion
from skillbench.oracles.targets import TargetTests
from skillbench.tasks.statement import describe_failures, new_test_code, source_of
from skillbench.tasks.structure import unparsed
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import clip, count, fenced
from skillbench.workspace.report import Report
from skillbench.workspace.testbed import Testbed

SYNTAX_ERROR = re.compile(r"\b(Syntax|Indentation|Tab)Error\b")


class FixGrader(SourceGrader):
    def __init__(
        self, task: MinedTask, trees: Trees, testbed: Testbed, time_limit: SuiteTimeLimit
    ) -> None:
        super().__init__(task, trees, testbed, time_limit)
        self._targets = self._checked_targets()

    def _checked_targets(self) -> TargetTests:
        return TargetTests(self._task, self._trees, self._testbed)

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
        if not self._earns_credit(passed, total):
            return Verdict("failed", 0.0, _failure_mode(edits, report), detail, output, passed)

        failures = self._failures(report)
        if tree == self._trees.after and not failures:
            return Verdict("passed", 100.0, "", TRUE_FIX, output, passed, "suite")
        if broken := {test: text for test, text in failures.items() if test in blocked}:
            breakage = Verdict.of_breakage(broken, self._regressions.scope(edits))
            return replace(breakage, targets_passed=passed)
        if fault := self._fault_beyond(tree, edits, failures.keys(), self._targets.timeout):
            return replace(fault, targets_passed=passed)
        scope = self._regressions.scope(edits)
        if failures:
            score = 100 * passed / total
            return Verdict("failed", score, "tests failed", detail, output, passed, scope)
        return Verdict("passed", 100.0, "", self._suspicion(edits), output, passed, scope)

    def _earns_credit(self, passed: int, total: int) -> bool:
        return passed > 0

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
    is_reported = SYNTAX_ERROR.search(report.output)
    return "syntax error" if is_reported and unparsed(written, written) else "tests failed"
