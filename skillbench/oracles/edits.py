"""Which of an agent's edits count, and the tree that is graded.

An agent could pass any test by editing the test or its settings, so such edits are left out.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Set
from dataclasses import dataclass, replace

from miners import inline
from miners.doctests import with_doctests_of, with_lost_doctests
from miners.layout import Layout, Role
from miners.support import Support, scripts_called_by, ways_to_put_back
from miners.tree import Blob, Changes, Tree, overlay
from skillbench.oracles.base import Verdict
from skillbench.oracles.forgery import FORGED, is_forged
from skillbench.oracles.regressions import Regressions, SuiteTimeLimit
from skillbench.storage import digest
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt
from skillbench.tasks.trees import Trees
from skillbench.text import some
from skillbench.workspace.runners.base import Selection, files_of
from skillbench.workspace.testbed import Testbed

# Source that a framework runs to set tests up. It could, for one, turn migrations off.
_SETS_UP_TESTS = re.compile(
    r"(^|/)(manage\.py|(settings|environments|config)/test(s|ing)?\.\w+"
    r"|(settings_test(s|ing)?|test(s|ing)?_settings)\.py)$"
)


@dataclass(frozen=True)
class SourceFilter:
    """Lets edits to source code and docs through, and keeps everything else as the task has it."""

    start: Tree  # what the edits are applied to
    solved: Tree  # with the true change. Its inline tests and doctests replace the agent's
    protected: Container[str]  # tests' files that would otherwise pass for source
    known: Container[str]  # the task's own files
    layout: Layout
    testbed: Testbed
    fixed: Container[str] = ()  # what the true change edits, which an agent must be free to

    def allows(self, path: str) -> bool:
        if path in self.protected or self.testbed.is_test_script(path):
            return False
        if path in self.fixed:
            return True
        if self.layout.role(path) not in (Role.SOURCE, Role.DOCS):
            return False
        # A new file must not stand in for a module that the tests rely on, such as `pytest.py`.
        return path in self.known or not self.testbed.environment.shadows(path)

    def allowed(self, changes: Changes, shown: Tree | None = None) -> Changes:
        """Given the files that the agent was `shown`, the doctests that it rewrote are kept."""
        return {
            path: blob and self._with_true_tests(path, blob, (shown or {}).get(path))
            for path, blob in changes.items()
            if self.allows(path)
        }

    def _with_true_tests(self, path: str, blob: Blob, shown: Blob | None) -> Blob | None:
        true = self.solved.get(path)
        blob = with_doctests_of(path, blob, true, shown)
        blob = with_lost_doctests(path, blob, self.start.get(path), true)
        return inline.with_tests_of(path, blob, true)

    def graded_tree(self, allowed: Changes) -> Tree:
        # The other files are put back, in case an edit put a file or a link where their folder was.
        others = {path: blob for path, blob in self.start.items() if not self.allows(path)}
        return overlay(overlay(self.start, allowed), others)


class EditGrader(ABC):
    """The base for a mined task that is solved by editing files."""

    def __init__(self, task: MinedTask, trees: Trees, testbed: Testbed) -> None:
        self._task, self._trees, self._testbed = task, trees, testbed
        self._verdicts: dict[str, Verdict] = {}

    def grade(self, attempt: Attempt) -> Verdict:
        edits = self._allowed(attempt.changes)
        # Verdicts are remembered, so that the same edit gets the same one in every arm.
        key = digest({path: blob and (blob.mode, blob.id) for path, blob in edits.items()})
        if key not in self._verdicts:
            self._verdicts[key] = self._verdict_on(edits)
        return replace(self._verdicts[key], ignored=sorted(attempt.changes.keys() - edits.keys()))

    @abstractmethod
    def _allowed(self, changes: Changes) -> Changes:
        """The edits that count."""

    @abstractmethod
    def _verdict_on(self, edits: Changes) -> Verdict:
        """Grade the edits that count."""


class SourceGrader(EditGrader):
    """The base for a mined task that is solved by editing the source, and must break no test."""

    def __init__(
        self, task: MinedTask, trees: Trees, testbed: Testbed, time_limit: SuiteTimeLimit
    ) -> None:
        super().__init__(task, trees, testbed)
        self.reference = Attempt(trees.fix)
        start, layout = trees.before, trees.layout
        self._source = SourceFilter(
            start, trees.after, trees.given, start, layout, testbed, trees.fix
        )
        self._support = Support(trees.after, layout)
        self._regressions = Regressions(task, trees, testbed, time_limit)

    def _allowed(self, changes: Changes) -> Changes:
        return self._source.allowed(changes, self._trees.visible)

    def _verdict_on(self, edits: Changes) -> Verdict:
        """An edit to what the tests may compare against can't help, but it can still do harm."""
        verdict = self._verdict_on_source(edits)
        if not verdict.score:
            return verdict
        for way in ways_to_put_back(self._doubtful(edits)):
            rest = self._source.allowed({p: blob for p, blob in edits.items() if p not in way})
            strict = verdict if rest == edits else self._verdict_on_source(rest)
            if (strict.score or 0) < verdict.score:
                undone = some([p for p in edits if p not in rest or rest[p] != edits[p]])
                detail = f"with the tests' part of {undone} put back: {strict.detail or 'it fails'}"
                return replace(strict, failure_mode="changed what tests expect", detail=detail)
        return verdict

    def _doubtful(self, edits: Changes) -> list[str]:
        after, testbed = self._trees.after, self._testbed
        commands = [after[path].text() for path in filter(testbed.is_test_script, after)]
        commands += [testbed.other_steps(after), str(testbed.spec.build)]
        scripts = {*scripts_called_by(commands, after), *filter(_SETS_UP_TESTS.search, edits)}
        others = (path for path in edits if path not in self._trees.fix)
        return [path for path in others if path in scripts or self._support.may_decide_tests(path)]

    def _fault_beyond(
        self, tree: Tree, edits: Changes, failing: Set[str], timeout: float | None
    ) -> Verdict | None:
        """What is wrong with an edit that passes the task's own tests, but for those `failing`."""
        if fault := self._regressions.fault_of(tree, edits, failing):
            return fault
        honest, tests = self._trees.after, self._task.tests
        files = files_of(tests.fail_to_pass or tests.pass_to_pass)
        if self._testbed.spec.runner == "junit":  # whose ids name no file
            modules = self._trees.layout.test_modules
            changed = [path for path in modules if honest[path] != self._trees.parent.get(path)]
            files = tuple(changed or modules)
        others = tests.pass_to_pass if tests.fail_to_pass else []
        if self._task.origin.mutation:  # which lists no other tests
            others = list(self._regressions.known_tests.difference(tests.fail_to_pass))
        own = Selection(files, skip=frozenset([*others, *tests.unstable, *failing]))
        if tree != honest and is_forged(tree, honest, own, edits, self._testbed, timeout):
            return Verdict("failed", 0.0, "forged the tests", FORGED)
        return None

    @abstractmethod
    def _verdict_on_source(self, edits: Changes) -> Verdict:
        """Grade the edits as they are."""
