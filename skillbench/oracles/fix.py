"""Grade a `fix` task: its target tests must pass, and no others may break."""

import re
from dataclasses import replace

from miners.tree import Changes, Tree
from skillbench.oracles.base import MAX_OUTPUT, SourceGrader, StaleTask, Verdict, require_a_fair_run
from skillbench.oracles.regressions import Regressions, SuiteAllowance
from skillbench.outline import parse
from skillbench.tasks.statement import describe_failures
from skillbench.tasks.task import Task
from skillbench.tasks.trees import Trees
from skillbench.text import clip, count, fenced
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed


class FixGrader(SourceGrader):
    def __init__(
        self, task: Task, trees: Trees, testbed: Testbed, allowance: SuiteAllowance
    ) -> None:
        super().__init__(task, trees, testbed)
        self._targets = Selection.of(task.tests.fail_to_pass)
        self._regressions = Regressions(task, trees, testbed, allowance)
        self._timeout = testbed.patience(self._check_reference().seconds)
        unfixed = testbed.test(trees.before, self._targets, self._timeout)
        if passing := unfixed.passed & self._targets.only:
            raise StaleTask(f"{min(passing)} passes without the fix")

    def feedback(self, changes: Changes) -> str | None:
        report = self._run_targets(self._graded_tree(self._permitted(changes)))
        failures = self._failures(report)
        if self._task.mode == "message":  # the errors, but not the hidden tests' code
            failures = {
                t: "\n".join(re.findall(r"(?m)^E .*", o)) or o[-80:] for t, o in failures.items()
            }
        return f"The tests fail:\n{fenced(describe_failures(failures))}" if failures else None

    def _check_reference(self) -> Report:
        report = self._testbed.test(self._trees.after, self._targets)
        require_a_fair_run(report)
        if report.foreign:
            name, path = min(report.foreign.items())
            raise StaleTask(f"its tests import {name} from {path}, not from the task's tree")
        if missing := self._targets.only - report.passed:
            raise StaleTask(f"{min(missing)} does not pass with the true fix: {report.complaint()}")
        return report

    def _run_targets(self, tree: Tree) -> Report:
        report = self._testbed.test(tree, self._targets, self._timeout)
        if not report.loaded or report.setup_failed:
            self._check_reference()  # so that a broken machine isn't taken for a broken edit
        return report

    def _failures(self, report: Report) -> dict[str, str]:
        return {
            test: report.failure(test) or f"{test} was skipped or did not run."
            for test in sorted(self._targets.only - report.passed)
        }

    def _judge(self, edits: Changes) -> Verdict:
        tree = self._graded_tree(edits)
        report = self._run_targets(tree)
        failures, blocked = self._failures(report), set(self._task.tests.blocked)
        earning = self._targets.only - blocked or self._targets.only
        passed, total = len(earning & report.passed), len(earning)
        output = clip(report.output, MAX_OUTPUT)
        if report.limit and edits:
            return replace(Verdict.of_limit(report), targets_passed=passed)
        detail = f"{passed} of {count(total, 'target test')} passed"
        if passed == 0:
            return Verdict("failed", 0.0, self._why(edits, report), detail, output, passed)

        broken = {test: text for test, text in failures.items() if test in blocked}
        broken, scope = broken or self._regressions.broken_by(tree), self._regressions.scope
        if broken:
            return replace(Verdict.of_breakage(broken, scope), targets_passed=passed)
        if failures:
            score = 100 * passed / total
            return Verdict("failed", score, "tests failed", detail, output, passed, scope)
        return Verdict("passed", 100.0, "", "", output, passed, scope)

    def _why(self, edits: Changes, report: Report) -> str:
        if not edits:
            return "no edit"
        unparsed = any(p.endswith(".py") and b and not parse(b.text()) for p, b in edits.items())
        # The task's Python may be newer than ours, so it has to agree.
        if unparsed and re.search(r"\b(Syntax|Indentation|Tab)Error\b", report.output):
            return "syntax error"
        return "tests failed"
