"""Validate many commits at once, and stop early if the set-up is broken."""

import logging
from collections.abc import Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from functools import partial

from miners.candidates import Skipped
from skillbench.mining.builder import task_ids
from skillbench.mining.commit import Made, Order, Refusal, Workshop, WorkshopKit
from skillbench.mining.skips import Skips
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import MinedTask
from skillbench.text import count, one_line
from skillbench.workspace.host import workers

log = logging.getLogger(__name__)

PROBES = 5  # commits from across the range, which go first
NOT_TRIED = "not tried, since the set-up is broken"

Result = MinedTask | Skipped


@dataclass
class Builder:
    """Whichever machine validates a commit, its tasks are saved on this one."""

    orders: Sequence[Order]
    workshop: Workshop
    suite: Suite
    skips: Skips
    keep_going: bool
    _found: dict[str, list[Result]] = field(default_factory=dict)
    _warned: set[str] = field(default_factory=set)
    _is_here: bool = True

    def run(self, scheduler: str | None) -> list[Result]:
        probes = self._probes()
        queue = [*probes, *(order for order in self.orders if order not in probes)]
        if scheduler:
            self._is_here = False
            self._on_cluster(queue, scheduler)
        else:
            self._here(queue)
        untried = (Skipped(o.commit, NOT_TRIED) for o in queue if o.commit not in self._found)
        return [*(result for results in self._found.values() for result in results), *untried]

    def _here(self, queue: Sequence[Order]) -> None:
        host = self.workshop.prover.host
        with workers(host.settings, host.sandbox) as pool:
            jobs = {pool.submit(self.workshop.fill, order): order for order in queue}
            for job in as_completed(jobs):
                if job.cancelled():
                    continue
                self._record(jobs[job], job.result())
                if self._is_hopeless():
                    for waiting in jobs:
                        waiting.cancel()

    def _on_cluster(self, queue: Sequence[Order], address: str) -> None:
        from skillbench.integrations.dask.executor import connected

        kit = WorkshopKit.of(self.workshop, queue, self.suite.folder)
        with connected(address, kit, not kit.sandbox.require, kit.tests.most_at_once) as cluster:
            for order in queue:
                cluster.make_room()
                if self._is_hopeless():
                    break
                cluster.submit(order, partial(self._record, order))
            cluster.wait()

    def _probes(self) -> list[Order]:
        spread = {round(i * (len(self.orders) - 1) / (PROBES - 1)) for i in range(PROBES)}
        return [self.orders[index] for index in sorted(spread)]

    def _record(self, order: Order, made: Made) -> None:
        self._found[order.commit] = results = [self._keep(order, item) for item in made]
        progress = f"[{len(self._found)}/{len(self.orders)}] {order.commit[:10]}"
        log.info("%s %s", progress, "; ".join(dict.fromkeys(map(_describe, results))))
        for result in results:
            if isinstance(result, Skipped) and result.remedy and result.remedy not in self._warned:
                self._warned.add(result.remedy)
                log.warning("%s", result.remedy)

    def _keep(self, order: Order, item: MinedTask | Refusal) -> Result:
        if isinstance(item, MinedTask):
            self.suite.save(item)
            return item
        if self._is_here and not item.is_transient:  # a worker may lack what another has
            self.skips.remember(order.candidate, item.skipped)
        old = self.suite.folder / task_ids(order.commit, item.kind, self.workshop.miner)[0]
        if old.exists():
            log.warning("%s stays as it was: `skillbench check` tries it again.", old)
        return item.skipped

    def _is_hopeless(self) -> bool:
        """Whether the set-up stopped the probes, and every other commit so far."""
        if self.keep_going or any(probe.commit not in self._found for probe in self._probes()):
            return False
        return all(
            any(isinstance(r, Skipped) and r.remedy for r in results)
            and not any(isinstance(r, MinedTask) for r in results)
            for results in self._found.values()
        )


def _describe(result: Result) -> str:
    if isinstance(result, Skipped):
        detail = f" ({result.detail})" if result.detail else ""
        return one_line(f"skipped: {result.reason}{detail}", 300)
    if result.kind == "fix":
        return f"fix task, with {count(len(result.tests.fail_to_pass), 'target test')}"
    return f"{result.kind} task"
