"""What `mine` and `score` send to a cluster, and how a worker rebuilds their state from it.

A worker then runs the same code as this machine would: a miner's, or a `LocalExecutor`.
"""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic

from miners.bundle import RepoBundle
from miners.git import Git
from miners.history import History
from miners.tree import Tree
from skillbench.config import Config
from skillbench.errors import SkillbenchError
from skillbench.executor import Executor, Job, Result
from skillbench.integrations.dask.executor import connected
from skillbench.mining.environment import EnvironmentFinder
from skillbench.models.lock import LOCK, Lock, Pin
from skillbench.models.pinning import Model
from skillbench.oracles.written.calibration import Calibrations
from skillbench.project import Project
from skillbench.runs.arms import Arm, ArmPlan
from skillbench.runs.local import (
    Deliver,
    FinishedTrial,
    LocalExecutor,
    TaskJob,
    TrialExecutor,
    Until,
    never,
)
from skillbench.runs.models import Models
from skillbench.runs.options import Manifest
from skillbench.runs.run import Run
from skillbench.storage import located
from skillbench.tasks.rules import Rule
from skillbench.tasks.suite import Suite, Task, open_history
from skillbench.tasks.task import MinedTask
from skillbench.workspace.services import require_alive
from skillbench.workspace.trees import write_tree

log = logging.getLogger(__name__)


def mining_executor(
    address: str,
    project: Project,
    history: History,
    commits: Collection[str],
    worker: Callable[[EnvironmentFinder], Callable[[Job], Result]],
) -> AbstractContextManager[Executor[Job, Result]]:
    """`commits` are those that the jobs need, and `worker` gives the function that does one."""
    repository = _SentRepository.of(project, history, commits, with_past=True)
    setup = _MiningSetup(_SentProject.of(project, [history]), repository, worker)
    alone = project.sandbox.name == "none"  # then runs of tests could disturb each other
    return connected(address, setup, alone, project.config.tests.most_at_once)


@contextmanager
def scoring_executor(
    address: str, plan: ArmPlan, run: Run, arms: Sequence[Arm]
) -> Iterator[TrialExecutor]:
    setup, limit = _ScoringSetup.of(run, plan, arms), run.project.config.tests.most_at_once
    with connected(address, setup, alone=True, limit=limit) as executor:
        in_order = _InOrder(executor)
        try:
            yield in_order
        finally:
            in_order.deliver_the_rest()


@dataclass(frozen=True)
class _SentProject:
    root: Path
    config: Config
    hidden: list[Path]  # a worker may share a disk with this machine
    forbids_shell: bool

    @classmethod
    def of(cls, project: Project, histories: Collection[History]) -> "_SentProject":
        """If this machine has a sandbox, every worker must have one."""
        config = project.config.with_sandbox(require=project.sandbox.name != "none")
        hidden = [project.suite.folder, project.out.resolve(), *(h.root for h in histories)]
        return cls(project.root.resolve(), config, hidden, not project.allows_shell)

    def open(self, suite: Suite) -> Project:
        # Paths in the config mean what they do on the client, if this machine has its folder.
        root = self.root if self.root.is_dir() else suite.folder
        return Project(root, self.config, suite, suite.folder, self.hidden, self.forbids_shell)


@dataclass(frozen=True)
class _SentRepository:
    bundle: RepoBundle
    files: Tree  # those that `tests.files` names
    tracked: list[str]  # among them

    @classmethod
    def of(
        cls, project: Project, history: History, commits: Collection[str], with_past: bool = False
    ) -> "_SentRepository":
        host = project.host(history.root)
        tracked = [path for path in host.files if path in host.tracked]
        return cls(RepoBundle.of(history, commits, with_past), host.files, tracked)

    def unpack(self, folder: Path) -> History:
        self.bundle.unpack(folder)
        write_tree(self.files, folder)
        if self.tracked:
            Git(folder).run("update-index", "--add", "-z", "--stdin", stdin="\0".join(self.tracked))
        return open_history(folder)


@dataclass(frozen=True)
class _MiningSetup(Generic[Job, Result]):
    project: _SentProject
    repository: _SentRepository
    worker: Callable[[EnvironmentFinder], Callable[[Job], Result]]

    @contextmanager
    def open(self, folder: Path) -> Iterator[Callable[[Job], Result]]:
        history = self.repository.unpack(folder / "repository")
        project = self.project.open(Suite(folder))
        require_alive(project.config.tests, project.root)
        yield self.worker(EnvironmentFinder(history, project.host(history.root)))


class _SentSuite(Suite):
    """Its tasks' repositories are the copies that were sent."""

    def __init__(self, folder: Path, histories: dict[str, History]) -> None:
        super().__init__(folder)
        self._by_task = histories

    def history_of(self, task: MinedTask) -> History:
        return self._by_task[task.id]


