"""Which of an agent's edits count, and the tree that is graded.

An agent could pass any test by editing the test or its settings, so such edits are left out.
"""

from abc import ABC, abstractmethod
from collections.abc import Container
from dataclasses import dataclass, replace

from miners import inline
from miners.layout import Layout, Role
from miners.tree import Changes, Tree, overlay
from skillbench.oracles.base import Verdict
from skillbench.oracles.regressions import Regressions, SuiteTimeLimit
from skillbench.storage import digest
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt
from skillbench.tasks.trees import Trees
from skillbench.workspace.testbed import Testbed


@dataclass(frozen=True)
class SourceFilter:
    """Lets edits to source code and docs through, and keeps everything else as the task has it."""

    start: Tree  # what the edits are applied to
    inline_tests: Tree  # the files whose inline tests replace any that the agent wrote
    protected: Container[str]  # tests' files that would otherwise pass for source
    known: Container[str]  # the task's own files
    layout: Layout
    testbed: Testbed

    def allows(self, path: str) -> bool:
        if self.layout.role(path) not in (Role.SOURCE, Role.DOCS):
            return False
        if path in self.protected or self.testbed.is_test_script(path):
            return False
        # A new file must not stand in for a module that the tests rely on, such as `pytest.py`.
        return path in self.known or not self.testbed.environment.shadows(path)

    def allowed(self, changes: Changes) -> Changes:
        return {
            path: inline.with_tests_of(path, blob, self.inline_tests.get(path))
            for path, blob in changes.items()
            if self.allows(path)
        }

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
        start, given = trees.before, task.origin.given
        self._source = SourceFilter(start, trees.after, given, start, trees.layout, testbed)
        self._regressions = Regressions(task, trees, testbed, time_limit)

    def _allowed(self, changes: Changes) -> Changes:
        return self._source.allowed(changes)
