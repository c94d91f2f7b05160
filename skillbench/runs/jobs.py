"""Run trials side by side, for `--jobs`.

What overlaps freely is the waiting for a model, during which a trial holds no lock. For anything
else it takes a turn: there are as many for grading as runs of tests may go at once, and one on each
core for agents' commands. A task's grader serves one trial at a time, so that the same edit gets
the same verdict.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from skillbench.agents.base import TIMED_OUT
from skillbench.cpus import usable_cpus
from skillbench.errors import SkillbenchError
from skillbench.locks import WAKE_SECONDS, Lock, holding_only
from skillbench.runs.arms import Arm
from skillbench.runs.local import CurrentTask, Deliver, LocalExecutor, TaskJob, Until, never
from skillbench.runs.prepare import PreparedTask
from skillbench.runs.results import TrialResult
from skillbench.runs.run import Run
from skillbench.runs.trial import Solve, Step, Trial, run_trial
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Setback

log = logging.getLogger(__name__)

HOSTED_JOBS = 4
SERVER_TOO_BUSY = Setback(
    "error",
    "server too busy",
    "It ran out of time, but may have been queued behind other trials. Resume with --jobs 1.",
)


def jobs_for(run: Run, arms: Sequence[Arm]) -> int:
    """How many trials to run at once. By default just one, unless every model is hosted."""
    asked = run.options.jobs
    solvers = [arm.solver for arm in arms if arm.solver.model or arm.solver.is_program]
    are_hosted = solvers and all(each.model and each.model.is_hosted for each in solvers)
    wanted = asked or (HOSTED_JOBS if are_hosted else 1)
    most, why = _most_jobs(run, arms)
    if most is None or wanted <= most:
        return wanted
    log.log(logging.WARNING if asked else logging.INFO, "Trials run %d at a time: %s.", most, why)
    return most


def _most_jobs(run: Run, arms: Sequence[Arm]) -> tuple[int | None, str]:
    """The limit, if there is one, and its reason."""
    for arm in arms:
        if arm.solver.model and arm.solver.model.pinned:
            return 1, f"{arm.solver.model.name} runs on this machine, and needs all of its cores"
    agent, tests = run.project.config.agent, run.project.config.tests
    shares = agent.write or agent.ports or agent.sockets or (agent.network and tests.reaches_out)
    if shares and any(arm.agent.name not in ("edit", "noop") for arm in arms):
        why = "`[agent]` opens a server or a folder that they would share"
    elif run.sandbox.name == "none" and any(arm.solver.is_program for arm in arms):
        why = "with no sandbox, one's commands could disturb another's tests"
    else:
        return None, ""
    return tests.jobs or 1, f"{why}. If that is safe, raise `tests.jobs`"


@dataclass(frozen=True)
class _Running:
    turn: tuple[Lock, Lock]  # at its task's grader, and for running tests
    record: Callable[[TrialResult], None]
    steps: list[Step] = field(default_factory=list)  # its grading, until that begins
    results: list[TrialResult] = field(default_factory=list)  # its own, once it is graded

    def grade(self) -> None:
        while self.steps:
            with holding_only(*self.turn):
                self.steps.pop()()


class SideBySideExecutor(LocalExecutor):
    """Each trial has a thread. Its row is delivered in the caller's, as soon as it ends."""

    def __init__(self, run: Run, arms: Sequence[Arm], pool: ThreadPoolExecutor, jobs: int) -> None:
        super().__init__(run, arms)
        self._pool, self._jobs = pool, jobs
        self._testing = Lock(run.project.tests_at_once)
        # With no sandbox, an agent's commands and the tests could disturb each other.
        self._working = self._testing if run.sandbox.name == "none" else Lock(usable_cpus())
        # The engine takes one caller at a time, and only the main thread can be interrupted in it.
        self._has_local_judge = bool(run.judge and run.judge.build)
        self._running: dict[Future[None], _Running] = {}

    def submit(self, job: TaskJob, deliver: Deliver) -> None:
        # An arm that always went last would seem slower, on a server that queues requests.
        trials = sorted(job.trials, key=partial(digest, job.task.id))
        super().submit(replace(job, trials=trials), deliver)

    def wait(self, until: Until = never) -> None:
        while self._running and not until():
            if done := wait(self._running, WAKE_SECONDS, FIRST_COMPLETED).done:
                self._collect(next(future for future in self._running if future in done))

    def stop(self) -> None:
        """End the trials that are under way, and deliver those that had finished."""
        finished = [running for running in self._running.values() if running.results]
        self._run.sandbox.cancel()
        self._run.models.cancel()
        for running in finished:
            with suppress(SkillbenchError, OSError):  # what stopped the run is the one to report
                running.record(*running.results)

    def _start(
        self,
        trial: Trial,
        arm: Arm,
        current: CurrentTask,
        solve: Solve,
        record: Callable[[TrialResult], None],
    ) -> None:
        running = _Running((current.lock, self._testing), record)

        def work() -> None:
            in_turn = partial(self._solve, solve, arm, running)
            with holding_only(*running.turn):
                run_trial(
                    trial, current.setup, in_turn, running.results.append, running.steps.append
                )
            if not self._has_local_judge:
                running.grade()

        self._running[self._pool.submit(work)] = running
        self.wait(until=self._has_a_free_job)

    def _has_a_free_job(self) -> bool:
        """Trials that have ended are collected first, since they bear on what starts next."""
        return len(self._running) < self._jobs and not any(map(Future.done, self._running))

    def _solve(self, solve: Solve, arm: Arm, running: _Running, prepared: PreparedTask) -> Attempt:
        turn: Sequence[Lock] = [self._working]
        if arm.solver.is_program:  # we can't tell its waiting from its work
            turn = []
        elif self._options.repair:  # which asks the grader what is wrong
            turn = running.turn
        with holding_only(*turn):
            attempt = solve(prepared)
        may_queue = arm.solver.model and not arm.solver.model.is_hosted
        if may_queue and attempt.transcript.setback == TIMED_OUT:
            return attempt.with_transcript(setback=SERVER_TOO_BUSY)
        return attempt

    def _collect(self, future: Future[None]) -> None:
        running = self._running.pop(future)
        future.result()
        running.grade()
        running.record(*running.results)


@contextmanager
def side_by_side(jobs: int, run: Run, arms: Sequence[Arm]) -> Iterator[SideBySideExecutor]:
    with ThreadPoolExecutor(jobs) as pool:
        executor = SideBySideExecutor(run, arms, pool, jobs)
        try:
            yield executor
        except BaseException:
            executor.stop()
            raise
