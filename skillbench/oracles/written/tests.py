"""The `tests` oracle: the task's tests on the agent's code, or the agent's own tests."""

from miners import inline
from miners.layout import Layout, Role
from miners.tree import Changes, Tree, overlay
from skillbench.oracles.base import Undecided
from skillbench.oracles.written.work import Work
from skillbench.tasks.oracles import SuiteOracle
from skillbench.tasks.trace import Check
from skillbench.tasks.written import WrittenTask
from skillbench.text import clip, count
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import RESTARTS, Testbed

MAX_EVIDENCE = 2_000  # characters


class Tester:
    def __init__(self, task: WrittenTask, testbed: Testbed) -> None:
        self._task, self._testbed = task, testbed
        self._layout = Layout(task.with_hidden)
        self._at_start: dict[Selection, Report] = {}
        self._last: dict[Selection, Report] = {}
        self._reference: dict[Selection, Report] = {}

    def expect_as_last_seen(self) -> None:
        """From now on, just the tests that passed last time must pass, in about that time."""
        self._reference = dict(self._last)

    def ignored(self, changes: Changes) -> list[str]:
        return [path for path in sorted(changes) if not self._is_editable(path)]

    def check(self, oracle: SuiteOracle, work: Work) -> Check:
        if oracle.new:
            name, problem = "own tests fail before and pass after", self._own_problem(work)
        else:
            name = " ".join(["tests pass", *oracle.files, *oracle.ids])
            problem = self._problem(oracle, work)
        return Check(name=name, passed=problem is None, evidence=clip(problem or "", MAX_EVIDENCE))

    def _problem(self, oracle: SuiteOracle, work: Work) -> str | None:
        selection = Selection(tuple(self._task.test_files(oracle)))
        selection = Selection.of(oracle.ids) if oracle.ids else selection
        before, reference = self._before(selection), self._reference.get(selection)
        is_reference = self._task.has_solution and not reference
        timeout = None if is_reference else self._testbed.patience((reference or before).seconds)
        tree = self._with_source(self._task.with_hidden, work.changes)
        self._last[selection] = report = self._testbed.test(tree, selection, timeout)
        # A test that the task itself skips is not held against anyone, and one that vanishes is.
        known = (before.seen | report.seen) - before.skipped.keys()
        return _shortfall(report, set(selection.only or (reference.passed if reference else known)))

    def _own_problem(self, work: Work) -> str | None:
        layout, start = Layout(work.tree), self._task.workspace
        tests = {
            path: blob
            for path, blob in work.changes.items()
            if blob
            and layout.role(path) is Role.TEST
            and not self._testbed.environment.shadows(path)
        }
        if not (files := tuple(filter(layout.is_test_module, sorted(tests)))):
            return "no test was written"
        selection, finished = Selection(files), self._with_source(start, work.changes)
        after = self._testbed.test(overlay(finished, tests), selection)
        _require_a_runner(after)
        if problem := _shortfall(after, after.seen - after.skipped.keys()):
            return problem
        timeout = self._testbed.patience(after.seconds)
        before = self._testbed.test(overlay(start, tests), selection, timeout, RESTARTS)
        caught = {test for test in after.passed if before.failure(test) is not None}
        if old := tuple(file for file in files if file in start):  # these failed without its help
            caught -= self._testbed.test(start, Selection(old), timeout, RESTARTS).failed.keys()
        return None if caught else "no new test fails on the starting code"

    def _before(self, selection: Selection) -> Report:
        if selection not in self._at_start:
            report = self._testbed.test(self._task.with_hidden, selection, restarts=RESTARTS)
            _require_a_runner(report)
            lost = [test for test in selection.only - report.seen if not report.failure(test)]
            if lost and report.finished:
                raise Undecided("no such test", f"`ids` names {min(lost)}, which is not there.")
            self._at_start[selection] = report
        return self._at_start[selection]

    def _is_editable(self, path: str) -> bool:
        """Tests and their settings stay the task's own, whatever the agent did to them."""
        task, testbed = self._task, self._testbed
        is_source = self._layout.role(path) in (Role.SOURCE, Role.DOCS) and path not in task.hidden
        is_known = path in task.workspace or path in task.solution
        return (
            is_source
            and not testbed.steers(path)
            and (is_known or not testbed.environment.shadows(path))
        )

    def _with_source(self, tree: Tree, changes: Changes) -> Tree:
        edits = {
            path: inline.with_tests_of(path, blob, tree.get(path))
            for path, blob in changes.items()
            if self._is_editable(path)
        }
        fixed = {path: blob for path, blob in tree.items() if not self._is_editable(path)}
        return overlay(overlay(tree, edits), fixed)


def _require_a_runner(report: Report) -> None:
    if not report.loaded:
        raise SetupError(f"its tests can't run here: {report.complaint()}")


def _shortfall(report: Report, wanted: set[str]) -> str | None:
    """Only a reported pass counts."""
    if report.limit or report.uncollected or not report.finished:
        return report.complaint()
    if missing := sorted(wanted - report.passed):
        why = report.failure(missing[0]) or "It was skipped, or did not run."
        return f"{count(len(missing), 'test')} did not pass, such as {missing[0]}\n{why}"
    return None if wanted else "no test ran"
