"""`score` on a cluster: each worker builds the run's arms itself, and must get the same ones."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from miners.history import History
from skillbench.config import Config
from skillbench.errors import SkillbenchError
from skillbench.integrations.dask.executor import Cluster, connected
from skillbench.integrations.dask.repository import Luggage
from skillbench.models.lock import LOCK, Lock, Pin
from skillbench.models.pinning import Model
from skillbench.runs.arms import Arm, build_arms
from skillbench.runs.bench import Bench
from skillbench.runs.crew import Crew, Solver
from skillbench.runs.jobs import Deliver, Done, Executor, Job
from skillbench.runs.lane import Lane
from skillbench.runs.models import Models
from skillbench.runs.options import Manifest
from skillbench.runs.prepare import Stagehand
from skillbench.skills.sets import SkillSet
from skillbench.storage import located
from skillbench.tasks.suite import Suite, Task
from skillbench.tasks.task import MinedTask
from skillbench.workspace.sandbox import Sandbox

if TYPE_CHECKING:
    from skillbench.runs.run import Run

log = logging.getLogger(__name__)


class _ShippedSuite(Suite):
    def __init__(self, folder: Path, histories: dict[str, History]) -> None:
        super().__init__(folder)
        self._by_task = histories

    def history_of(self, task: MinedTask) -> History:
        return self._by_task[task.id]


@dataclass(frozen=True)
class ScoreKit:
    config: Config
    root: Path
    crew: Crew
    skill_sets: Sequence[SkillSet]
    manifest: Manifest
    names: list[str]  # of the arms' models, as `--model` takes them
    models: list[Model]  # the pinned ones, the judge's among them
    lock: Lock
    needs_sandbox: bool
    repositories: list[tuple[list[str], Luggage]]  # each with the ids of its tasks

    @classmethod
    def of(
        cls,
        run: "Run",
        crew: Crew,
        skill_sets: Sequence[SkillSet],
        solvers: Sequence[Solver],
        manifest: Manifest,
        engines: Models,
        stagehand: Stagehand,
    ) -> "ScoreKit":
        names = [solver.model.reference for solver in solvers if solver.model]
        plan = (run.config, run.root.resolve(), crew, skill_sets, manifest)
        models = (names, engines.pinned, Lock.load(run.root) if engines.pinned else Lock())
        return cls(*plan, *models, stagehand.sandbox.name != "none", _luggage(run.tasks, stagehand))

    @contextmanager
    def open(self, folder: Path) -> Iterator[Callable[[Job], list[Done]]]:
        histories: dict[str, History] = {}
        for number, (task_ids, luggage) in enumerate(self.repositories):
            histories |= dict.fromkeys(task_ids, luggage.unpack(folder / f"repository-{number}"))
        # Paths in the config mean what they do on the client, if this machine has its folder.
        root = self.root if self.root.is_dir() else folder
        config, manifest = self.config, self.manifest
        sandbox = Sandbox(config.sandbox.requiring(self.needs_sandbox), root, [folder])
        suite, seconds = _ShippedSuite(folder, histories), manifest.suite_timeout
        stagehand = Stagehand(suite, config.tests, sandbox, root, seconds, config.agent)
        pins = {model.name: self._pin(model, folder, n) for n, model in enumerate(self.models)}
        Lock(models=pins).write(folder / LOCK)

        with Models(folder) as engines:
            solvers = self.crew.hire(engines, stagehand, self.names)
            arms = build_arms(solvers, self.skill_sets, manifest.options)
            if manifest.judge:
                stagehand.judge = engines.judge(manifest.options.judge)
            self._require_the_same(arms, stagehand)
            bench = Bench(arms, stagehand, manifest.options, Lane())
            builds = {model.build for model in engines.pinned}

            def work(job: Job) -> list[Done]:
                if builds != {model.build for model in self.models}:
                    log.warning(
                        "A worker has another build of the engine, or other hardware, than this "
                        "machine, so its replies may differ from a local run's. Each repeat of a "
                        "task has all its arms on one worker."
                    )
                found: list[Done] = []
                bench.run(job, lambda _, done: found.append(done))
                return found

            yield work

    def _pin(self, model: Model, folder: Path, number: int) -> Pin:
        """The worker fetches the weights itself, and is held to this pin's hash of them."""
        pin, changes = self.lock.models[model.name], {}
        if pin.source.startswith("./"):
            changes["source"] = str(located(pin.source, self.root))
        if pin.chat_template_file:
            changes["chat_template_file"] = name = f"template-{number}.jinja"
            (folder / name).write_bytes(model.chat_template.encode())
        return pin.model_copy(update=changes)

    def _require_the_same(self, arms: list[Arm], stagehand: Stagehand) -> None:
        for wanted, found in zip(self.manifest.arms, (arm.columns() for arm in arms), strict=True):
            for column in ("engine", "agent_version", *wanted):
                if column != "backend" and wanted.get(column) != found.get(column):
                    raise SkillbenchError(
                        f"The arm {wanted['arm']} would have the {column} {found[column]}, and not "
                        f"{wanted[column]}. Install there what is installed here."
                    )
        if stagehand.judge and stagehand.judge.sha256 != self.manifest.judge:
            raise SkillbenchError("Its judge would differ. Install there what is installed here.")


def _luggage(tasks: Sequence[Task], stagehand: Stagehand) -> list[tuple[list[str], Luggage]]:
    groups: dict[History, list[MinedTask]] = {}
    for task in (task for task in tasks if isinstance(task, MinedTask)):
        groups.setdefault(stagehand.suite.history_of(task), []).append(task)
    return [
        (
            [task.id for task in own],
            Luggage.of(
                history, {c for t in own for c in t.origin.commits}, stagehand.host_for(own[0])
            ),
        )
        for history, own in groups.items()
    ]


@dataclass
class _Turn:
    job: Job
    deliver: Deliver
    done: list[Done] | None = None


@dataclass
class _Remote:
    """An `Executor` that delivers in the order of a local run, whichever worker is first."""

    cluster: Cluster[Job, list[Done]]
    turns: deque[_Turn] = field(default_factory=deque)
    backends: dict[str, str] = field(default_factory=dict)  # by arm

    def run(self, job: Job, deliver: Deliver) -> None:
        def arrived(done: list[Done]) -> None:
            self._require_one_backend(done)
            turn.done = done
            while self.turns and self.turns[0].done is not None:
                self._deliver(self.turns.popleft())

        self.turns.append(turn := _Turn(job, deliver))
        self.cluster.submit(job, arrived)
        self.cluster.make_room()

    def wait(self) -> None:
        self.cluster.wait()

    def salvage(self) -> None:
        """Deliver what was waiting for a job that will now never end."""
        while self.turns:
            self._deliver(self.turns.popleft())

    def _require_one_backend(self, found: list[Done]) -> None:
        """Rows from two back ends are of two set-ups, and would not be compared as one arm."""
        for arm, backend in ((done.trial.trace.arm, done.machine["backend"]) for done in found):
            if (first := self.backends.setdefault(arm, backend)) != backend:
                raise SkillbenchError(
                    f"One worker runs the model on {first}, and another on {backend}. "
                    "Give the scheduler workers of one kind."
                )

    def _deliver(self, turn: _Turn) -> None:
        for done in turn.done or []:
            turn.deliver(turn.job, done)


@contextmanager
def remote(address: str, kit: ScoreKit) -> Iterator[Executor]:
    with connected(address, kit, alone=True, limit=kit.config.tests.most_at_once) as cluster:
        executor = _Remote(cluster)
        try:
            yield executor
        finally:
            executor.salvage()
