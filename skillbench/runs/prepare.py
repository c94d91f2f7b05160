"""Make tasks ready for their trials."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from miners.tree import Tree
from skillbench.agents.controls import walk_through
from skillbench.config import AgentSettings, TestSettings
from skillbench.errors import TrialError
from skillbench.oracles.base import Grader, StaleTask, Verdict
from skillbench.oracles.graders import grader_for
from skillbench.oracles.regressions import SuiteAllowance
from skillbench.oracles.written.grader import WrittenGrader
from skillbench.oracles.written.judge import Judge
from skillbench.tasks.environment import testbed_for
from skillbench.tasks.suite import Suite, Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.host import Host
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.testbed import Testbed

MAX_SUITE_SECONDS = 3600.0
STALE = "stale task"
# Failures of ours or the machine's. They make an `error` row, and the run goes on.
FAULTS = [TrialError]


def fault(error: Any) -> Verdict:
    return Verdict("error", None, error.failure_mode, str(error))


@dataclass(frozen=True)
class Scene:
    """A task's files and environment. No test has run yet."""

    start: Tree
    testbed: Testbed
    trees: Trees | None  # of a mined task


@dataclass(frozen=True)
class Stage(Scene):
    """A task that has been checked here, shared by all of its trials."""

    grader: Grader


@dataclass
class Stagehand:
    suite: Suite
    settings: TestSettings
    sandbox: Sandbox
    root: Path
    suite_timeout: float
    agent: AgentSettings = field(default_factory=AgentSettings)
    judge: Judge | None = None
    _shared: dict[Path, tuple[Host, SuiteAllowance]] = field(default_factory=dict)

    def host_for(self, task: MinedTask) -> Host:
        return self._of_repository(self.suite.history_of(task).root)[0]

    def set_scene(self, task: Task) -> Scene | Verdict:
        """The scene, or an `error` verdict that says why there is none."""
        try:
            if isinstance(task, WrittenTask):
                host = self._of_repository(self.root.resolve())[0]
                return Scene(task.workspace, testbed_for(task, host), None)
            trees = Trees.of(self.suite.history_of(task), task)
            testbed = Testbed.open(task.environment, trees.after, self.host_for(task))
            return Scene(trees.visible, testbed, trees)
        except tuple(FAULTS) as error:
            return fault(error)

    def prepare(
        self, task: Task, scene: Scene | Verdict | None = None, whole_suite: bool = False
    ) -> Stage | Verdict:
        """The stage, or an `error` verdict. `whole_suite` lifts the limit on the suite's time."""
        if isinstance(scene := scene or self.set_scene(task), Verdict):
            return scene
        try:
            if isinstance(task, WrittenTask):
                return Stage(**vars(scene), grader=self._written(task, scene.testbed))
            return Stage(**vars(scene), grader=self._mined(task, scene, whole_suite))
        except tuple(FAULTS) as error:
            return fault(error)

    def _written(self, task: WrittenTask, testbed: Testbed) -> Grader:
        grader = WrittenGrader(task, testbed, self.judge)
        if task.has_solution:
            reference = walk_through(task, testbed, self.agent)
            grader.prove(reference)
        return grader

    def _mined(self, task: MinedTask, scene: Scene, whole_suite: bool) -> Grader:
        assert scene.trees is not None
        history = self.suite.history_of(task)
        _, allowance = self._of_repository(history.root)
        if whole_suite:
            allowance = SuiteAllowance(max(allowance.seconds, MAX_SUITE_SECONDS))
        try:
            return grader_for(task, scene.trees, scene.testbed, allowance)
        except StaleTask as error:
            unset = [f"${name}" for name in self.settings.pass_env if name not in os.environ]
            if lacking := [*unset, *(f"the submodule {p}" for p in history.missing_submodules)]:
                raise SetupError(f"{lacking[0]} is missing here, and {error}") from error
            raise

    def _of_repository(self, path: Path) -> tuple[Host, SuiteAllowance]:
        new = Host(self.settings, self.sandbox, self.root, path), SuiteAllowance(self.suite_timeout)
        return self._shared.setdefault(path, new)
