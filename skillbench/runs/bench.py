"""Do a run's trials on this machine, but for those that the cache has."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from skillbench.agents.base import TIMED_OUT
from skillbench.agents.edit.fix_bits import SHA256, fix_bits
from skillbench.models.chat import EngineError
from skillbench.oracles.base import Verdict
from skillbench.runs.arms import Arm
from skillbench.runs.cache import Entry
from skillbench.runs.fingerprints import Surveyor
from skillbench.runs.jobs import Deliver, Done, Job
from skillbench.runs.keys import Stamps, fix_bits_key, is_lasting, trial_key
from skillbench.runs.lane import Lane
from skillbench.runs.options import Options
from skillbench.runs.prepare import Scene, Stage, Stagehand, fault
from skillbench.runs.trial import Effort, Trial, attempted, concluded, graded
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees

log = logging.getLogger(__name__)

_TIMED_OUT = Verdict("error", None, TIMED_OUT.failure_mode, TIMED_OUT.detail)


class _Station:
    """One task on this machine. Each part is set up only if a trial needs it."""

    def __init__(self, task: Task, stagehand: Stagehand, surveyor: Surveyor) -> None:
        self.task, self._stagehand, self._surveyor = task, stagehand, surveyor
        self.timeouts = stagehand.sandbox.timeouts  # before anything ran for it
        self.fix_bits: dict[str, Trial] = {}
        self._needs_whole_suite = False

    def match(self, entries: Iterable[Entry]) -> None:
        """Hold fresh work to the whole suite if cached work was, however short of time we are."""
        whole = (entry for entry in entries if entry.trial.trace.regression_scope == "suite")
        if not self._needs_whole_suite and any(self.stamps.has_verdict(entry) for entry in whole):
            self._needs_whole_suite = True
            vars(self).pop("stage", None)

    @cached_property
    def trees(self) -> Trees:
        assert isinstance(self.task, MinedTask)
        return Trees.of(self._stagehand.suite.history_of(self.task), self.task)

    @cached_property
    def scene(self) -> Scene | Verdict:
        return self._stagehand.set_scene(self.task)

    @cached_property
    def stage(self) -> Stage | Verdict:
        return self._stagehand.prepare(self.task, self.scene, self._needs_whole_suite)

    @cached_property
    def stamps(self) -> Stamps:
        if isinstance(self.scene, Verdict):
            return Stamps(self._stagehand.agent)
        return Stamps.of(self.task, self.scene, self._stagehand, self._surveyor)


class Bench:
    """An `Executor`. Grading goes through `lane`, and so may overlap the next trial."""

    def __init__(
        self, arms: Sequence[Arm], stagehand: Stagehand, options: Options, lane: Lane
    ) -> None:
        self._arms, self._stagehand, self._options, self._lane = arms, stagehand, options, lane
        self._surveyor = Surveyor()
        self._station: _Station | None = None

    def run(self, job: Job, deliver: Deliver) -> None:
        station, options = self._station, self._options
        # A stage remembers its verdict on each edit, so fresh repeats need a fresh one.
        if station is None or station.task.id != job.task.id or options.no_cache:
            log.debug("%s %s: checking the task", job.position, job.task.id)
            station = self._station = _Station(job.task, self._stagehand, self._surveyor)
        station.match(job.known.values())
        for arm in self._arms:
            if arm.name in job.arms and arm.takes(job.task):
                log.debug("%s %s %s: working", job.position, job.task.id, arm.name)
                self._lane.put(partial(_deliver, job, self._started(job, station, arm), deliver))

    def wait(self) -> None:
        self._lane.wait()

    def _started(self, job: Job, station: _Station, arm: Arm) -> Callable[[], Done]:
        """Do all that needs the model. Returns the rest, which is for the lane."""
        options, backend = self._options, arm.columns().get("backend", "")
        machine = {"sandbox": self._stagehand.sandbox.name, "backend": backend}
        bits = None
        if options.wants_fix_bits and arm.can_measure(job.task):
            bits = self._fix_bits(job, station, arm)
        rest = None if options.fix_bits_only else self._attempt(job, station, arm)

        def finish() -> Done:
            done = rest() if rest else bits
            assert done is not None
            trial = done.trial.amended(arm=arm.name, agent=arm.agent.name, repeat=job.repeat)
            if bits is None:
                return replace(done, trial=trial, machine=machine)
            trial = trial.with_fix_bits_of(bits.trial.trace)
            return Done(
                trial, done.took_work or bits.took_work, done.to_cache | bits.to_cache, machine
            )

        return finish

    def _attempt(self, job: Job, station: _Station, arm: Arm) -> Callable[[], Done]:
        options, sandbox, stamps = self._options, self._stagehand.sandbox, station.stamps
        style = options.style_of(job.repeat)
        key = trial_key(job.task, arm, style, options.seed, job.repeat)
        known = entry if (entry := job.known.get(key)) and stamps.has_work(entry, arm) else None
        if known and stamps.has_verdict(known):
            return partial(Done, known.trial.amended(cached=True), took_work=False)

        stage, before = station.stage, sandbox.timeouts
        work = (
            known.trial.effort()
            if known
            else attempted(job.task, stage, arm, job.repeat, options.seed, style)
        )
        agent_waited = sandbox.timeouts > before

        def grade() -> Done:
            trial = work if isinstance(work, Trial) else graded(job.task, stage, work)
            tests_waited = sandbox.timeouts > station.timeouts
            new = stamps.entry_for(trial, arm, agent_waited=agent_waited, tests_waited=tests_waited)
            # A fresh result that can't be kept still casts doubt on the one that was.
            return Done(trial, to_cache={key: new} if new or options.no_cache else {})

        return grade

    def _fix_bits(self, job: Job, station: _Station, arm: Arm) -> Done:
        """An `ungraded` trial that holds the arm's `fix_bits`, or an `error`."""
        key = fix_bits_key(job.task, arm, self._options.style_of(job.repeat))
        if (entry := job.known.get(key)) and entry.made_with == arm.solver.build:
            return Done(entry.trial.amended(cached=True), took_work=False)
        if key not in station.fix_bits:
            station.fix_bits[key] = self._measure(job, station.trees, arm)
        trial = station.fix_bits[key]
        return Done(
            trial,
            to_cache={key: Entry(trial, arm.solver.build, None) if is_lasting(trial) else None},
        )

    def _measure(self, job: Job, trees: Trees, arm: Arm) -> Trial:
        task, solver, style = job.task, arm.solver, self._options.style_of(job.repeat)
        assert isinstance(task, MinedTask)
        assert solver.model is not None
        chat, panel = solver.model.chat, [model.chat for model in solver.panel]
        effort, started = Effort(arm.name, arm.agent.name, job.repeat, style.name), time.monotonic()
        skills, timeout = style.skill_set(arm.skill_set).skills, self._stagehand.agent.timeout
        try:
            bits = fix_bits(task, trees, chat, panel, skills, style, timeout)
        except (EngineError, TimeoutError) as error:
            verdict = fault(error) if isinstance(error, EngineError) else _TIMED_OUT
            log.warning("%s has no fix_bits in %s: %s", task.id, arm.name, verdict.detail)
            return concluded(task, effort, verdict)
        return concluded(task, effort, Verdict("ungraded", None)).amended(
            fix_bits=bits, fix_bits_sha256=SHA256, grade_seconds=time.monotonic() - started
        )


def _deliver(job: Job, finish: Callable[[], Done], deliver: Deliver) -> None:
    deliver(job, finish())
