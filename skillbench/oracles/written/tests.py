"""The `tests` oracle: the task's tests on the agent's code, or the agent's own tests."""

from miners.layout import Layout, Role
from miners.tree import Tree, overlay
from skillbench.oracles.base import MAX_EVIDENCE, Submission, Undecided
from skillbench.oracles.edits import SourceFilter
from skillbench.tasks.oracles import WrittenTestsOracle
from skillbench.tasks.trace import Check
from skillbench.tasks.written import WrittenTask
from skillbench.text import clip, count
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import RESTARTS, Testbed


class TaskTests:
    """Runs one task's tests, and remembers how they do at the start and with its solution."""

    def __init__(self, task: WrittenTask, testbed: Testbed) -> None:
        self._task, self._testbed = task, testbed
        self._at_start: dict[Selection, Report] = {}
        self._with_solution: dict[Selection, Report] = {}

    def check(self, oracle: WrittenTestsOracle, submission: Submission) -> list[Check]:
        if oracle.new:
            name = "own tests fail before and pass after"
            problem = self._problem_with_new_tests(submission)
        else:
            name = " ".join(["tests pass", *oracle.files, *oracle.ids])
            problem = self._problem_with_code(oracle, submission)
        evidence = clip(problem or "", MAX_EVIDENCE)
        return [Check(name=name, passed=problem is None, evidence=evidence)]

    def _problem_with_code(self, oracle: WrittenTestsOracle, submission: Submission) -> str | None:
        """The tests that pass with the solution must pass, in about that time.

        With no solution to go by, all must pass but those that are skipped from the start.
        """
        if oracle.ids:
            selection = Selection.of(oracle.ids)
        else:
            selection = Selection(tuple(self._task.test_files(oracle)))
        before = self._starting_report(selection)
        reference = self._with_solution.get(selection) if submission.oracles_work else None
        is_solution = self._task.has_solution and not reference  # which is always graded first
        timeout = None if is_solution else self._testbed.timeout_for((reference or before).seconds)
        tree = _with_source_edits(self._task.with_hidden, submission)
        report = self._testbed.test(tree, selection, timeout)
        if is_solution:
            self._with_solution[selection] = report
        # Those seen at the start are included, so that an edit can't make a test vanish.
        unskipped = (before.seen | report.seen) - before.skipped.keys()
        required = selection.only or (reference.passed if reference else unskipped)
        return _problem_in(report, set(required))

    def _problem_with_new_tests(self, submission: Submission) -> str | None:
        """The agent's tests must all pass on its code, and one must fail on the starting code."""
        layout, start = Layout(submission.tree), self._task.workspace
        tests = {
            path: blob
            for path, blob in submission.changes.items()
            if blob
            and layout.role(path) is Role.TEST
            and not self._testbed.environment.shadows(path)
        }
        files = tuple(filter(layout.is_test_module, sorted(tests)))
        if not files:
            return "no test was written"
        selection, finished = Selection(files), _with_source_edits(start, submission)
        after = self._testbed.test(overlay(finished, tests), selection)
        _require_a_runner(after)
        if problem := _problem_in(after, after.seen - after.skipped.keys()):
            return problem
        timeout = self._testbed.timeout_for(after.seconds)
        before = self._testbed.test(overlay(start, tests), selection, timeout, RESTARTS)
        caught = {test for test in after.passed if before.failure(test) is not None}
        if old := tuple(file for file in files if file in start):  # old failures earn nothing
            caught -= self._testbed.test(start, Selection(old), timeout, RESTARTS).failed.keys()
        return None if caught else "no new test fails on the starting code"

    def _starting_report(self, selection: Selection) -> Report:
        if selection not in self._at_start:
            report = self._testbed.test(self._task.with_hidden, selection, restarts=RESTARTS)
            _require_a_runner(report)
            lost = [test for test in selection.only - report.seen if not report.failure(test)]
            if lost and report.finished:
                raise Undecided(f"`ids` names {min(lost)}, which is not there.", "no such test")
            self._at_start[selection] = report
        return self._at_start[selection]


def ignored_edits(submission: Submission) -> list[str]:
    """The edited paths that the task's tests are run without."""
    source = _source_filter(submission.task.with_hidden, submission)
    return [path for path in sorted(submission.changes) if not source.allows(path)]


def _with_source_edits(start: Tree, submission: Submission) -> Tree:
    source = _source_filter(start, submission)
    return source.graded_tree(source.allowed(submission.changes))


def _source_filter(start: Tree, submission: Submission) -> SourceFilter:
    task, testbed = submission.task, submission.testbed
    known = task.workspace.keys() | task.solution.keys()
    return SourceFilter(start, start, task.hidden, known, Layout(task.with_hidden), testbed)


def _require_a_runner(report: Report) -> None:
    if not report.loaded:
        raise SetupError(f"its tests can't run here: {report.complaint()}")


def _problem_in(report: Report, required: set[str]) -> str | None:
    """None only if each required test is reported to have passed."""
    if report.limit or report.uncollected or not report.finished:
        return report.complaint()
    if missing := sorted(required - report.passed):
        why = report.failure(missing[0]) or "It was skipped, or did not run."
        return f"{count(len(missing), 'test')} did not pass, such as {missing[0]}\n{why}"
    return None if required else "no test ran"
