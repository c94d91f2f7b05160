"""One trial: an agent's attempt at a task, and its verdict."""

import secrets
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from miners.tree import Changes
from skillbench.agents.base import Assignment
from skillbench.oracles.base import Verdict
from skillbench.runs.archive import packed, unpacked
from skillbench.runs.arms import Arm
from skillbench.runs.prepare import FAULTS, Stage, fault
from skillbench.skills.styles import Style
from skillbench.storage import digest
from skillbench.tasks.suite import Task
from skillbench.tasks.trace import Attempt, Trace, Transcript
from skillbench.tasks.written import WrittenTask
from skillbench.text import printable
from skillbench.workspace.folders import contents
from skillbench.workspace.trees import as_patch


@dataclass(frozen=True)
class Effort:
    """What an agent did, which can be graded again without it."""

    arm: str
    agent: str
    repeat: int
    variant: str
    started_at: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    trial_id: str = field(default_factory=lambda: secrets.token_hex(8))
    cached: bool = False
    given_sha256: str = ""  # empty if it never finished
    transcript: Transcript = field(default_factory=Transcript)
    changes: Changes = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """Plain data, to write down, to cache, or to send to another machine."""

    trace: Trace
    archive: bytes  # of the changed files
    patch: bytes = b""

    def amended(self, **fields: object) -> "Trial":
        return replace(self, trace=self.trace.model_copy(update=fields))

    def with_fix_bits_of(self, other: Trace) -> "Trial":
        return self.amended(fix_bits=other.fix_bits, fix_bits_sha256=other.fix_bits_sha256)

    def effort(self) -> Effort:
        """A copy of the agent's work."""
        trace = self.trace
        transcript = Transcript(**{name: getattr(trace, name) for name in Transcript.model_fields})
        who = (trace.arm, trace.agent, trace.repeat, trace.variant)
        when = (trace.started_at, trace.trial_id)
        changes = unpacked(self.archive, f"The saved work of {trace.arm} on {trace.task_id}")
        return Effort(*who, *when, True, trace.given_sha256, transcript, changes)


def derive_seed(run_seed: int, task_id: str, repeat: int, turn: int) -> int:
    """The same in every arm, to keep them paired. Never 0 or -1, which the engine replaces."""
    return int(digest(run_seed, task_id, repeat, turn), 16) % (2**31 - 1) + 1


def given_sha256(task: Task, stage: Stage) -> str:
    return digest(task.statement, contents(stage.start))


def attempted(
    task: Task, stage: Stage | Verdict, arm: Arm, repeat: int, seed: int, style: Style
) -> Effort | Trial:
    """Work that is ready to grade, or a trial that has ended in an error."""
    effort = Effort(arm.name, arm.agent.name, repeat, style.name)
    if isinstance(stage, Verdict):
        return concluded(task, effort, stage)
    is_forced = arm.skill_set.forced or (isinstance(task, WrittenTask) and task.file.force_skills)
    assignment = Assignment(
        task=task,
        start=stage.start,
        trees=stage.trees,
        testbed=stage.testbed,
        skill_set=style.skill_set(replace(arm.skill_set, forced=is_forced)),
        style=style,
        seed_for=lambda turn: derive_seed(seed, task.id, repeat, turn),
        feedback=stage.grader.feedback,
        solution=stage.grader.reference,
    )
    try:
        attempt = arm.agent.attempt(assignment)
    except tuple(FAULTS) as error:
        return concluded(task, effort, fault(error))
    effort = replace(effort, given_sha256=given_sha256(task, stage))
    return replace(effort, transcript=attempt.transcript, changes=attempt.changes)


def graded(task: Task, stage: Stage | Verdict, effort: Effort) -> Trial:
    """`stage` is an error verdict if the task could not be made ready."""
    if isinstance(stage, Verdict):
        return concluded(task, effort, stage)
    started, transcript = time.monotonic(), effort.transcript
    try:
        verdict = stage.grader.grade(Attempt(effort.changes, transcript))
        verdict = _with_setback(verdict, task, effort)
    except tuple(FAULTS) as error:
        verdict = fault(error)
    trial = replace(concluded(task, effort, verdict), patch=as_patch(stage.start, effort.changes))
    return trial.amended(grade_seconds=time.monotonic() - started)


def concluded(task: Task, effort: Effort, verdict: Verdict) -> Trial:
    trace = Trace(
        **dict(effort.transcript),
        task_id=task.id,
        arm=effort.arm,
        agent=effort.agent,
        repeat=effort.repeat,
        variant=effort.variant,
        started_at=effort.started_at,
        trial_id=effort.trial_id,
        cached=effort.cached,
        given_sha256=effort.given_sha256,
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
    return Trial(trace, packed(effort.changes))


def _with_setback(verdict: Verdict, task: Task, effort: Effort) -> Verdict:
    """The oracles decide whether it passed. If it didn't, the agent may know better why."""
    setback = effort.transcript.setback
    if setback is None or verdict.outcome == "error":
        return verdict
    # Checks on what must not happen would pass an agent that never started.
    has_started = bool(effort.changes) or any(call.ok for call in effort.transcript.calls or [])
    if not has_started and isinstance(task, WrittenTask):
        verdict = replace(verdict, score=0.0, checks=[])
    # An error that counted whenever it passed, and never when it failed, would raise the score.
    elif verdict.outcome == "passed" and setback.outcome != "error":
        return verdict
    return replace(
        verdict,
        outcome=setback.outcome,
        score=None if setback.outcome == "error" else verdict.score,
        failure_mode=setback.failure_mode,
        detail=setback.detail,
    )
