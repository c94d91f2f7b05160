"""One trial: prepare the task, let the agent attempt it, grade the attempt, record the result."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from skillbench.activity import activity
from skillbench.errors import TrialError
from skillbench.models.usage import Meter, metered
from skillbench.oracles.base import Verdict
from skillbench.runs.prepare import PreparedTask, TaskSetup
from skillbench.runs.redaction import redacted
from skillbench.runs.results import TrialResult, pack
from skillbench.storage import digest
from skillbench.tasks.suite import Task
from skillbench.tasks.trace import Attempt, Trace
from skillbench.tasks.written import WrittenTask
from skillbench.text import printable
from skillbench.workspace.patches import as_patch

Solve = Callable[[PreparedTask], Attempt]
Step = Callable[[], None]


@dataclass(frozen=True)
class Trial:
    """One task, arm and repeat, with the agent's attempt once there is one."""

    task: Task
    arm: str
    agent: str
    repeat: int = 1
    variant: str = ""  # of the prompt's formatting
    started_at: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    trial_id: str = field(default_factory=lambda: secrets.token_hex(8))
    cached: bool = False  # whether the attempt is a copy of an earlier trial's
    attempt: Attempt = field(default_factory=Attempt)
    given_sha256: str = ""  # of the statement and starting files; empty if there is no attempt
    sitting: str = ""  # of the trial that this is a copy of


def run_trial(
    trial: Trial,
    setup: TaskSetup,
    solve: Solve,
    record: Callable[[TrialResult], None],
    later: Callable[[Step], None] = lambda step: step(),
) -> None:
    """Prepare, attempt, grade, record. All grading goes through here, on any machine.

    `solve` is the agent: a live one for `score`, saved work for `regrade`, or another tool's work
    for `import`. `later` may put off the last two steps, so that the next attempt can begin.
    """
    try:
        with metered() as meter:
            with activity(f"{trial.task.id}: checking the task"):
                prepared = setup.prepare()
            with activity(f"{trial.task.id} {trial.arm}: the agent is working"):
                attempt = solve(prepared)
    except TrialError as error:
        failed = replace(trial, attempt=_billed(trial.attempt, meter))
        later(partial(record, redacted(result_of(failed, Verdict.of_error(error)), setup)))
        return
    attempt = _billed(attempt, meter)
    attempted = replace(trial, attempt=attempt, given_sha256=prepared.given_sha256)
    later(lambda: record(redacted(grade(attempted, prepared), setup)))


def _billed(attempt: Attempt, meter: Meter) -> Attempt:
    """Saved work keeps the usage that it has."""
    return attempt.with_transcript(usage=attempt.transcript.usage + meter.usage)


def grade(trial: Trial, prepared: PreparedTask) -> TrialResult:
    started, rules = time.monotonic(), []
    try:
        with metered() as meter, activity(f"{trial.task.id} {trial.arm}: grading"):
            own = prepared.grader.grade(trial.attempt)
            if (verdict := _with_setback(own, trial)).outcome != "error":
                rules = prepared.rules.check(trial.attempt, own, trial.agent)
    except TrialError as error:
        verdict = Verdict.of_error(error)
    patch = as_patch(prepared.start, trial.attempt.changes)
    result = replace(result_of(trial, verdict), patch=patch)
    seconds = time.monotonic() - started
    return result.amended(rules=rules, grade_seconds=seconds, judge_usage=meter.usage)


def from_saved(task: Task, saved: TrialResult) -> tuple[Trial, Solve]:
    """An earlier trial, and an agent that hands in the same work again."""
    trace = saved.trace
    trial = Trial(
        task,
        trace.arm,
        trace.agent,
        trace.repeat,
        trace.variant,
        trace.started_at,
        trace.trial_id,
        cached=True,
        attempt=saved.attempt(),
        given_sha256=trace.given_sha256,
        sitting=trace.sitting,
    )

    def solve(prepared: PreparedTask) -> Attempt:
        if not trace.given_sha256:  # the agent never got to work, so its error stands
            raise TrialError(trace.detail, trace.failure_mode)
        if trace.given_sha256 != prepared.given_sha256:
            raise TrialError("The agent had another statement or tree.", "task changed")
        return trial.attempt

    return trial, solve


def derive_seed(run_seed: int, task_id: str, repeat: int, turn: int) -> int:
    """The same in every arm, to keep them paired. Never 0 or -1, which the engine replaces."""
    return int(digest(run_seed, task_id, repeat, turn), 16) % (2**31 - 1) + 1


def result_of(trial: Trial, verdict: Verdict) -> TrialResult:
    trace = Trace(
        **dict(trial.attempt.transcript),
        task_id=trial.task.id,
        arm=trial.arm,
        agent=trial.agent,
        repeat=trial.repeat,
        variant=trial.variant,
        started_at=trial.started_at,
        trial_id=trial.trial_id,
        cached=trial.cached,
        given_sha256=trial.given_sha256,
        sitting=trial.sitting,
        outcome=verdict.outcome,
        score=verdict.score,
        failure_mode=verdict.failure_mode,
        detail=printable(verdict.detail),
        targets_passed=verdict.targets_passed,
        regression_scope=verdict.regression_scope,
        checks=verdict.checks,
        ignored=list(map(printable, verdict.ignored)),
        test_output=verdict.output,
    )
    return TrialResult(trace, pack(trial.attempt.changes))


def _with_setback(verdict: Verdict, trial: Trial) -> Verdict:
    """The oracles decide whether a trial passed. If it didn't, the agent's setback says why."""
    transcript = trial.attempt.transcript
    setback = transcript.setback
    if setback is None or verdict.outcome == "error":
        return verdict
    if trial.attempt.never_started and isinstance(trial.task, WrittenTask):
        # Otherwise it would earn points from every check that forbids something.
        verdict = replace(verdict, score=0.0, checks=[])
    elif verdict.outcome == "passed" and setback.outcome != "error":
        # An error is kept even on a pass. Leaving out only failed trials would raise the score.
        return verdict
    elif isinstance(trial.task, WrittenTask) and trial.task.trigger and setback.outcome != "error":
        return verdict  # a query is meant to be cut short
    return replace(
        verdict,
        outcome=setback.outcome,
        score=None if setback.outcome == "error" else verdict.score,
        failure_mode=setback.failure_mode,
        detail=setback.detail,
    )
