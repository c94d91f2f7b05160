"""Validate many commits at once, save their tasks, and stop early if the set-up is broken."""

import logging
from collections.abc import Sequence, Set
from functools import partial

from miners.candidates import Skipped
from skillbench.executor import Executor
from skillbench.mining.commit import CommitJob, Refusal
from skillbench.mining.kinds import task_ids
from skillbench.mining.triage import MiningResult, SkippedCommits
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import MinedTask
from skillbench.text import count, one_line

log = logging.getLogger(__name__)

PROBES = 5  # commits from across the range, which go first
NOT_TRIED = "not tried, since the set-up is broken"

CommitExecutor = Executor[CommitJob, list[MinedTask | Refusal]]


class MiningQueue:
    """Whichever machine validates a commit, its tasks are saved on this one.

    `skipped` remembers the commits that give no task. With `try_all`, it never stops early.
    The tasks named in `deleted` are not saved.
    """

    def __init__(
        self,
        jobs: Sequence[CommitJob],
        suite: Suite,
        skipped: SkippedCommits | None,
        try_all: bool,
        deleted: Set[str],
    ) -> None:
        self._suite, self._skipped, self._try_all = suite, skipped, try_all
        self._in_order, self._deleted = jobs, deleted
        spread = {round(i * (len(jobs) - 1) / (PROBES - 1)) for i in range(PROBES)}
        self._probes = [jobs[index] for index in sorted(spread)]
        self._jobs = [*self._probes, *(job for i, job in enumerate(jobs) if i not in spread)]
        self._found: dict[str, list[MiningResult]] = {}  # by commit
        self._remedies: set[str] = set()  # those already shown
        self._is_hopeless = False

    def work_through(self, executor: CommitExecutor) -> list[MiningResult]:
        for job in self._jobs:
            if self._is_hopeless:
                break
            executor.submit(job, partial(self._record, job))
        executor.wait()
        return [
            result
            for job in self._in_order
            for result in self._found.get(job.commit, [Skipped(job.commit, NOT_TRIED)])
        ]

    def _record(self, job: CommitJob, found: list[MinedTask | Refusal]) -> None:
        found = [x for x in found if not (isinstance(x, MinedTask) and x.id in self._deleted)]
        self._found[job.commit] = results = [self._keep(job, item) for item in found]
        progress = f"[{len(self._found)}/{len(self._jobs)}] {job.commit[:10]}"
        log.info("%s %s", progress, "; ".join(dict.fromkeys(map(_describe, results))))
        for remedy in _remedies(results):
            if remedy not in self._remedies:
                self._remedies.add(remedy)
                log.warning("%s", remedy)
        has_probed = all(probe.commit in self._found for probe in self._probes)
        if has_probed and not self._try_all:
            self._is_hopeless = all(map(_blames_the_setup, self._found.values()))

    def _keep(self, job: CommitJob, item: MinedTask | Refusal) -> MiningResult:
        if isinstance(item, MinedTask):
            return self._suite.save(item)
        if self._skipped and not item.is_transient:
            self._skipped.remember(job.candidate, item.skipped)
        old = self._suite.folder / task_ids(job.commit, item.kind, job.miner)[0]
        if old.exists():
            log.warning("%s stays as it was: `skillbench check` tries it again.", old)
        return item.skipped


def _remedies(results: list[MiningResult]) -> list[str]:
    return [item.remedy for item in results if isinstance(item, Skipped) and item.remedy]


def _blames_the_setup(results: list[MiningResult]) -> bool:
    """Only a fault of the set-up comes with a remedy."""
    return bool(_remedies(results)) and not any(isinstance(item, MinedTask) for item in results)


def _describe(result: MiningResult) -> str:
    if isinstance(result, Skipped):
        detail = f" ({result.detail})" if result.detail else ""
        return one_line(f"skipped: {result.reason}{detail}", 300)
    if result.kind == "fix":
        return f"fix task, with {count(len(result.tests.fail_to_pass), 'target test')}"
    return f"{result.kind} task"
