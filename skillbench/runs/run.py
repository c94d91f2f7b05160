"""What all the trials of one CSV share, whether they are scored, graded again or imported."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.oracles.rules import RuleSet
from skillbench.oracles.written.calibration import Calibrations
from skillbench.oracles.written.judge import Judge
from skillbench.project import Project
from skillbench.runs.models import Models, RunModel
from skillbench.runs.options import Manifest, Options
from skillbench.runs.prepare import MAX_SUITE_SECONDS, TaskSetup
from skillbench.runs.rules import rules_for
from skillbench.runs.safety import require_safe
from skillbench.storage import digest
from skillbench.tasks.rules import Rule
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.written import WrittenTask
from skillbench.text import some
from skillbench.workspace.python import interpreters

log = logging.getLogger(__name__)

# The whole suite runs at least twice for a task that passes, so it gets a tenth of the budget.
SUITE_SHARE = 0.1
MIN_SUITE_SECONDS = 60.0


class Run(AbstractContextManager["Run"]):
    """Making one does the quick checks, so that a typo doesn't wait for a download.

    Models are opened on first use, and closed when the `with` block ends. `earlier` is the
    manifest of the run that this one finishes or grades again. `budget` is in seconds. `rules` are
    by default the project's.
    """

    def __init__(
        self,
        project: Project,
        options: Options,
        tasks: Sequence[Task],
        *,
        earlier: Manifest | None = None,
        budget: float | None = None,
        models: Models | None = None,
        rules: Sequence[Rule] | None = None,
    ) -> None:
        self.project, self.options, self.tasks = project, options, tasks
        self.earlier, self.budget = earlier, budget
        self.models = models or Models(project.root)
        self.rules = rules_for(project.root) if rules is None else rules
        self._check_mined_tasks()
        self.sandbox = project.sandbox
        require_safe(project, options, tasks, self.rules)
        self.calibrations = Calibrations.load(project.root)
        self._time_limits: dict[Path, SuiteTimeLimit] = {}  # by repository

    def __exit__(self, *_: object) -> None:
        self.models.close()

    @cached_property
    def agent_models(self) -> list[RunModel]:
        return self.models.load(self.options.models, self.options.settings)

    @cached_property
    def judge(self) -> Judge | None:
        written = (task for task in self.tasks if isinstance(task, WrittenTask))
        if any(task.rubrics for task in written) or any(rule.rubrics for rule in self.rules):
            return self.models.judge(self.options.judge)
        return None

    @cached_property
    def rule_set(self) -> RuleSet:
        judged = [rule for rule in self.rules if rule.rubrics]
        if not (judged and (judge := self.judge)):
            return RuleSet(self.rules)
        standings = {rule.name: self.calibrations.worst(judge, rule.rubrics) for rule in judged}
        if unchecked := [repr(name) for name in standings if standings[name] == "unchecked"]:
            log.warning(
                "%s judges %s, but has not been through `skillbench check-judge`.",
                judge.name,
                some(unchecked),
            )
        guessed = frozenset(name for name in standings if standings[name] == "chance")
        return RuleSet(self.rules, judge, guessed)

    @property
    def suite_timeout(self) -> float:
        """How long a repository's whole suite may take, before only related tests are run."""
        if chosen := self.project.config.tests.suite_timeout:
            return chosen
        if self.earlier:
            return self.earlier.suite_timeout
        if self.budget is None:
            return MAX_SUITE_SECONDS
        return min(max(self.budget * SUITE_SHARE, MIN_SUITE_SECONDS), MAX_SUITE_SECONDS)

    def setup(self, task: Task) -> TaskSetup:
        if isinstance(task, WrittenTask):
            return TaskSetup(task, self.project, self.judge, rule_set=self.rule_set)
        repository = self.project.suite.history_of(task).root
        time_limit = self._time_limits.setdefault(repository, SuiteTimeLimit(self.suite_timeout))
        return TaskSetup(task, self.project, None, time_limit, self.tasks, self.rule_set)

    def manifest(self, arms: list[dict[str, str]], with_judge: bool = True) -> Manifest:
        """`arms` holds each arm's columns."""
        tests, judge = self.project.config.tests, self.judge if with_judge else None
        return Manifest(
            options=self.options.model_copy(update={"judge": judge and judge.name}),
            tasks={task.id: task.sha256 for task in self.tasks},
            arms=arms,
            suite_timeout=self.suite_timeout,
            test_settings=digest(tests.python, tests.setup, tests.reset),
            judge=judge and judge.sha256,
            rules={rule.name: rule.sha256 for rule in self.rules},
        )

    def _check_mined_tasks(self) -> None:
        """Each of these calls raises if what it looks for is missing."""
        project, chosen = self.project, self.project.config.tests.python
        mined = [task for task in self.tasks if isinstance(task, MinedTask)]
        histories = [project.suite.history_of(task) for task in mined]
        for python in {chosen, *(chosen or task.environment.python for task in mined)}:
            interpreters.named(python, project.root)
        if histories:
            project.host(histories[0].root).check_files()
