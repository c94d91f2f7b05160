"""Grade a `fix` task: its target tests must pass, and no others may break."""

import re
from dataclasses import replace

from miners.tree import Changes
from skillbench.oracles.base import MAX_OUTPUT, SourceGrader, Verdict
from skillbench.oracles.regressions import Regressions, SuiteAllowance
from skillbench.oracles.targets import Targets
from skillbench.outline import parse
from skillbench.tasks.statement import describe_failures
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import clip, count, fenced
from skillbench.workspace.report import Report
from skillbench.workspace.testbed import Testbed


class FixGrader(SourceGrader):
    def __init__(
        self, task: MinedTask, trees: Trees, testbed: Testbed, allowance: SuiteAllowance
    ) -> None:
        super().__init__(task, trees, testbed)
        self._targets = Targets(task, trees, testbed)
        self._regressions = Regressions(task, trees, testbed, allowance)

    def feedback(self, changes: Changes) -> str | None:
        report = self._targets.run(self._graded_tree(self._permitted(changes)))
        failures = self._failures(report)
        if self._task.mode == "message":  # the errors, but not the hidden tests' code
            failures = {
                t: "\n".join(re.findall(r"(?m)^E .*", o)) or o[-80:] for t, o in failures.items()
            }
        return f"The tests fail:\n{fenced(describe_failures(failures))}" if failures else None

    def _failures(self, report: Report) -> dict[str, str]:
        return {
            test: report.failure(test) or f"{test} was skipped or did not run."
            for test in sorted(self._targets.ids - report.passed)
        }

    def _judge(self, edits: Changes) -> Verdict:
        tree = self._graded_tree(edits)
        report = self._targets.run(tree, second_look=bool(edits))
        failures, blocked = self._failures(report), set(self._task.tests.blocked)
        earning = self._targets.ids - blocked or self._targets.ids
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
