"""Run trials on this machine, taking from the cache what it has."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol

from skillbench.activity import activity
from skillbench.agents.base import TIMED_OUT
from skillbench.agents.edit import fix_bits
from skillbench.cpus import usable_cpus
from skillbench.errors import TrialError
from skillbench.executor import Executor, in_threads
from skillbench.locks import Lock
from skillbench.oracles.base import Verdict
from skillbench.runs.arms import Arm
from skillbench.runs.cache import CacheEntry
from skillbench.runs.keys import (
    CacheValidity,
    fix_bits_key,
    is_cacheable,
    trial_key,
)
from skillbench.runs.prepare import PreparedTask
from skillbench.runs.results import TrialResult
from skillbench.runs.run import Run
from skillbench.runs.trial import Solve, Step, Trial, from_saved, result_of, run_trial
from skillbench.storage import digest
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt
from skillbench.tasks.trees import Trees
from skillbench.workspace.trees import contents

log = logging.getLogger(__name__)

# Attempts that may wait while the model works. An interruption loses them.
MAX_UNGRADED, MAX_UNGRADED_SAMPLES = 2, 24


@dataclass(frozen=True)
class TaskJob:
    """Some repeats of one task. Its arms stay together, to share a machine and a prompt's start."""

    task: Task
    trials: list[tuple[str, int]]  # each one's arm and repeat
    cached: Mapping[str, CacheEntry]  # what the cache has for it, by key


@dataclass(frozen=True)
class FinishedTrial:
    result: TrialResult
    to_cache: dict[str, CacheEntry | None] = field(default_factory=dict)  # None removes the entry
    machine: dict[str, str] = field(default_factory=dict)  # the columns that say where it ran


Deliver = Callable[[FinishedTrial], None]
Until = Callable[[], bool]


def never() -> bool:
    return False


class TrialExecutor(Protocol):
    """An `Executor` of trials, which can be asked to wait for only as many as are needed."""

    def submit(self, job: TaskJob, deliver: Deliver) -> None: ...

    def wait(self, until: Until = never) -> None:
        """Return when every trial has been delivered, or perhaps as soon as `until` is true."""


class CurrentTask:
    """What the trials of one task share. Each part is worked out only if a trial needs it."""

    def __init__(self, task: Task, run: Run) -> None:
        self.task, self._run = task, run
        self.setup = run.setup(task)
        self.lock = Lock()  # for its grader, if trials run side by side
        self.earlier_timeouts = run.sandbox.timeouts
        self.with_slow_commands: set[str] = set()  # the ids of trials in which one timed out
        self.fix_bits: dict[str, TrialResult] = {}  # by key

    @cached_property
    def validity(self) -> CacheValidity:
        with activity(f"{self.task.id}: checking the task"):
            return CacheValidity.of(self.setup, self._run)


