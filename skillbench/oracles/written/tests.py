"""The `tests` oracle: the task's tests on the agent's code, or the agent's own tests."""

from miners.inline import has_inline_tests
from miners.layout import Layout, Role
from miners.support import Support, is_named_for_tests, ways_to_put_back
from miners.tree import Changes, Tree, overlay
from skillbench.oracles.base import MAX_EVIDENCE, Submission, Undecided, Verdict
from skillbench.oracles.edits import SourceFilter
from skillbench.oracles.forgery import FORGED, is_forged
from skillbench.oracles.suspicion import suspicion
from skillbench.tasks.oracles import WrittenTestsOracle
from skillbench.tasks.trace import Check
from skillbench.tasks.written import WrittenTask
from skillbench.text import clip, count, some
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection, files_of
from skillbench.workspace.testbed import RESTARTS, Testbed


class TaskTests:
    """Runs one task's tests, and remembers how they do at the start and with its solution."""

    def __init__(self, task: WrittenTask, testbed: Testbed) -> None:
        self._task, self._testbed = task, testbed
        self._at_start: dict[Selection, Report] = {}
        self._with_solution: dict[Selection, Report] = {}

    def check(self, oracle: WrittenTestsOracle, submission: Submission) -> list[Check]:
        if oracle.new:
            problem = self._problem_with_new_tests(submission)
        else:
            problem = self._problem_with_code(oracle, submission)
        evidence = clip(problem or "", MAX_EVIDENCE)
        return [Check(name=check_name(oracle), passed=problem is None, evidence=evidence)]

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
        start = self._task.with_hidden
        tree = _with_source_edits(start, submission, submission.changes)
        report = self._testbed.test(tree, selection, timeout)
        if is_solution:
            self._with_solution[selection] = report
        # Those seen at the start are included, so that an edit can't make a test vanish.
        unskipped = (before.seen | report.seen) - before.skipped.keys()
        required = set(selection.only or (reference.passed if reference else unskipped))
        problem = _problem_in(report, required)
        if problem or is_solution:
            return problem

        is_red = not (report.is_green or report.others_failed)
        if is_red and (reference is None or reference.is_green):
            return Verdict.of_red_command(report, "").detail
        for doubtful in filter(None, ways_to_put_back(_doubtful_edits(submission))):
            rest = {path: b for path, b in submission.changes.items() if path not in doubtful}
            strict = self._testbed.test(
                _with_source_edits(start, submission, rest), selection, timeout
            )
            if problem := _problem_in(strict, required):
                return f"without its edit to {some(sorted(doubtful))}, {problem}"
        honest = overlay(start, self._task.solution)
        hosts = [file for file in files_of(required) if file in start] or Layout(start).test_modules
        own = Selection(tuple(hosts), skip=frozenset(before.seen - required))
        if tree != honest and is_forged(
            tree, honest, own, submission.changes, self._testbed, timeout
        ):
            return FORGED
        return None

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
        selection, finished = (
            Selection(files),
            _with_source_edits(start, submission, submission.changes),
        )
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


def check_name(oracle: WrittenTestsOracle) -> str:
    if oracle.new:
        return "own tests fail before and pass after"
    return " ".join(["tests pass", *oracle.files, *oracle.ids])


def ignored_edits(submission: Submission) -> list[str]:
    """The edited paths that the task's tests are run without."""
    source = _source_filter(submission.task.with_hidden, submission)
    return [path for path in sorted(submission.changes) if not source.allows(path)]


def suspicion_of(submission: Submission) -> str:
    """The `detail` of a pass. With no solution to go by, an honest edit can't be told apart."""
    task, start = submission.task, submission.task.with_hidden
    if not task.solution:
        return ""
    edits = _source_filter(start, submission).allowed(submission.changes)
    tests = "\n".join(start[path].text() for path in Layout(start).test_modules)
    return suspicion(edits, start, overlay(start, task.solution), tests)


def _doubtful_edits(submission: Submission) -> list[str]:
    """The edited files that the tests may compare against.

    With no solution to go by, any file may be the one to change, unless its name says otherwise.
    """
    task, start = submission.task, submission.task.with_hidden
    support, source = Support(start, Layout(start)), _source_filter(start, submission)
    return [
        path
        for path in submission.changes
        if path not in task.solution and source.allows(path)
        if (task.solution or is_named_for_tests(path)) and support.may_decide_tests(path)
    ]


def _with_source_edits(start: Tree, submission: Submission, changes: Changes) -> Tree:
    source = _source_filter(start, submission)
    return source.graded_tree(source.allowed(changes))


def _source_filter(start: Tree, submission: Submission) -> SourceFilter:
    task, testbed = submission.task, submission.testbed
    known = task.workspace.keys() | task.solution.keys()
    # A solution may correct a doctest. Its inline tests are no part of the task.
    solved = overlay(start, {p: b for p, b in task.solution.items() if not has_inline_tests(p)})
    return SourceFilter(start, solved, task.hidden, known, Layout(task.with_hidden), testbed)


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
