"""A trial as a row of the CSV."""

import hashlib
import json
from collections.abc import Mapping

from skillbench.runs.trial import Trial
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask

Row = Mapping[str, object]


def row_of(task: Task, trial: Trial, arm: Mapping[str, str]) -> dict[str, object]:
    """`arm` holds the columns that are the same in each of its rows."""
    trace, calls = trial.trace, trial.trace.calls or []
    output = trace.reply.encode() if task.kind == "review" else trial.patch
    output += trace.reply.encode() if isinstance(task, WrittenTask) else b""
    checks = {check.name: check.passed for check in trace.checks}
    row: dict[str, object] = {
        **arm,
        "task_id": task.id,
        "repeat": trace.repeat,
        "outcome": trace.outcome,
        "score": trace.score,
        "failure_mode": trace.failure_mode,
        "detail": trace.detail,
        "started_at": trace.started_at,
        "trial_id": trace.trial_id,
        "cached": trace.cached,
        "kind": task.kind,
        "commit": task.commit,
        "task_sha256": task.sha256,
        # The agent's own time, without loading a model or running tests for it.
        "seconds": float(sum(turn.seconds for turn in trace.turns) + sum(c.seconds for c in calls)),
        "grade_seconds": trace.grade_seconds,
        "tool_sequence": " ".join(call.tool for call in calls),
        "skill_in": trace.skill_in,
        "skills_loaded": ";".join(trace.skills_loaded),
        "targets_passed": trace.targets_passed,
        "regression_scope": trace.regression_scope,
        "setback": trace.setback and trace.setback.failure_mode,
        "variant": trace.variant,
        "checks": json.dumps(checks, ensure_ascii=False) if checks else "",
    }
    if isinstance(task, WrittenTask):
        row["task_skills"] = ";".join(task.file.skills)
    elif task.kind == "fix":
        row["targets"] = len(task.tests.fail_to_pass) - len(task.tests.blocked)
    if trace.fix_bits is not None:
        row |= {"fix_bits": f"{trace.fix_bits:.4f}", "fix_bits_sha256": trace.fix_bits_sha256}
    if arm.get("model"):
        output = "\0".join(turn.reply for turn in trace.turns).encode()
        if any(t.prompt_tokens or t.output_tokens for t in trace.turns):  # an endpoint may not say
            row["prompt_tokens"] = sum(turn.prompt_tokens or 0 for turn in trace.turns)
            row["output_tokens"] = sum(turn.output_tokens or 0 for turn in trace.turns)
    return row | {"output_sha256": hashlib.sha256(output).hexdigest()}