class LocalExecutor:
    """A `TrialExecutor`. With `grading`, a trial is graded while the model works on the next."""

    def __init__(
        self, run: Run, arms: Sequence[Arm], grading: Executor[Step, None] | None = None
    ) -> None:
        self._run, self._options, self._arms, self._grading = run, run.options, arms, grading
        self._current: CurrentTask | None = None

    def submit(self, job: TaskJob, deliver: Deliver) -> None:
        current = self._turn_to(job)
        arms = {arm.name: arm for arm in self._arms if arm.takes(job.task)}
        for name, repeat in job.trials:
            arm, variant = arms[name], self._options.style_of(repeat).name
            trial = Trial(job.task, name, arm.agent.name, repeat, variant)
            bits = None
            if self._options.wants_fix_bits and arm.has_fix_bits_on(job.task):
                bits = self._fix_bits(trial, arm, current, job.cached)
            deliver_row = partial(self._deliver_row, deliver, trial, arm, bits)
            if bits and self._options.fix_bits_only:
                self._later(partial(deliver_row, bits))
            else:
                self._run_or_reuse(trial, arm, current, job.cached, deliver_row)

    def wait(self, until: Until = never) -> None:
        if self._grading:
            self._grading.wait()

    def _turn_to(self, job: TaskJob) -> CurrentTask:
        current = self._current
        # A grader remembers its verdict on each edit, so --no-cache needs a new one each time.
        if current is None or current.task.id != job.task.id or self._options.no_cache:
            current = self._current = CurrentTask(job.task, self._run)
        # Cached and new work must be held to the same tests.
        if any(map(current.validity.needs_whole_suite, job.cached.values())):
            current.setup.require_whole_suite()
        return current

    def _run_or_reuse(
        self,
        trial: Trial,
        arm: Arm,
        current: CurrentTask,
        cached: Mapping[str, CacheEntry],
        deliver: Deliver,
    ) -> None:
        options, validity = self._options, current.validity
        key = trial_key(trial.task, arm, options.style_of(trial.repeat), options.seed, trial.repeat)
        solve: Solve = partial(self._attempt, trial, arm, current)
        if (entry := cached.get(key)) and validity.has_work(entry, arm):
            if validity.has_verdict(entry):
                self._later(partial(deliver, _copy_of(entry)))
                return
            saved, solve = from_saved(trial.task, entry.result)
            trial = replace(saved, arm=trial.arm, agent=trial.agent)

        def record(result: TrialResult) -> None:
            new = validity.entry_for(
                result,
                arm,
                command_timed_out=trial.trial_id in current.with_slow_commands,
                tests_timed_out=self._run.sandbox.timeouts > current.earlier_timeouts,
            )
            # --no-cache drops the old entry even if there is no new one to keep.
            deliver(FinishedTrial(result, to_cache={key: new} if new or options.no_cache else {}))

        self._start(trial, arm, current, solve, record)

    def _start(
        self,
        trial: Trial,
        arm: Arm,
        current: CurrentTask,
        solve: Solve,
        record: Callable[[TrialResult], None],
    ) -> None:
        run_trial(trial, current.setup, solve, record, self._later)

    def _attempt(
        self, trial: Trial, arm: Arm, current: CurrentTask, prepared: PreparedTask
    ) -> Attempt:
        timeouts = self._run.sandbox.timeouts
        attempt = arm.attempt(prepared, self._options, trial.repeat)
        if self._run.sandbox.timeouts > timeouts:
            current.with_slow_commands.add(trial.trial_id)
        return attempt

    def _later(self, step: Step) -> None:
        if self._grading:
            self._grading.submit(step, lambda _: None)
        else:
            step()

    def _deliver_row(
        self,
        deliver: Deliver,
        trial: Trial,
        arm: Arm,
        bits: FinishedTrial | None,
        finished: FinishedTrial,
    ) -> None:
        """A cached result may have been made under other names, so it is given this trial's."""
        result = finished.result.amended(arm=trial.arm, agent=trial.agent, repeat=trial.repeat)
        machine = {"sandbox": self._run.sandbox.name, "backend": arm.columns().get("backend", "")}
        if bits:
            result = result.with_fix_bits_of(bits.result.trace)
            finished = FinishedTrial(result, finished.to_cache | bits.to_cache)
        deliver(replace(finished, result=result, machine=machine))

    def _fix_bits(
        self, trial: Trial, arm: Arm, current: CurrentTask, cached: Mapping[str, CacheEntry]
    ) -> FinishedTrial:
        """An `ungraded` result that holds the arm's `fix_bits`, or an `error`."""
        key = fix_bits_key(trial.task, arm, self._options.style_of(trial.repeat))
        try:
            trees = current.setup.trees()
        except TrialError as error:
            return FinishedTrial(result_of(trial, Verdict.of_error(error)))
        work_key = digest(arm.engine_build, contents(trees.visible))
        if (entry := cached.get(key)) and entry.work_key == work_key:
            return _copy_of(entry)
        if key not in current.fix_bits:
            current.fix_bits[key] = self._measure_fix_bits(trial, arm, trees)
        result = current.fix_bits[key]
        new = CacheEntry(result, work_key, None) if is_cacheable(result) else None
        return FinishedTrial(result, to_cache={key: new})

    def _measure_fix_bits(self, trial: Trial, arm: Arm, trees: Trees) -> TrialResult:
        task, model, style = trial.task, arm.solver.model, self._options.style_of(trial.repeat)
        assert isinstance(task, MinedTask)
        assert model is not None
        panel = [other.chat for other in arm.solver.panel]
        skills, timeout = (
            style.skill_set(arm.skill_set).skills,
            self._run.project.config.agent.timeout,
        )
        started = time.monotonic()
        try:
            with activity(f"{task.id} {arm.name}: measuring fix_bits"):
                bits = fix_bits.fix_bits(task, trees, model.chat, panel, skills, style, timeout)
        except TrialError as error:
            verdict = Verdict.of_error(error)
        except TimeoutError:
            verdict = Verdict("error", None, TIMED_OUT.failure_mode, TIMED_OUT.detail)
        else:
            seconds = time.monotonic() - started
            result = result_of(trial, Verdict("ungraded", None))
            return result.amended(
                fix_bits=bits, fix_bits_sha256=fix_bits.SHA256, grade_seconds=seconds
            )
        log.warning("%s has no fix_bits in %s: %s", task.id, arm.name, verdict.detail)
        return result_of(trial, verdict)


def _copy_of(entry: CacheEntry) -> FinishedTrial:
    return FinishedTrial(entry.result.amended(cached=True))


@contextmanager
def local_executor(run: Run, arms: Sequence[Arm]) -> Iterator[LocalExecutor]:
    if not _can_grade_meanwhile(run, arms):
        yield LocalExecutor(run, arms)
        return
    queued = MAX_UNGRADED_SAMPLES if all(arm.has_cheap_repeats for arm in arms) else MAX_UNGRADED
    with in_threads(_call, 1, run.sandbox.cancel, queued) as grading:
        yield LocalExecutor(run, arms, grading)


def _call(step: Step) -> None:
    step()


def _can_grade_meanwhile(run: Run, arms: Sequence[Arm]) -> bool:
    tests = run.project.config.tests
    if run.options.repair or run.judge:  # a repair needs the grader, and a judge needs the engine
        return False
    if run.sandbox.name == "none" or tests.reaches_out or tests.jobs == 1:
        return False  # an agent's commands and the tests could disturb each other
    return any(arm.solver.model for arm in arms) and usable_cpus() > 1
