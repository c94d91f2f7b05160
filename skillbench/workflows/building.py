"""Validate many commits at once, and stop early if the set-up is broken."""

import logging
from collections.abc import Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass

from miners.candidates import Candidate, Skipped
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import Kind, MinedTask, Miner, Mode
from skillbench.text import count, one_line
from skillbench.workflows.making import Maker, task_ids
from skillbench.workflows.proving import Prover
from skillbench.workflows.skips import Skips
from skillbench.workspace.diagnosis import Rejected
from skillbench.workspace.host import workers

log = logging.getLogger(__name__)

PROBES = 5  # commits from across the range, which go first
NOT_TRIED = "not tried, since the set-up is broken"

Result = MinedTask | Skipped


@dataclass(frozen=True)
class Order:
    candidate: Candidate
    kinds: list[Kind]


@dataclass
class Builder:
    suite: Suite
    prover: Prover
    miner: Miner
    mode: Mode
    skips: Skips
    keep_going: bool

    def run(self, orders: Sequence[Order]) -> list[Result]:
        spread = {round(i * (len(orders) - 1) / (PROBES - 1)) for i in range(PROBES)}
        queue = [orders[i] for i in sorted(range(len(orders)), key=lambda i: i not in spread)]
        probes = {orders[i].candidate.commit.id for i in spread}
        found: dict[str, list[Result]] = {}
        warned: set[str] = set()
        host = self.prover.host
        with workers(host.settings, host.sandbox) as pool:
            jobs = {pool.submit(self._fill, order): order.candidate.commit.id for order in queue}
            for job in as_completed(jobs):
                if job.cancelled():
                    continue
                found[jobs[job]] = results = job.result()
                progress = f"[{len(found)}/{len(jobs)}] {jobs[job][:10]}"
                log.info("%s %s", progress, "; ".join(dict.fromkeys(map(_describe, results))))
                _warn_once(results, warned)
                if probes <= found.keys() and _is_hopeless(found) and not self.keep_going:
                    for waiting in jobs:
                        waiting.cancel()
        untried = (Skipped(commit, NOT_TRIED) for commit in jobs.values() if commit not in found)
        return [*(result for results in found.values() for result in results), *untried]

    def _fill(self, order: Order) -> list[Result]:
        candidate, results = order.candidate, list[Result]()
        link = self.suite.link_to(self.prover.history)
        maker = Maker(candidate, self.miner, self.mode, link, self.prover)
        for kind in order.kinds:
            try:
                for task in maker.make(kind):
                    self.suite.save(task)
                    results.append(task)
            except Rejected as why:
                skipped = Skipped(candidate.commit.id, why.reason, why.detail, why.remedy, kind)
                if not why.transient:
                    self.skips.remember(candidate, skipped)
                results.append(skipped)
                old = self.suite.folder / task_ids(candidate.commit.id, kind, self.miner)[0]
                if old.exists():
                    log.warning("%s stays as it was: `skillbench check` tries it again.", old)
        return results


def _is_hopeless(found: dict[str, list[Result]]) -> bool:
    """Whether the set-up stopped every commit so far."""
    return all(
        any(isinstance(r, Skipped) and r.remedy for r in results)
        and not any(isinstance(r, MinedTask) for r in results)
        for results in found.values()
    )


def _warn_once(results: list[Result], warned: set[str]) -> None:
    for result in results:
        if isinstance(result, Skipped) and result.remedy and result.remedy not in warned:
            warned.add(result.remedy)
            log.warning("%s", result.remedy)


def _describe(result: Result) -> str:
    if isinstance(result, Skipped):
        detail = f" ({result.detail})" if result.detail else ""
        return one_line(f"skipped: {result.reason}{detail}", 300)
    if result.kind == "fix":
        return f"fix task, with {count(len(result.tests.fail_to_pass), 'target test')}"
    return f"{result.kind} task"
