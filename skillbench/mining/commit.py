"""How one commit becomes tasks, on this machine or on a cluster's worker. Nothing is saved here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from miners.candidates import Candidate, Skipped
from miners.registry import MINERS
from skillbench.activity import activity
from skillbench.errors import once
from skillbench.mining import kinds
from skillbench.mining.environment import EnvironmentFinder
from skillbench.mining.validation import validate_change
from skillbench.tasks.task import Kind, MinedTask, Mode, Origin
from skillbench.tasks.trees import Trees, with_start_sha256
from skillbench.workspace.diagnosis import Rejected


@dataclass(frozen=True)
class CommitJob:
    """A change that a miner found, and the tasks that are wanted from it."""

    candidate: Candidate
    kinds: list[Kind]
    repository: str  # how the tasks will name it
    miner: str = "replay"
    mode: Mode = "tests"  # whether a `fix`'s statement shows the failing tests

    @property
    def commit(self) -> str:
        return self.candidate.commit.id


@dataclass(frozen=True)
class Refusal:
    """Why a commit gave no task of one kind."""

    kind: Kind
    skipped: Skipped
    is_transient: bool  # and so worth trying again


def commit_worker(finder: EnvironmentFinder) -> Callable[[CommitJob], list[MinedTask | Refusal]]:
    def work(job: CommitJob) -> list[MinedTask | Refusal]:
        with activity(f"{job.commit[:10]}: running its tests"):
            return tasks_from_commit(finder, job)

    return work


def tasks_from_commit(finder: EnvironmentFinder, job: CommitJob) -> list[MinedTask | Refusal]:
    """Undo the change, find the tests that notice, and write a task of each kind around them."""
    candidate, origin = job.candidate, _origin_of(job)

    # Two trees with the same tests: one with the change to the source, and one without.
    trees = Trees.build(finder.history, origin)
    if given := [path for path in origin.source if path in trees.given]:  # then the agent sees them
        source = [path for path in origin.source if path not in given]
        if not source:
            why = Skipped(job.commit, "no source change", f"{given[0]} belongs to the tests")
            return [Refusal(kind, replace(why, kind=kind), False) for kind in job.kinds]
        candidate = replace(candidate, source=source, tests=candidate.tests + given)
        origin = origin.model_copy(update={"source": source, "given": given})
        trees = Trees.build(finder.history, origin)
    change = kinds.Change(candidate, origin, trees, job.miner, job.mode)

    # An environment in which the tests run, and the tests that fail without the change and pass
    # with it, every time. This is the slow step, so the kinds share it.
    check = partial(validate_change, trees, candidate.source)
    validate = once(partial(finder.find, candidate, trees, candidate.selections, check), Rejected)

    found: list[MinedTask | Refusal] = []
    for kind in job.kinds:
        try:
            if kind == "refactor":  # the opposite case: no test may notice the change
                tasks = kinds.refactor_tasks(change, finder)
            else:
                kinds.require_suitable(change, kind)
                testbed, tests = validate()
                tasks = kinds.BUILDERS[kind](change, testbed, tests)
            found += [with_start_sha256(finder.history, task) for task in tasks]
        except Rejected as why:
            skipped = Skipped(job.commit, why.reason, why.detail, why.remedy, kind)
            found.append(Refusal(kind, skipped, why.transient))
    return found


def _origin_of(job: CommitJob) -> Origin:
    candidate = job.candidate
    return Origin(
        repository=job.repository,
        commit=job.commit,
        parent=candidate.commit.parents[0],
        base=candidate.base.id if MINERS[job.miner].starts_from_head else None,
        source=candidate.source,
        docs=candidate.docs,
        renamed=candidate.renamed,
        patch=candidate.patch,
    )
