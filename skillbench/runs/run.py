"""Carry out a run: check it, load its models, and work through its tasks."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from skillbench.config import Config
from skillbench.errors import SkillbenchError
from skillbench.integrations.dask import require_dask
from skillbench.oracles.written.calibration import Calibrations
from skillbench.runs.arms import Arm, build_arms
from skillbench.runs.bench import Bench
from skillbench.runs.budget import Budget
from skillbench.runs.cache import TrialCache
from skillbench.runs.crew import Crew
from skillbench.runs.jobs import Executor
from skillbench.runs.lane import lane_for
from skillbench.runs.loop import Loop
from skillbench.runs.models import Models
from skillbench.runs.options import Manifest, Options
from skillbench.runs.prepare import MAX_SUITE_SECONDS, Stagehand
from skillbench.runs.recorder import Recorder
from skillbench.runs.results import Results
from skillbench.runs.selection import mention_notes
from skillbench.skills.sets import SkillSet, ablations
from skillbench.storage import digest
from skillbench.tasks.suite import Suite, Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.python import interpreters
from skillbench.workspace.sandbox import Sandbox

# The whole suite runs at least twice for a task that passes, so it gets a tenth of the budget.
SUITE_SHARE = 0.1
MIN_SUITE_SECONDS = 60.0


@dataclass(frozen=True)
class Run:
    options: Options
    suite: Suite
    tasks: Sequence[Task]
    root: Path
    out: Path
    require_sandbox: bool = False
    unsandboxed_shell: bool = False
    earlier: Manifest | None = None  # of the run that this finishes, or grades again
    scheduler: str | None = None  # Dask's address

    @cached_property
    def config(self) -> Config:
        return Config.load(self.root).with_tests(python=self.options.python)

    def execute(
        self,
        skill_sets: Sequence[SkillSet],
        budget: float | None,
        label: str | None = None,
        resume: Path | None = None,
    ) -> Path:
        """Cheap checks come first, so that a typo doesn't wait for a download."""
        options, config = self.options, self.config
        if self.scheduler:
            require_dask()
        if options.ablate:
            ablations(skill_sets)
        if (options.placebo or options.force_skills) and not skill_sets:
            raise SkillbenchError("--placebo and --force-skills need a --skill.")
        stagehand, calibrations = self.stagehand(budget), Calibrations.load(self.root)
        cache = TrialCache()
        consent = self.unsandboxed_shell or config.sandbox.unsandboxed_shell
        crew = Crew(options, self.tasks, config, consent or stagehand.sandbox.name != "none")

        with Models(self.root) as engines, ExitStack() as working:
            solvers = crew.hire(engines, stagehand, options.models)
            arms = build_arms(solvers, skill_sets, options)
            self.seat_judge(stagehand, engines)
            manifest = self.manifest(stagehand, [arm.columns() for arm in arms])
            if self.earlier and (difference := self.earlier.difference(manifest)):
                raise SkillbenchError(
                    f"{resume} can't be resumed: {difference}. Undo that, or start a new run."
                )
            executor: Executor  # made first, so that a cluster that can't work leaves no CSV
            if self.scheduler:
                from skillbench.integrations.dask.score import ScoreKit, remote

                kit = ScoreKit.of(self, crew, skill_sets, solvers, manifest, engines, stagehand)
                executor = working.enter_context(remote(self.scheduler, kit))
            else:
                lane = working.enter_context(lane_for(arms, stagehand, options))
                executor = Bench(arms, stagehand, options, lane)
            label = label or _label(arms)
            results = (
                Results(resume.resolve()) if resume else Results.create(self.out, label, manifest)
            )
            with closing(results), working:  # which may still have rows to deliver
                mention_notes(self.tasks, skill_sets)
                recorder = Recorder(results, stagehand, options.seed, calibrations)
                Loop(recorder, arms, options, cache, Budget(budget)).run(self.tasks, executor)
        return results.path

    def stagehand(self, budget: float | None) -> Stagehand:
        config, mined = self.config, [task for task in self.tasks if isinstance(task, MinedTask)]
        for task in mined:
            self.suite.history_of(task)
        for choice in {
            config.tests.python,
            *(config.tests.python or t.environment.python for t in mined),
        }:
            interpreters.named(choice, self.root)
        settings = config.sandbox.requiring(self.require_sandbox)
        sandbox = Sandbox(settings, self.root, [self.suite.folder, self.out])
        share = MAX_SUITE_SECONDS if budget is None else budget * SUITE_SHARE
        seconds = min(max(share, MIN_SUITE_SECONDS), MAX_SUITE_SECONDS)
        seconds = config.tests.suite_timeout or (
            self.earlier.suite_timeout if self.earlier else seconds
        )
        stagehand = Stagehand(self.suite, config.tests, sandbox, self.root, seconds, config.agent)
        if mined:
            stagehand.host_for(mined[0]).check_files()
        return stagehand

    def seat_judge(self, stagehand: Stagehand, engines: Models) -> None:
        if any(isinstance(task, WrittenTask) and task.rubrics for task in self.tasks):
            stagehand.judge = engines.judge(self.options.judge)

    def manifest(self, stagehand: Stagehand, arms: list[dict[str, str]]) -> Manifest:
        settings, judge = stagehand.settings, stagehand.judge
        return Manifest(
            options=self.options.model_copy(update={"judge": judge and judge.name}),
            tasks={task.id: task.sha256 for task in self.tasks},
            arms=arms,
            suite_timeout=stagehand.suite_timeout,
            test_settings=digest(settings.python, settings.setup, settings.reset),
            judge=judge and judge.sha256,
        )


def _label(arms: list[Arm]) -> str:
    solvers = (arm.columns().get("model", arm.agent.name) for arm in arms)
    skills = (
        arm.skill_set.label for arm in arms if arm.skill_set.skills and not arm.skill_set.variant_of
    )
    return "-".join(dict.fromkeys([*solvers, *skills]))
