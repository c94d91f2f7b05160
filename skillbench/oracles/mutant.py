"""Grade a mutant: all or nothing, and with as few runs of tests as that takes.

A run has many mutants of one commit and many attempts at each, so the runs on the commit's own
tree are shared, and an edit is not run if its outcome is known.
"""

import re
import shlex
from collections.abc import Sequence, Set
from dataclasses import replace

from miners.tree import Changes, Tree
from skillbench.lazy import lazy
from skillbench.oracles.base import MAX_OUTPUT, TRUE_FIX, Verdict, cpu_limit
from skillbench.oracles.fix import SYNTAX_ERROR, FixGrader
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.oracles.targets import CHANCES, MAX_PROBING, TargetTests, timing_failures
from skillbench.outline import parse
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import clip
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

MAX_SHARED_PROBING = 3 * MAX_PROBING  # seconds, for all the mutants of a commit


class MutantGrader(FixGrader):
    def __init__(
        self,
        task: MinedTask,
        trees: Trees,
        testbed: Testbed,
        time_limit: SuiteTimeLimit,
        others: Sequence[MinedTask] = (),
    ) -> None:
        assert task.origin.mutation
        self._path, self._others = task.origin.mutation.path, others
        super().__init__(task, trees, testbed, time_limit)
        passed = Verdict("passed", 100.0, "", TRUE_FIX, "", len(self._targets.ids), "suite")
        self._known = [(trees.after, passed)]

    def _checked_targets(self) -> TargetTests:
        task, trees, testbed = self._task, self._trees, self._testbed
        family = task.commit, task.environment
        mutants = (other for other in self._others if other.origin.mutation)
        siblings = [other for other in mutants if (other.commit, other.environment) == family]
        tests = frozenset(test for each in [task, *siblings] for test in each.tests.fail_to_pass)
        key = task.commit, task.environment.model_dump_json(), tests
        shared = testbed.host.memo.get(key, lambda: _SharedRuns(testbed, trees.after, tests))
        return _MutantTargets(task, trees, testbed, shared)

    def _verdict_on_source(self, edits: Changes) -> Verdict:
        if not edits:
            return super()._verdict_on_source(edits)
        tree = self._source.graded_tree(edits)
        for other, verdict in self._known:
            if self._regressions.are_alike(tree, other):
                return verdict
        if complaint := self._syntax_error(tree):
            return Verdict("failed", 0.0, "syntax error", "", clip(complaint, MAX_OUTPUT), 0)
        if self._regressions.are_alike(tree, self._trees.before):
            verdict = replace(super()._verdict_on_source({}), failure_mode="tests failed")
        else:
            verdict = super()._verdict_on_source(edits)
        self._known.append((tree, verdict))
        return verdict

    def _earns_credit(self, passed: int, total: int) -> bool:
        return passed == total

    def _syntax_error(self, tree: Tree) -> str:
        """The task's own Python has the last word, since it may be newer than ours."""
        path, testbed = self._path, self._testbed
        is_ours = testbed.spec.runner == "pytest" and not testbed.spec.test_cmd
        if not (is_ours and path.endswith(".py") and path in tree) or parse(tree[path].text()):
            return ""
        with testbed.prepared({path: tree[path]}) as scratch:
            script = f'"$SKILLBENCH_PYTHON" -I -S -m py_compile {shlex.quote(f"./{path}")}'
            finished = testbed.run(script, scratch, testbed.host.settings)
        is_refused = finished.exit_code == 1 and SYNTAX_ERROR.search(finished.output)
        return testbed.host.redactor.redact(finished.output) if is_refused else ""


class _SharedRuns:
    """Runs of the targets of all a commit's mutants together, on its own tree."""

    def __init__(self, testbed: Testbed, tree: Tree, tests: Set[str]) -> None:
        self._testbed, self._tree, self._selection = testbed, tree, Selection.of(tests)
        self.first = testbed.test(tree, self._selection, MAX_PROBING)

    def vouch_for(self, tests: Set[str]) -> bool:
        first = self.first
        return first.finished and not (first.limit or first.foreign) and tests <= first.passed

    @lazy
    def steady(self) -> set[str]:
        """The tests that pass in every run."""
        steady, timeout = set(self.first.passed), self._testbed.timeout_for(self.first.seconds)
        for _ in range(min(CHANCES, int(MAX_SHARED_PROBING / self.first.seconds))):
            steady &= self._testbed.test(self._tree, self._selection, timeout).passed
        return steady


class _MutantTargets(TargetTests):
    """Whatever the shared runs leave in doubt is settled as for any other task."""

    def __init__(
        self, task: MinedTask, trees: Trees, testbed: Testbed, shared: _SharedRuns
    ) -> None:
        assert task.origin.mutation
        self._shared, self._cpu_limit = shared, 0.0  # which `_reference` sets
        self._path = re.compile(rf"(?<![\w.-]){re.escape(task.origin.mutation.path)}\b")
        super().__init__(task, trees, testbed)
        self._failures = set(self._unfixed_report.failed.values())  # known not to be chance

    def run(self, tree: Tree, retry: bool = True) -> Report:
        if not retry:
            return super().run(tree, retry)
        quick = replace(Selection.of(self.ids), max_failures=2, cpu_limit=self._cpu_limit)
        report = self._testbed.test(tree, quick, self.timeout)
        if report.limit == "time" and self._own_cpu_limit > 2 * self._cpu_limit:
            self._cpu_limit = self._own_cpu_limit
            return self.run(tree)
        if report.failed and not report.limit and self._shared.vouch_for(self.ids):
            self._probed |= self._shared.steady & self.ids
            if self._is_no_accident(report):
                return report
        is_cut_short = len(report.failed) == quick.max_failures and self.ids - report.seen
        report = self._judged(tree, report, retry)
        self._failures.update(report.failed.values())
        return super().run(tree) if is_cut_short and not report.failed else report

    @lazy
    def _own_cpu_limit(self) -> float:
        """Alone, a target may have more to do, such as an import that another file made for it."""
        return cpu_limit(self._check_reference())

    def _is_no_accident(self, report: Report) -> bool:
        """A steady test may fail by chance, but hardly two, or in a way that fits the edit."""
        telling = self._shared.steady - timing_failures(report)
        texts = [text for test, text in report.failed.items() if test in telling]
        fitting = (self._path.search(text) or text in self._failures for text in texts)
        return len(texts) > 1 or any(fitting)

    def _reference(self) -> Report:
        is_vouched_for = self._shared.vouch_for(self.ids)
        report = self._shared.first if is_vouched_for else self._check_reference()
        self._cpu_limit = cpu_limit(report)
        return report
