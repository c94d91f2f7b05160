"""One trial: an agent's attempt at a task, graded and written down."""

import hashlib
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from skillbench.agents.base import Assignment, Attempt
from skillbench.oracles.base import Solution, Verdict
from skillbench.runs.arms import Arm
from skillbench.runs.results import Row
from skillbench.runs.stage import FAULTS, Stage, fault
from skillbench.storage import digest
from skillbench.tasks.task import Task
from skillbench.tasks.trace import Trace
from skillbench.text import printable
from skillbench.workspace.trees import as_patch


@dataclass(frozen=True)
class Trial:
    row: Row
    trace: Trace
    patch: bytes


def derive_seed(run_seed: int, task_id: str, repeat: int, turn: int) -> int:
    """The same in every arm, to keep them paired. Never 0 or -1, which the engine replaces."""
    return int(digest(run_seed, task_id, repeat, turn), 16) % (2**31 - 1) + 1


def run_trial(task: Task, stage: Stage | Verdict, arm: Arm, repeat: int, seed: int) -> Trial:
    """`stage` is an error verdict if the task could not be made ready."""
    started_at, started = datetime.now(UTC), time.monotonic()
    attempt, patch, seconds = Attempt(), b"", 0.0
    if isinstance(stage, Verdict):
        verdict = stage
    else:
        assignment = Assignment(
            task=task,
            trees=stage.trees,
            testbed=stage.testbed,
            skill=arm.skill,
            seed_for=lambda turn: derive_seed(seed, task.id, repeat, turn),
            feedback=stage.grader.feedback,
            true_changes=stage.grader.reference.changes,
            true_answer=stage.grader.reference.answer,
        )
        try:
            attempt = arm.agent.attempt(assignment)
            seconds = time.monotonic() - started
            patch = as_patch(stage.trees.visible, attempt.changes)
            solution = Solution(attempt.changes, attempt.answer)
            verdict = _conclude(attempt, stage.grader.grade(solution))
        except tuple(FAULTS) as error:
            verdict = fault(error)

    turns = attempt.turns
    output = attempt.answer.encode() if task.kind == "review" else patch
    output = "\0".join(turn.reply for turn in turns).encode() if arm.model else output
    row: dict[str, object] = {
        **arm.columns(),
        "task_id": task.id,
        "repeat": repeat,
        "outcome": verdict.outcome,
        "score": verdict.score,
        "failure_mode": verdict.failure_mode,
        "detail": verdict.detail,
        "started_at": f"{started_at:%Y-%m-%dT%H:%M:%SZ}",
        "kind": task.kind,
        "commit": task.origin.commit,
        "seed": seed,
        "task_sha256": task.sha256,
        # The agent's own time, without loading a model or running tests for it.
        "seconds": float(sum(turn.seconds for turn in turns)),
        "grade_seconds": time.monotonic() - started - seconds,
        "skill_in": attempt.skill_in,
        "targets_passed": verdict.targets_passed,
        "regression_scope": verdict.regression_scope,
        "output_sha256": hashlib.sha256(output).hexdigest(),
        "cached": False,
    }
    if task.kind == "fix":
        row["targets"] = len(task.tests.fail_to_pass) - len(task.tests.blocked)
    if arm.model and turns:
        row["prompt_tokens"] = sum(turn.prompt_tokens or 0 for turn in turns)
        row["output_tokens"] = sum(turn.output_tokens or 0 for turn in turns)
    trace = Trace(
        task_id=task.id,
        arm=arm.name,
        repeat=repeat,
        outcome=verdict.outcome,
        failure_mode=verdict.failure_mode,
        detail=printable(verdict.detail),
        turns=turns,
        ignored=list(map(printable, verdict.ignored)),
        test_output=verdict.output,
    )
    return Trial(row, trace, patch)


def _conclude(attempt: Attempt, verdict: Verdict) -> Verdict:
    """The tests decide whether it passed. If it didn't, the agent may know better why."""
    setback = attempt.setback
    if setback is None or verdict.outcome == "passed":
        return verdict
    return replace(
        verdict,
        outcome=setback.outcome,
        score=None if setback.outcome == "error" else verdict.score,
        failure_mode=setback.failure_mode,
        detail=setback.detail,
    )
