"""Validate one commit, on this machine or on a cluster's worker. Nothing is saved."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from miners.candidates import Candidate, Skipped
from skillbench.config import SandboxSettings, TestSettings
from skillbench.integrations.dask.repository import Luggage
from skillbench.mining.builder import Maker
from skillbench.mining.environment import Prover
from skillbench.tasks.task import Kind, MinedTask, Miner, Mode
from skillbench.workspace.diagnosis import Rejected
from skillbench.workspace.host import Host
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.services import require_alive


@dataclass(frozen=True)
class Order:
    candidate: Candidate
    kinds: list[Kind]

    @property
    def commit(self) -> str:
        return self.candidate.commit.id


@dataclass(frozen=True)
class Refusal:
    kind: Kind
    skipped: Skipped
    is_transient: bool  # so it is worth trying again


Made = list[MinedTask | Refusal]


@dataclass(frozen=True)
class Workshop:
    prover: Prover
    miner: Miner
    mode: Mode
    link: str  # how tasks name the repository

    def fill(self, order: Order) -> Made:
        maker = Maker(order.candidate, self.miner, self.mode, self.link, self.prover)
        made: Made = []
        for kind in order.kinds:
            try:
                made += maker.make(kind)
            except Rejected as why:
                skipped = Skipped(order.commit, why.reason, why.detail, why.remedy, kind)
                made.append(Refusal(kind, skipped, why.transient))
        return made


@dataclass(frozen=True)
class WorkshopKit:
    """All that a worker needs to set up a workshop like this machine's."""

    luggage: Luggage
    tests: TestSettings
    sandbox: SandboxSettings
    root: Path
    private: list[Path]  # a worker may share a disk with this machine
    miner: Miner
    mode: Mode
    link: str

    @classmethod
    def of(cls, workshop: Workshop, orders: Sequence[Order], suite: Path) -> "WorkshopKit":
        history, host = workshop.prover.history, workshop.prover.host
        candidates = [order.candidate for order in orders]
        commits = {
            name for c in candidates for name in (c.commit.id, c.commit.parents[0], c.base.id)
        }
        return cls(
            Luggage.of(history, commits, host, with_past=True),
            host.settings,
            host.sandbox.settings.requiring(host.sandbox.name != "none"),
            host.root.resolve(),
            [suite, history.root],
            workshop.miner,
            workshop.mode,
            workshop.link,
        )

    @contextmanager
    def open(self, folder: Path) -> Iterator[Callable[[Order], Made]]:
        history = self.luggage.unpack(folder / "repository")
        root = self.root if self.root.is_dir() else folder
        require_alive(self.tests, root)
        sandbox = Sandbox(self.sandbox, root, [folder, *self.private])
        prover = Prover(history, Host(self.tests, sandbox, root, history.root))
        yield Workshop(prover, self.miner, self.mode, self.link).fill
