"""Grade a `refactor` task: the new definitions must exist and be used, and no test may break."""

from miners.tree import Changes, Tree
from skillbench.oracles.base import StaleTask, Verdict, require_finished
from skillbench.oracles.edits import SourceGrader
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.tasks.statement import describe_failures
from skillbench.tasks.structure import is_exercised, outline_of, unparsed
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import fenced
from skillbench.workspace.runners.base import Selection, files_of
from skillbench.workspace.testbed import Testbed


class RefactorGrader(SourceGrader):
    def __init__(
        self, task: MinedTask, trees: Trees, testbed: Testbed, time_limit: SuiteTimeLimit
    ) -> None:
        super().__init__(task, trees, testbed, time_limit)
        self._tests = Selection.of(task.tests.pass_to_pass)
        report = testbed.test(trees.after, self._tests)
        require_finished(report)
        if report.foreign or not report.passed:
            raise StaleTask(f"its tests don't pass with the true change: {report.complaint()}")
        if problem := self._structure_problem(trees.after) or self._usage_problem(trees.after):
            raise StaleTask(f"even with the true change, {problem}")
        self._passing, self._timeout = report.passed, testbed.timeout_for(report.seconds)

    def feedback(self, changes: Changes) -> str | None:
        tree = self._source.graded_tree(self._allowed(changes))
        if problem := self._structure_problem(tree):
            return f"{problem}."
        report = self._testbed.test(tree, self._tests, self._timeout)
        failures = {test: report.failure(test) or "" for test in self._passing - report.passed}
        described = describe_failures(dict(sorted(failures.items())))
        return f"The tests fail:\n{fenced(described)}" if failures else None

    def _verdict_on_source(self, edits: Changes) -> Verdict:
        tree = self._source.graded_tree(edits)
        if not edits:
            return Verdict("failed", 0.0, "no edit")
        if broken_files := unparsed(tree, files_of(self._task.structure.present)):
            return Verdict("failed", 0.0, "syntax error", broken_files[0])
        if problem := self._structure_problem(tree):
            return Verdict("failed", 0.0, "structure not reached", problem)
        if fault := self._fault_beyond(tree, edits, set(), self._timeout):
            return fault
        scope = self._regressions.scope(edits)
        if problem := self._usage_problem(tree):
            # On a broken machine the tests would reach nothing, so rule that out first.
            require_finished(self._testbed.test(self._trees.after, self._tests))
            return Verdict("failed", 0.0, "structure not used", problem, regression_scope=scope)
        return Verdict("passed", 100.0, regression_scope=scope)

    def _structure_problem(self, tree: Tree) -> str | None:
        wanted = self._task.structure
        found = outline_of(tree, files_of([*wanted.present, *wanted.absent]))
        problems = [f"{name} is missing" for name in wanted.present if name not in found]
        problems += [f"{name} is still there" for name in wanted.absent if name in found]
        return next(iter(problems), None)

    def _usage_problem(self, tree: Tree) -> str | None:
        for name in self._task.structure.exercised:
            if not is_exercised(name, tree, self._task.tests.pass_to_pass, self._testbed):
                return f"the tests never reach {name}"
        return None
