"""Fill a suite with mutants: one for each function, and more only when the functions run out.

A mutant's id names a place in the suite: a function, and which of its mutants this is. A place
that is taken, or whose task was deleted, is never filled again, so that baselines last.
"""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import islice

from miners.candidates import Skipped
from miners.history import Commit, History
from miners.mutate.choice import Function, functions_to_mutate
from miners.mutate.faults import faults_of
from miners.mutate.syntax import parse
from skillbench.activity import activity
from skillbench.executor import Executor
from skillbench.mining.mutants.planting import NOT_CAUGHT, TAGS, Failure, MutantJob
from skillbench.mining.triage import MiningOptions, memory_folder
from skillbench.project import Project
from skillbench.storage import digest, write_bytes
from skillbench.tasks.filters import TaskFilter
from skillbench.tasks.task import MinedTask, Mutation
from skillbench.text import count, one_line, some

log = logging.getLogger(__name__)

MAX_PER_FUNCTION = 3
MAX_TRIES = 4  # faults, for one mutant
# Give up when the tests miss the faults of this many functions, plus two for each mutant wanted.
MIN_MISSES = 20
PROGRESS_STEP = 10  # mutants

NO_FAULT = "no small fault fits it"

MutantExecutor = Executor[MutantJob, MinedTask | Failure]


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
        with activity("finding the functions that recent commits touched"):
            self._functions = functions_to_mutate(history, self._head, recent, options.seed)
        ids = {mutant_id(f, n + 1) for f in self._functions for n in range(MAX_PER_FUNCTION)}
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
        """`executor` is called only once there is a test to run."""
        for job in self._renewals():
            executor().submit(job, partial(self._record_renewal, job))
            executor().wait()
        for number in range(1, MAX_PER_FUNCTION + 1):
            jobs = self._jobs(number)
            while batch := list(islice(jobs, max(0, min(self._room, self._misses_left)))):
                for job in batch:
                    executor().submit(job, partial(self._record, job, number))
                executor().wait()
        if self._room > 0 and self._misses_left <= 0:
            log.warning("Stopped planting faults, since the tests notice so few of them.")

    def _is_ours(self, task: MinedTask) -> bool:
        """A suite may hold the tasks of several repositories."""
        is_named = task.origin.repository == self._link
        return bool(task.origin.mutation) and (is_named or task.commit in self._history)

    def _jobs(self, number: int) -> Iterator[MutantJob]:
        """For each function's first mutant, or its second or third."""
        for function in self._functions:
            name = mutant_id(function, number)
            earlier = [self._mutants.get(mutant_id(function, n)) for n in range(1, number)]
            if name in self._taken or not all(earlier):
                continue
            if not self._filter.admits(TAGS, [function.path]):
                continue
            if skipped := self._memory.recall(name, function):
                self._skip(function, number, skipped)
            elif mutations := self._untried(function, list(filter(None, earlier))):
                yield MutantJob(name, self._head, function, mutations[:MAX_TRIES], self._link)
            else:
                self._skip(function, number, Skipped(self._head, NO_FAULT))

    def _untried(self, function: Function, earlier: list[MinedTask]) -> list[Mutation]:
        """The faults that come after those of the `earlier` mutants. The rest were not caught."""
        source = parse(function.path, self._history.tree(self._head)[function.path])
        mutations = [
            Mutation.model_validate(
                vars(fault) | {"path": function.path, "function": function.name}
            )
            for fault in (faults_of(source, function.name, self._options.seed) if source else [])
        ]
        used = [task.origin.mutation.lines for task in earlier if task.origin.mutation]
        last = max(
            (i for i, mutation in enumerate(mutations) if mutation.lines in used), default=-1
        )
        return mutations[last + 1 :]

    def _renewals(self) -> Iterator[MutantJob]:
        """For the mutants that the options ask to validate again. Each keeps its fault."""
        today, lost = {function.cluster: function for function in self._functions}, []
        for task in self.tasks:
            mutation = task.origin.mutation
            assert mutation is not None
            if task.commit in self._history:
                if self._options.force or not self._options.are_met_by(task):
                    function = Function(mutation.path, mutation.function, "")
                    yield MutantJob(task.id, task.commit, function, [mutation], self._link)
            elif not self._options.force:
                lost.append(task.id)
            elif function := today.get(task.cluster):
                same = [m for m in self._untried(function, []) if m.lines == mutation.lines]
                yield MutantJob(task.id, self._head, function, same[:1], self._link)
        if lost:
            log.warning(
                "This clone lacks the commit of %s. Fetch it, or give --force to plant the same "
                "faults in today's code.",
                some(lost, 2),
            )

    def _record_renewal(self, job: MutantJob, found: MinedTask | Failure) -> None:
        if isinstance(found, MinedTask):
            self._mutants[job.id] = self._suite.save(found)
        else:
            log.warning("%s stays as it was: %s.", job.id, found.skipped.reason)

    def _record(self, job: MutantJob, number: int, found: MinedTask | Failure) -> None:
        if isinstance(found, Failure):
            log.log(logging.INFO - 5, "%s: %s", job.function.cluster, found.skipped.reason)
            self._memory.remember(job.id, job.function, found)
            self._skip(job.function, number, found.skipped)
            return
        self._mutants[job.id] = self._suite.save(found)
        self._room -= 1
        log.log(logging.INFO - 5, "%s: %s", job.function.cluster, job.id)
        if len(self._mutants) % PROGRESS_STEP == 0:
            planted = count(len(self._mutants), "mutant")
            log.info("%s, of at most %s", planted, f"{self._options.mutants:,}")

    def _skip(self, function: Function, number: int, skipped: Skipped) -> None:
        if number == 1:
            self.skipped[function.cluster] = skipped
            self._misses_left -= skipped.reason == NOT_CAUGHT
        if skipped.remedy and skipped.remedy not in self._remedies:
            self._remedies.add(skipped.remedy)
            cause = one_line(f"{skipped.reason} ({skipped.detail})", 300)
            log.warning("No fault is planted in %s: %s. %s", function.path, cause, skipped.remedy)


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
            if self._reads and (skipped.reason == NOT_CAUGHT or skipped.commit == self._head):
                return skipped
        return None

    def remember(self, name: str, function: Function, failure: Failure) -> None:
        # The user can mend a fault of the set-up without changing any setting.
        if self._writes and not (failure.is_transient or failure.skipped.remedy):
            path = self._folder / f"{name}-{function.checksum}.json"
            write_bytes(path, json.dumps(vars(failure.skipped)).encode())
