"""Do a run's trials on this machine, but for those that the cache has."""

import logging
import time
from collections.abc import Sequence
from functools import cached_property, partial

from skillbench.agents.likelihood import SHA256, fix_bits
from skillbench.models.chat import EngineError
from skillbench.oracles.base import Verdict
from skillbench.runs.arms import Arm
from skillbench.runs.cache import Entry
from skillbench.runs.fingerprints import Surveyor
from skillbench.runs.jobs import Deliver, Done, Job
from skillbench.runs.keys import Stamps, fix_bits_key, trial_key
from skillbench.runs.lane import Lane
from skillbench.runs.options import Options
from skillbench.runs.stage import Scene, Stage, Stagehand, fault
from skillbench.runs.trial import Effort, Trial, attempted, concluded, graded
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees

log = logging.getLogger(__name__)

_TIMED_OUT = Verdict("error", None, "agent timed out", "Raise `agent.timeout` in the config.")


class _Station:
    """One task on this machine. Each part is set up only if a trial needs it."""

    def __init__(self, task: Task, stagehand: Stagehand, surveyor: Surveyor) -> None:
        self.task, self._stagehand, self._surveyor = task, stagehand, surveyor
        self.timeouts = stagehand.sandbox.timeouts  # before anything ran for it
        self.fix_bits: dict[str, Trial] = {}

    @cached_property
    def trees(self) -> Trees:
        assert isinstance(self.task, MinedTask)
        return Trees.of(self._stagehand.suite.history_of(self.task), self.task)

    @cached_property
    def scene(self) -> Scene | Verdict:
        return self._stagehand.set_scene(self.task)

    @cached_property
    def stage(self) -> Stage | Verdict:
        return self._stagehand.prepare(self.task, self.scene)

    @cached_property
    def stamps(self) -> Stamps:
        if isinstance(self.scene, Verdict):
            return Stamps(self._stagehand, None, None)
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
        for arm in self._arms:
            if arm.name in job.arms and arm.takes(job.task):
                log.debug("%s %s %s: working", job.position, job.task.id, arm.name)
                self._try(job, station, arm, deliver)

    def wait(self) -> None:
        self._lane.wait()

    def _try(self, job: Job, station: _Station, arm: Arm, deliver: Deliver) -> None:
        options, sandbox = self._options, self._stagehand.sandbox
        style, to_cache = options.style_of(job.repeat), dict[str, Entry]()
        machine = {"sandbox": sandbox.name, "backend": arm.columns().get("backend", "")}
        measured = None
        if options.wants_fix_bits and arm.can_measure(job.task):
            measured = self._measured(job, station, arm, to_cache)

        def finish(trial: Trial) -> None:
            trial = trial.amended(arm=arm.name, agent=arm.agent.name, repeat=job.repeat)
            trial = trial.with_fix_bits_of(measured.trace) if measured else trial
            deliver(job, Done(trial, machine, to_cache))

        if measured and options.fix_bits_only:
            return self._lane.put(partial(finish, measured))

        key = trial_key(job.task, arm, style, options.seed, job.repeat)
        made_with, graded_with = station.stamps.made_with(arm), station.stamps.graded_with
        work: Effort | Trial
        if (entry := job.known.get(key)) and entry.made_with == made_with:
            if graded_with and entry.graded_with == graded_with:
                return self._lane.put(partial(finish, entry.trial.amended(cached=True)))
            work = entry.trial.effort()
        else:
            stage, timeouts = station.stage, sandbox.timeouts
            work = attempted(job.task, stage, arm, job.repeat, options.seed, style)
            if sandbox.timeouts > timeouts and arm.worker.rests_on != "prompt":
                made_with = None  # the agent was told of a time-out, and went on

        def grade(stage: Stage | Verdict) -> None:
            trial = work if isinstance(work, Trial) else graded(job.task, stage, work)
            if made_with and _can_be_kept(trial):
                # Only a slow suite, or one that hangs, is cut down to the related tests.
                is_cut = trial.trace.regression_scope == "related"
                is_firm = sandbox.timeouts == station.timeouts and not is_cut
                if is_firm or arm.worker.rests_on != "verdict":
                    to_cache[key] = Entry(trial, made_with, graded_with if is_firm else None)
            finish(trial)

        return self._lane.put(partial(grade, station.stage))

    def _measured(self, job: Job, station: _Station, arm: Arm, to_cache: dict[str, Entry]) -> Trial:
        """An `ungraded` trial that holds the arm's `fix_bits`, or an `error`."""
        key = fix_bits_key(job.task, arm, self._options.style_of(job.repeat))
        if (entry := job.known.get(key)) and entry.made_with == arm.worker.build:
            return entry.trial.amended(cached=True)
        if key not in station.fix_bits:
            trial = station.fix_bits[key] = self._measure(job, station.trees, arm)
            if _can_be_kept(trial):
                to_cache[key] = Entry(trial, arm.worker.build, None)
        return station.fix_bits[key]

    def _measure(self, job: Job, trees: Trees, arm: Arm) -> Trial:
        task, worker, style = job.task, arm.worker, self._options.style_of(job.repeat)
        assert isinstance(task, MinedTask)
        assert worker.model is not None
        chat, panel = worker.model.chat, [model.chat for model in worker.panel]
        effort, started = Effort(arm.name, arm.agent.name, job.repeat, style.name), time.monotonic()
        skills, timeout = style.loadout(arm.loadout).skills, self._stagehand.agent.timeout
        try:
            bits = fix_bits(task, trees, chat, panel, skills, style, timeout)
        except (EngineError, TimeoutError) as error:
            verdict = fault(error) if isinstance(error, EngineError) else _TIMED_OUT
            log.warning("%s has no fix_bits in %s: %s", task.id, arm.name, verdict.detail)
            return concluded(task, effort, verdict)
        return concluded(task, effort, Verdict("ungraded", None)).amended(
            fix_bits=bits, fix_bits_sha256=SHA256, grade_seconds=time.monotonic() - started
        )


def _can_be_kept(trial: Trial) -> bool:
    """An error or a time-out says more about the moment than about the trial."""
    trace = trial.trace
    modes = [trace.failure_mode, trace.setback.failure_mode if trace.setback else ""]
    return trace.outcome != "error" and not any(mode.endswith("timed out") for mode in modes)
