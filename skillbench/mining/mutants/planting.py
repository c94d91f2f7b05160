"""How one function becomes a mutant, on this machine or on a cluster's worker. Nothing is saved."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from miners.candidates import Skipped
from miners.mutate.choice import copy_of
from miners.mutate.faults import faults_of
from miners.mutate.syntax import parse
from skillbench.activity import activity
from skillbench.mining.environment import EnvironmentFinder
from skillbench.mining.mutants.nearby import Nearby, NearbyTests
from skillbench.mining.mutants.statement import Example, best_first
from skillbench.tasks.task import MinedTask, Mutation, Origin, TestsOracle
from skillbench.tasks.trees import Trees, sound_trees, with_start_sha256
from skillbench.workspace.diagnosis import Rejected
from skillbench.workspace.memo import Memo
from skillbench.workspace.report import HUNG, Report, agreed
from skillbench.workspace.runners.base import Selection

MAX_TRIES = 4  # faults, for one mutant
MAX_TARGETS = 3
ROUNDS = 1  # further runs of the targets alone, on each side
WARY_ROUNDS = 8  # where chance may have a part

TAGS = ["small", "bug-fix"]
NOT_CAUGHT = "no test notices its faults"
NO_FAULT = "no small fault fits it"

# What a compiler would have refused, what breaks a module for every test, and what nobody writes.
_BROKEN = re.compile(
    r"\b(NameError|UnboundLocalError|ReferenceError|SyntaxError|IndentationError)\b|in <module>"
    r"|unsupported operand type\(s\) for -=?: '(str|bytes|list|tuple)'"
)
_CHANCE = re.compile(
    r"(?i)random|\brand|shuffle|uuid[14]|\bnow\(|\btime\.time|perf_counter|monotonic"
    r"|sleep|thread|setTimeout|\bgo func"
)


@dataclass(frozen=True)
class MutantJob:
    """A function in which to try faults until one is caught."""

    id: str  # of the task
    commit: str
    path: str
    function: str
    seed: int
    repository: str  # how the task will name it
    earlier: Sequence[Mutation] = ()  # the function's other mutants
    again: Mutation | None = None  # the only fault to try, for a task that exists

    @property
    def cluster(self) -> str:
        return f"{self.path}::{self.function}"


@dataclass(frozen=True)
class Failure:
    """Why a function gave no mutant."""

    skipped: Skipped
    is_transient: bool = False  # and so worth trying again


def mutant_worker(finder: EnvironmentFinder) -> Callable[[MutantJob], MinedTask | Failure]:
    return _Planter(finder).mutant_from


class _Planter:
    """One serves all the functions of a repository, from any thread."""

    def __init__(self, finder: EnvironmentFinder) -> None:
        self._finder, self._history = finder, finder.history
        self._by_commit, self._sound_runs = Memo(), Memo()

    def mutant_from(self, job: MutantJob) -> MinedTask | Failure:
        try:
            with activity(f"{job.cluster}: trying faults"):
                return self._first_caught(job)
        except Rejected as why:
            return Failure(Skipped(job.commit, why.reason, why.detail, why.remedy), why.transient)

    def _first_caught(self, job: MutantJob) -> MinedTask:
        sound = sound_trees(self._history, job.commit)
        source = parse(job.path, sound.after[job.path]) if job.path in sound.after else None
        if source is None or job.function not in source.functions:
            raise Rejected("its function is gone")
        tests = self._by_commit.get(job.commit, partial(NearbyTests, self._finder, job.commit))
        nearby, code = tests.of(job.path, source, job.function), source.code_of(job.function)
        if copy := copy_of(job.function, code, job.path, sound.visible):
            raise Rejected("another file has a copy of it", copy)
        proposed = [
            Mutation.model_validate(vars(fault) | {"path": job.path, "function": job.function})
            for fault in faults_of(source, job.function, job.seed)
        ]
        if not (mutations := _untried(job, proposed)[:MAX_TRIES]):
            raise Rejected(NO_FAULT)
        for mutation in mutations:
            trees = sound.with_fault(mutation)
            selection = nearby.selection if mutation == proposed[0] else nearby.wider
            examples = best_first(_noticing(trees, nearby, selection), trees, mutation)
            if examples := self._confirmed(job, _targets(examples), trees, nearby, code):
                task = _task(job, mutation, examples, nearby)
                return with_start_sha256(self._history, task)
        raise Rejected(NOT_CAUGHT)

    def _confirmed(
        self, job: MutantJob, examples: list[Example], trees: Trees, nearby: Nearby, code: bytes
    ) -> list[Example]:
        """Those that pass without the fault and fail with it, run as a grader runs them."""
        involved = [code.decode(errors="replace"), *(example.source for example in examples)]
        is_wary = any(map(_CHANCE.search, involved))
        testbed, rounds = nearby.testbed, 0
        outputs = {example.test: [example.output] for example in examples}
        while outputs and rounds < (WARY_ROUNDS if is_wary else ROUNDS):
            alone = replace(Selection.of(outputs), cpu_limit=nearby.selection.cpu_limit)
            key = job.commit, repr(testbed.spec), alone.only, rounds
            fixed = self._sound_runs.get(key, partial(testbed.test, trees.after, alone))
            faulty = testbed.test(trees.before, alone, testbed.timeout_for(fixed.seconds))
            failures = _failures(faulty)
            steady = [test for test in outputs if test in fixed.passed and test in failures]
            rounds = rounds + 1 if len(steady) == len(outputs) else 0
            outputs = {test: [*outputs[test], failures[test]] for test in steady}
            is_wary |= not rounds or any(texts[-1] != texts[0] for texts in outputs.values())
        return [replace(e, output=agreed(outputs[e.test])) for e in examples if e.test in outputs]


def _untried(job: MutantJob, mutations: list[Mutation]) -> list[Mutation]:
    """The faults that come after those of the earlier mutants. Those before were not caught."""
    if again := job.again:  # whose lines may have moved
        same = [m for m in mutations if (m.operator, m.lines) == (again.operator, again.lines)]
        return sorted(same, key=lambda mutation: abs(mutation.start - again.start))[:1]
    used = [mutation.lines for mutation in job.earlier]
    last = max((i for i, mutation in enumerate(mutations) if mutation.lines in used), default=-1)
    return mutations[last + 1 :]


def _noticing(trees: Trees, nearby: Nearby, selection: Selection) -> dict[str, str]:
    """The output of each test that the fault makes fail, nearest first."""
    testbed = nearby.testbed
    report = testbed.test(trees.before, selection, testbed.timeout_for(nearby.seconds))
    failures = _failures(report)
    if any(report.failure(test) and test not in report.seen for test in nearby.tests):
        return {}  # a file no longer loads
    found = {test: failures[test] for test in nearby.tests if test in failures}
    if any(map(_BROKEN.search, found.values())):
        return {}
    # A panic in Go ends the tests after it, so they could never be seen to fail together.
    return {test: found[test] for test in found if report.interrupted in (None, test)}


def _failures(report: Report) -> dict[str, str]:
    """There are none if the run hung or broke off."""
    is_whole = report.finished and not report.limit and HUNG not in report.failed.values()
    return report.failed if is_whole else {}


def _targets(examples: list[Example]) -> list[Example]:
    """The best, and the next from its file, which cost little more to run."""
    file = examples[0].test.partition("::")[0] if examples else ""
    others = (e for e in examples[1:] if e.test.partition("::")[0] == file)
    return [*examples[:1], *(e for e in others if not _CHANCE.search(e.source))][:MAX_TARGETS]


def _task(job: MutantJob, mutation: Mutation, examples: list[Example], nearby: Nearby) -> MinedTask:
    origin = Origin(
        repository=job.repository,
        commit=job.commit,
        parent=job.commit,
        source=[mutation.path],
        mutation=mutation,
    )
    targets = sorted(example.test for example in examples)
    return MinedTask(
        id=job.id,
        size=mutation.stop - mutation.start + len(mutation.lines),
        tags=TAGS,
        statement=examples[0].statement,
        origin=origin,
        environment=nearby.testbed.spec,
        oracle=[TestsOracle(fail_to_pass=targets, unstable=list(nearby.unstable))],
    )
