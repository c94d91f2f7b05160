"""Fill a suite with mutants: one for each function, and more only when the functions run out.

A mutant's id names a place in the suite: a function, and which of its mutants this is. A place
that is taken, or whose task was deleted, is never filled again, so that baselines last.
"""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from miners.candidates import Skipped
from miners.history import Commit, History
from miners.mutate.choice import Function, checksums_in, functions_in, recent_first
from skillbench.activity import activity
from skillbench.executor import Executor
from skillbench.mining.mutants.planting import NO_FAULT, NOT_CAUGHT, TAGS, Failure, MutantJob
from skillbench.mining.triage import MiningOptions, memory_folder
from skillbench.project import Project
from skillbench.runs.progress import VERBOSE
from skillbench.storage import digest, write_bytes
from skillbench.tasks.filters import TaskFilter
from skillbench.tasks.task import MinedTask
from skillbench.text import count, one_line, some

log = logging.getLogger(__name__)

MAX_PER_FUNCTION = 3
# Give up when the tests miss the faults of this many functions, plus two for each mutant wanted.
MIN_MISSES = 20
PROGRESS_STEP = 10  # mutants

Planted = MinedTask | Failure
MutantExecutor = Executor[MutantJob, Planted]


def mutant_id(function: Function, number: int) -> str:
    name = re.sub(r"[^\w.]", "_", function.name, flags=re.ASCII)[-60:]
    return f"mutant-{name}-{digest(function.cluster)[:6]}" + (f"-{number}" if number > 1 else "")