@dataclass(frozen=True)
class _ScoringSetup:
    """Each worker builds the run's arms itself, and must get the same ones."""

    project: _SentProject
    repositories: list[tuple[_SentRepository, list[str]]]  # each with the ids of its tasks
    tasks: Sequence[Task]
    rules: Sequence[Rule]
    calibrations: Calibrations
    plan: ArmPlan
    manifest: Manifest
    agent_models: list[str]  # the agents' models, as `--model` takes them
    pinned: list[Model]  # the judge's too
    lock: Lock

    @classmethod
    def of(cls, run: Run, plan: ArmPlan, arms: Sequence[Arm]) -> "_ScoringSetup":
        project, by_history = run.project, dict[History, list[MinedTask]]()
        for task in run.tasks:
            if isinstance(task, MinedTask):
                by_history.setdefault(project.suite.history_of(task), []).append(task)
        repositories = []
        for history, tasks in by_history.items():
            commits = {commit for task in tasks for commit in task.origin.commits}
            repository = _SentRepository.of(project, history, commits)
            repositories.append((repository, [task.id for task in tasks]))
        return cls(
            project=_SentProject.of(project, by_history),
            repositories=repositories,
            tasks=run.tasks,
            rules=run.rules,
            calibrations=run.calibrations,
            plan=plan,
            manifest=run.manifest([arm.columns() for arm in arms]),
            agent_models=[model.reference for model in run.agent_models]
            if plan.agents.need_a_model
            else [],
            pinned=run.models.pinned,
            lock=Lock.load(project.root) if run.models.pinned else Lock(),
        )

    @contextmanager
    def open(self, folder: Path) -> Iterator[Callable[[TaskJob], list[FinishedTrial]]]:
        histories: dict[str, History] = {}
        for number, (repository, task_ids) in enumerate(self.repositories):
            histories |= dict.fromkeys(task_ids, repository.unpack(folder / f"repository-{number}"))
        project = self.project.open(_SentSuite(folder, histories))
        pins = {model.name: self._pin(model, folder, n) for n, model in enumerate(self.pinned)}
        Lock(models=pins).write(folder / LOCK)
        options = self.manifest.options.model_copy(update={"models": self.agent_models})

        models, earlier = Models(folder), self.manifest
        with Run(
            project, options, self.tasks, earlier=earlier, models=models, rules=self.rules
        ) as run:
            run.calibrations = self.calibrations
            arms = self.plan.build(run)
            self._require_the_same(run, arms)
            executor = LocalExecutor(run, arms)
            builds = {model.build for model in run.models.pinned}

            def work(job: TaskJob) -> list[FinishedTrial]:
                if builds != {model.build for model in self.pinned}:
                    log.warning(
                        "A worker has another build of the engine, or other hardware, than this "
                        "machine, so its replies may differ from a local run's. Each repeat of a "
                        "task has all its arms on one worker."
                    )
                finished: list[FinishedTrial] = []
                executor.submit(job, finished.append)
                return finished

            yield work

    def _pin(self, model: Model, folder: Path, number: int) -> Pin:
        """The worker fetches the weights itself, and checks them against this pin."""
        pin, changes = self.lock.models[model.name], {}
        if pin.source.startswith("./"):
            changes["source"] = str(located(pin.source, self.project.root))
        if pin.chat_template_file:
            changes["chat_template_file"] = name = f"template-{number}.jinja"
            (folder / name).write_bytes(model.chat_template.encode())
        return pin.model_copy(update=changes)

    def _require_the_same(self, run: Run, arms: list[Arm]) -> None:
        for wanted, found in zip(self.manifest.arms, (arm.columns() for arm in arms), strict=True):
            # Versions come first, since they explain any hash that differs.
            for column in ("engine", "agent_version", *wanted):
                if column != "backend" and wanted.get(column) != found.get(column):
                    raise SkillbenchError(
                        f"The arm {wanted['arm']} would have the {column} {found[column]}, and not "
                        f"{wanted[column]}. Install there what is installed here."
                    )
        if run.judge and run.judge.sha256 != self.manifest.judge:
            raise SkillbenchError("Its judge would differ. Install there what is installed here.")


@dataclass
class _PendingJob:
    deliver: Deliver
    trials: list[FinishedTrial] | None = None  # until they arrive


class _InOrder:
    """Delivers trials in the order of a local run, whichever worker finishes first."""

    def __init__(self, executor: Executor[TaskJob, list[FinishedTrial]]) -> None:
        self._executor = executor
        self._pending = deque[_PendingJob]()
        self._backends: dict[str, str] = {}  # by arm

    def submit(self, job: TaskJob, deliver: Deliver) -> None:
        self._pending.append(_PendingJob(deliver))
        self._executor.submit(job, partial(self._arrived, self._pending[-1]))

    def wait(self, until: Until = never) -> None:
        self._executor.wait()

    def deliver_the_rest(self) -> None:
        """Those that were waiting behind a job that will now never end."""
        while self._pending:
            self._deliver_next()

    def _arrived(self, job: _PendingJob, trials: list[FinishedTrial]) -> None:
        for trial in trials:  # `compare` would take rows from two back ends for two arms
            backend = trial.machine["backend"]
            if (first := self._backends.setdefault(trial.result.trace.arm, backend)) != backend:
                raise SkillbenchError(
                    f"One worker runs the model on {first}, and another on {backend}. "
                    "Give the scheduler workers of one kind."
                )
        job.trials = trials
        while self._pending and self._pending[0].trials is not None:
            self._deliver_next()

    def _deliver_next(self) -> None:
        job = self._pending.popleft()
        for trial in job.trials or []:
            job.deliver(trial)
