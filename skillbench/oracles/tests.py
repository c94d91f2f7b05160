"""Grade an attempt with the task's own tests."""

import re
from dataclasses import dataclass, field, replace

from miners.layout import Role
from miners.tree import Changes, Tree, overlay
from skillbench.oracles.regressions import Regressions, StaleTask, SuiteAllowance
from skillbench.outline import parse
from skillbench.storage import digest
from skillbench.tasks.statement import describe_failures
from skillbench.tasks.task import Task, Trees
from skillbench.tasks.trace import Outcome
from skillbench.text import clip, count, fenced
from skillbench.workspace.report import Report
from skillbench.workspace.testbed import Selection, Testbed

MAX_OUTPUT = 20_000  # characters kept in a trace


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    score: float | None
    failure_mode: str = ""
    detail: str = ""
    output: str = ""
    targets_passed: int | None = None
    regression_scope: str = ""  # empty when no target passed, so nothing else was run
    ignored: list[str] = field(default_factory=list)


class Grader:
    """Grades attempts at one task. Raises `StaleTask` if the task is unsound on this machine."""

    def __init__(
        self, task: Task, trees: Trees, testbed: Testbed, allowance: SuiteAllowance
    ) -> None:
        self._task, self._trees, self._testbed = task, trees, testbed
        self._targets = Selection.of(task.tests.fail_to_pass)
        self._regressions = Regressions(task, trees, testbed, allowance)
        self._verdicts: dict[str, Verdict] = {}
        self._own_names = set(map(testbed.project.top_level, [*trees.before, *trees.after]))
        self._timeout = testbed.patience(self._check_reference().seconds)
        unfixed = testbed.test(trees.before, self._targets, self._timeout)
        if passing := unfixed.passed & self._targets.only:
            raise StaleTask(f"{min(passing)} passes without the fix")

    def grade(self, changes: Changes) -> Verdict:
        edits = self._source_edits(changes)
        # The same edit gets the same verdict in every arm.
        key = digest({path: blob and (blob.mode, blob.id) for path, blob in edits.items()})
        if key not in self._verdicts:
            self._verdicts[key] = self._judge(edits)
        return replace(self._verdicts[key], ignored=sorted(changes.keys() - edits.keys()))

    def feedback(self, changes: Changes) -> str | None:
        """What the target tests say, for a repair turn. None if they pass."""
        report = self._run_targets(self._graded_tree(self._source_edits(changes)))
        failures = self._failures(report)
        if self._task.mode == "message":  # the errors, but not the hidden tests' code
            failures = {
                t: "\n".join(re.findall(r"(?m)^E .*", o)) or o[-80:] for t, o in failures.items()
            }
        return f"The tests fail:\n{fenced(describe_failures(failures))}" if failures else None

    def _check_reference(self) -> Report:
        report = self._testbed.test(self._trees.after, self._targets)
        if report.foreign:
            name, path = min(report.foreign.items())
            raise StaleTask(f"its tests import {name} from {path}, not from the task's tree")
        if missing := self._targets.only - report.passed:
            raise StaleTask(f"{min(missing)} does not pass with the true fix: {report.complaint()}")
        return report

    def _is_editable(self, path: str) -> bool:
        return self._trees.layout.role(path) in (Role.SOURCE, Role.DOCS)

    def _source_edits(self, changes: Changes) -> Changes:
        def shadows(path: str) -> bool:
            is_new = self._testbed.project.top_level(path) not in self._own_names
            return is_new and self._testbed.shadows(path)

        return {p: blob for p, blob in changes.items() if self._is_editable(p) and not shadows(p)}

    def _graded_tree(self, edits: Changes) -> Tree:
        # Laid over again, in case an edit put a file or a link in place of their folder.
        fixed = {p: blob for p, blob in self._trees.before.items() if not self._is_editable(p)}
        return overlay(overlay(self._trees.before, edits), fixed)

    def _run_targets(self, tree: Tree) -> Report:
        report = self._testbed.test(tree, self._targets, self._timeout)
        if not report.loaded:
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
            mode = "tests timed out" if report.limit == "time" else "tests printed too much"
            return Verdict("limit", 0.0, mode, "", output, passed)
        detail = f"{passed} of {count(total, 'target test')} passed"
        if passed == 0:
            return Verdict("failed", 0.0, self._why(edits, report), detail, output, passed)

        broken = {test: text for test, text in failures.items() if test in blocked}
        broken, scope = broken or self._regressions.broken_by(tree), self._regressions.scope
        if broken:
            detail = f"broke {count(len(broken), 'test')}, such as {min(broken)}"
            output = clip("\n\n".join(f"{t}\n{text}" for t, text in broken.items()), MAX_OUTPUT)
            return Verdict("failed", 0.0, "broke other tests", detail, output, passed, scope)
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