class MutantQueue:
    """Whichever machine validates a mutant, it is saved on this one.

    Which functions get one depends on their order alone, and not on which job ends first.
    """

    def __init__(
        self,
        project: Project,
        history: History,
        recent: Sequence[Commit],
        options: MiningOptions,
        deleted: Set[str],
        remembers: bool,
    ) -> None:
        self._suite, self._history, self._options = project.suite, history, options
        self._head, self._link = history.commit().id, project.suite.link_to(history)
        self._filter = TaskFilter(options.tags, options.paths)
        self._memory = _Memory(project, options, self._head, remembers)
        self._mutants = {t.id: t for t in self._suite.mined() if self._is_ours(t)}
        self._taken = {path.parent.name for path in self._suite.files()} | set(deleted)
        with activity("reading the code"):
            functions = functions_in(history.tree(self._head))
        self._functions, self._recent = {f.cluster: f for f in functions}, recent
        ids = {mutant_id(f, n + 1) for f in functions for n in range(MAX_PER_FUNCTION)}
        self._room = options.mutants - len(self._mutants.keys() | (ids & self._taken))
        self._misses_left = MIN_MISSES + 2 * options.mutants
        self._remedies: set[str] = set()  # those already shown
        self.skipped: dict[str, Skipped] = {}  # why functions have no mutant, by cluster

    @property
    def tasks(self) -> list[MinedTask]:
        chosen = (t for t in self._mutants.values() if self._filter.admits(t.tags, t.origin.source))
        return sorted(chosen, key=lambda task: (task.cluster, task.id))

    @property
    def commits(self) -> set[str]:
        """Those that the jobs may need."""
        return {self._head, *(task.commit for task in self.tasks if task.commit in self._history)}

    def work_through(self, executor: Callable[[], MutantExecutor]) -> None:
        """`executor` is called only once there is a job."""

        def do(jobs: list[MutantJob], record: Callable[[MutantJob, Planted], None]) -> None:
            for job in jobs:
                executor().submit(job, partial(record, job))
            executor().wait()

        if renewals := list(self._renewals()):
            do(renewals, self._record_renewal)
        if self._room <= 0:
            return
        chosen = [f for f in self._without_the_moved() if self._filter.admits(TAGS, [f.path])]
        with activity("finding the functions that recent commits touched"):
            ordered = recent_first(chosen, self._history, self._recent, self._options.seed)
        for number in range(1, MAX_PER_FUNCTION + 1):
            jobs = self._jobs(ordered, number)
            # No batch is larger than the room that is left, so every mutant of it is kept.
            while batch := list(islice(jobs, max(0, min(self._room, self._misses_left)))):
                do(batch, self._record)
        if self._room > 0 and self._misses_left <= 0:
            log.warning("Stopped planting faults, since the tests notice so few of them.")

    def _is_ours(self, task: MinedTask) -> bool:
        """A suite may hold the tasks of several repositories."""
        is_named = task.origin.repository == self._link
        return bool(task.origin.mutation) and (is_named or task.commit in self._history)

    def _without_the_moved(self) -> list[Function]:
        """Today's functions, less those that have a mutant under an earlier path or name.

        Another would start a second cluster, and the function would count twice in a verdict.
        """
        names, checksums = set(), set()
        for task in self._mutants.values():
            if (old := task.origin.mutation) and task.cluster not in self._functions:
                tree = self._history.tree(task.commit) if task.commit in self._history else {}
                names.add(old.function)
                checksums.add(checksums_in(old.path, tree.get(old.path)).get(old.function))
        return [
            function
            for function in self._functions.values()
            if function.name not in names and function.checksum not in checksums
        ]

    def _job(self, name: str, commit: str, path: str, function: str) -> MutantJob:
        return MutantJob(name, commit, path, function, self._options.seed, self._link)

    def _jobs(self, functions: Sequence[Function], number: int) -> Iterator[MutantJob]:
        """For each function's first mutant, or its second or third."""
        for function in functions:
            tasks = (self._mutants.get(mutant_id(function, n)) for n in range(1, number))
            earlier = [task.origin.mutation for task in tasks if task and task.origin.mutation]
            if (name := mutant_id(function, number)) in self._taken or len(earlier) < number - 1:
                continue
            job = replace(
                self._job(name, self._head, function.path, function.name), earlier=earlier
            )
            if skipped := self._memory.recall(name, function):
                self._skip(job, skipped)
            else:
                yield job

    def _renewals(self) -> Iterator[MutantJob]:
        """For the mutants that the options ask to validate again. Each keeps its fault."""
        options, lost = self._options, []
        for task in self.tasks:
            mutation, is_lost = task.origin.mutation, task.commit not in self._history
            if is_lost and not options.force:
                lost.append(task.id)
            elif mutation and (options.force or not options.are_met_by(task)):
                commit = self._head if is_lost else task.commit
                job = self._job(task.id, commit, mutation.path, mutation.function)
                yield replace(job, again=mutation)
        if lost:
            log.warning(
                "This clone lacks the commit of %s. Fetch it, or give --force to plant the same "
                "faults in today's code.",
                some(lost, 2),
            )

    def _record_renewal(self, job: MutantJob, found: Planted) -> None:
        if isinstance(found, MinedTask):
            self._mutants[job.id] = self._suite.save(found)
        else:
            log.warning("%s stays as it was: %s.", job.id, found.skipped.reason)

    def _record(self, job: MutantJob, found: Planted) -> None:
        if isinstance(found, Failure):
            log.log(VERBOSE, "%s: %s", job.cluster, found.skipped.reason)
            self._memory.remember(job.id, self._functions[job.cluster], found)
            self._skip(job, found.skipped)
            return
        self._mutants[job.id] = self._suite.save(found)
        self._room -= 1
        log.log(VERBOSE, "%s: %s", job.cluster, job.id)
        if len(self._mutants) % PROGRESS_STEP == 0:
            planted = count(len(self._mutants), "mutant")
            log.info("%s, of at most %s", planted, f"{self._options.mutants:,}")

    def _skip(self, job: MutantJob, skipped: Skipped) -> None:
        if not job.earlier:
            self.skipped[job.cluster] = skipped
            self._misses_left -= skipped.reason == NOT_CAUGHT
        if skipped.remedy and skipped.remedy not in self._remedies:
            self._remedies.add(skipped.remedy)
            cause = one_line(f"{skipped.reason} ({skipped.detail})", 300)
            log.warning("No fault is planted in %s: %s. %s", job.path, cause, skipped.remedy)


class _Memory:
    """The places that stayed empty, so that a second `mine` needn't run their tests."""

    def __init__(self, project: Project, options: MiningOptions, head: str, writes: bool) -> None:
        self._folder = memory_folder(project, ["mutate", options.seed])
        self._head, self._reads, self._writes = head, not options.retry, writes

    def recall(self, name: str, function: Function) -> Skipped | None:
        """Faults that were tried stay rejected. The other causes may end with any commit."""
        with suppress(OSError, ValueError, TypeError):
            path = self._folder / f"{name}-{function.checksum}.json"
            skipped = Skipped(**json.loads(path.read_bytes()))
            lasts = skipped.reason in (NOT_CAUGHT, NO_FAULT) or skipped.commit == self._head
            if self._reads and lasts:
                return skipped
        return None

    def remember(self, name: str, function: Function, failure: Failure) -> None:
        # The user can mend a fault of the set-up without changing any setting.
        if self._writes and not (failure.is_transient or failure.skipped.remedy):
            path = self._folder / f"{name}-{function.checksum}.json"
            write_bytes(path, json.dumps(vars(failure.skipped)).encode())
