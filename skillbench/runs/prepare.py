"""Prepare a task for its trials: rebuild its files, open its environment, and check it here."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from miners.tree import Tree
from skillbench.agents.controls import run_solution
from skillbench.errors import TrialError, once
from skillbench.oracles.base import Grader, StaleTask
from skillbench.oracles.graders import grader_for
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.oracles.rules import RuleChecker, RuleSet
from skillbench.oracles.trigger import TriggerGrader
from skillbench.oracles.written.grader import WrittenGrader
from skillbench.oracles.written.judge import Judge
from skillbench.project import Project
from skillbench.storage import digest
from skillbench.tasks.environment import testbed_for
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees, start_sha256
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.trees import contents

MAX_SUITE_SECONDS = 3600.0


@dataclass(frozen=True)
class OpenedTask:
    """A task's files and its test environment. No test has run yet."""

    task: Task
    start: Tree  # what an agent is given
    testbed: Testbed
    trees: Trees | None  # of a mined task

    @property
    def given_sha256(self) -> str:
        return digest(self.task.statement, contents(self.start))


@dataclass(frozen=True)
class PreparedTask(OpenedTask):
    """A task whose true solution has passed on this machine. All of its trials share it."""

    grader: Grader
    rules: RuleChecker


class TaskSetup:
    """One task on this machine, set up only as far as its trials need.

    `trees()` rebuilds a mined task's files, `open()` adds the test environment, and `prepare()`
    runs tests. Each does its work once, and then gives the same answer, or raises the same
    `TrialError`, for every trial.
    """

    def __init__(
        self,
        task: Task,
        project: Project,
        judge: Judge | None = None,
        time_limit: SuiteTimeLimit | None = None,
        others: Sequence[Task] = (),
        rule_set: RuleSet | None = None,
    ) -> None:
        self._rule_set = rule_set or RuleSet()
        self.task, self.project, self._judge = task, project, judge
        self._time_limit = time_limit or SuiteTimeLimit(project.config.tests.timeout)
        self._others = others  # in the same command, with which it may share runs of tests
        self._has_whole_suite = False
        self.trees = once(self._trees, TrialError)
        self.open = once(self._open, TrialError)
        self.prepare = once(self._prepare, TrialError)

    def require_whole_suite(self) -> None:
        """From now on, look for broken tests in the whole suite, however short of time we are."""
        if not self._has_whole_suite:
            self._has_whole_suite = True
            self._time_limit = SuiteTimeLimit(max(self._time_limit.seconds, MAX_SUITE_SECONDS))
            self.prepare = once(self._prepare, TrialError)

    def _trees(self) -> Trees:
        task = self.task
        assert isinstance(task, MinedTask)
        history = self.project.suite.history_of(task)
        trees = Trees.of(history, task)
        if task.start_sha256 and task.start_sha256 != start_sha256(history, task, trees.visible):
            raise self._stale(
                task,
                "its starting files are not those that it was made with. Mine or import it again "
                "with --force, and record a new baseline",
            )
        return trees

    def _open(self) -> OpenedTask:
        task, project = self.task, self.project
        if isinstance(task, WrittenTask):
            testbed = testbed_for(task, project.host(project.root.resolve()))
            return OpenedTask(task, task.workspace, testbed, None)
        trees, history = self.trees(), project.suite.history_of(task)
        testbed = Testbed.open(task.environment, trees.after, project.host(history.root))
        return OpenedTask(task, trees.visible, testbed, trees)

    def _prepare(self) -> PreparedTask:
        task, opened = self.task, self.open()
        if isinstance(task, WrittenTask):
            grader = self._written_grader(task, opened.testbed)
        else:
            assert opened.trees is not None
            grader = self._mined_grader(task, opened.trees, opened.testbed)
        rules = RuleChecker(self._rule_set, task, opened.start, opened.testbed, grader.reference)
        return PreparedTask(task, opened.start, opened.testbed, opened.trees, grader, rules)

    def _written_grader(self, task: WrittenTask, testbed: Testbed) -> Grader:
        if task.trigger:
            return TriggerGrader(task.statement, task.trigger)
        grader = WrittenGrader(task, testbed, self._judge)
        if task.has_solution:
            grader.prove(run_solution(task, testbed, self.project.config.agent))
        return grader

    def _mined_grader(self, task: MinedTask, trees: Trees, testbed: Testbed) -> Grader:
        others = [other for other in self._others if isinstance(other, MinedTask)]
        try:
            return grader_for(task, trees, testbed, self._time_limit, others)
        except StaleTask as error:
            raise self._stale(task, str(error)) from error

    def _stale(self, task: MinedTask, why: str) -> TrialError:
        """If this machine lacks something, the task may be sound, and `check` must not mark it."""
        variables = self.project.config.tests.pass_env
        submodules = self.project.suite.history_of(task).missing_submodules
        missing = [f"${name}" for name in variables if name not in os.environ]
        missing += (f"the submodule {path}" for path in submodules)
        return SetupError(f"{missing[0]} is missing here, and {why}") if missing else StaleTask(why)
