"""Record a trial: write its row and its trace, and say how it went."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from skillbench.models.apis import APIS, MAX_COUNT
from skillbench.runs.progress import Progress
from skillbench.runs.results import Results, TrialResult
from skillbench.runs.run import Run
from skillbench.tasks.suite import Task
from skillbench.tasks.trace import Trace, Usage
from skillbench.tasks.written import WrittenTask

Cells = dict[str, object]

_PASSED = {"followed": True, "broken": False, "unknown": None}
_LIMITS = dict.fromkeys(key for api in APIS.values() for key in api.length_keys)
_POSITIONS = re.compile(rb"^(@@|index) .*", re.MULTILINE)


@dataclass(frozen=True)
class Recorder:
    run: Run
    results: Results
    progress: Progress

    def add(self, task: Task, arm: Mapping[str, str], result: TrialResult) -> None:
        """`arm` holds the columns that are the same in each of the arm's rows."""
        run, trace, has_model = self.run, result.trace, bool(arm.get("model"))
        row: Cells = {"sandbox": run.sandbox.name, **arm}
        row |= {"run_id": self.results.folder.name, "seed": run.options.seed}
        row |= _task_cells(task) | _trace_cells(trace) | self._judge_cells(task)
        row |= {"checks": _as_json(_checks(trace)), "rules": _as_json(run.rule_set.versions)}
        row |= _usage_cells(_usage(trace)) if has_model else {}
        row |= _server_cells(trace, arm)
        row |= _usage_cells(trace.judge_usage, "judge_")
        row["output_sha256"] = hashlib.sha256(_output(task, result, has_model)).hexdigest()
        row["edit_sha256"] = _edit_sha256(result.patch)
        self.results.add(row, result)
        self.progress.add(trace)

    def _judge_cells(self, task: Task) -> Cells:
        if not (isinstance(task, WrittenTask) and task.rubrics and (judge := self.run.judge)):
            return {}
        standing = self.run.calibrations.standing(judge, task)
        return {"judge": judge.name, "judge_sha256": judge.sha256, "judge_check": standing}


def _task_cells(task: Task) -> Cells:
    cells: Cells = {
        "task_id": task.id,
        "kind": task.kind,
        "commit": task.commit,
        "miner": task.miner,
        "cluster": task.cluster,
        "task_sha256": task.sha256,
    }
    if isinstance(task, WrittenTask):
        cells["task_skills"] = ";".join(task.file.skills)
    elif task.kind == "fix":
        cells["targets"] = len(task.tests.fail_to_pass) - len(task.tests.blocked)
    return cells


def _trace_cells(trace: Trace) -> Cells:
    calls = trace.calls or []
    cells: Cells = {
        "repeat": trace.repeat,
        "outcome": trace.outcome,
        "score": trace.score,
        "failure_mode": trace.failure_mode,
        "detail": trace.detail,
        "started_at": trace.started_at,
        "trial_id": trace.trial_id,
        "cached": trace.cached,
        "sitting": trace.sitting,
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
    }
    if trace.fix_bits is not None:
        cells |= {"fix_bits": f"{trace.fix_bits:.4f}", "fix_bits_sha256": trace.fix_bits_sha256}
    return cells


def _checks(trace: Trace) -> dict[str, bool | None]:
    """The task's own, and the rules that applied. A rule keeps a name that both have."""
    names = {rule.name for rule in trace.rules}
    own = {f"{c.name} (task)" if c.name in names else c.name: c.passed for c in trace.checks}
    return own | {r.name: _PASSED[r.status] for r in trace.rules if r.status in _PASSED}


def _as_json(values: Mapping[str, object]) -> str:
    return json.dumps(values, ensure_ascii=False) if values else ""


def _server_cells(trace: Trace, arm: Mapping[str, str]) -> Cells:
    """Who answered, and what was really sent, which a refusal or a harness may have changed."""
    who = (" via ".join(filter(None, [turn.model, turn.provider])) for turn in trace.turns)
    cells: Cells = {"answered_by": ";".join(dict.fromkeys(filter(None, who)))}
    if not (asked := [turn for turn in trace.turns if turn.sent is not None]):
        return cells
    # A harness's side requests, such as for a title, are short.
    sent = max(asked, key=lambda turn: turn.shared + len(turn.prompt)).sent or {}
    cells["sent"] = _as_json(sent)
    if arm.get("pinned") == "false":
        temperature = sent.get("temperature")
        cells["temperature"] = f"{temperature:g}" if type(temperature) in (int, float) else None
        limits = [n for n in map(sent.get, _LIMITS) if type(n) is int and 0 < n <= MAX_COUNT]
        if not limits or arm.get("agent_version"):  # our own agents add room for thinking
            cells["max_tokens"] = next(iter(limits), None)
    return cells


def _usage(trace: Trace) -> Usage:
    """Nothing is billed for a model on this machine, or for work that was imported."""
    if trace.usage != Usage():
        return trace.usage
    return Usage(
        prompt_tokens=sum(turn.prompt_tokens or 0 for turn in trace.turns),
        output_tokens=sum(turn.output_tokens or 0 for turn in trace.turns),
    )


def _usage_cells(usage: Usage, prefix: str = "") -> Cells:
    cells: Cells = {}
    if usage.tokens:  # an endpoint may not count them
        cells |= {"prompt_tokens": usage.prompt_tokens, "output_tokens": usage.output_tokens}
        cells["cached_tokens"] = usage.cached_tokens or None
    if usage.cost is not None:
        cells["cost"] = f"{usage.cost:.8f}".rstrip("0").rstrip(".")
    return {prefix + name: value for name, value in cells.items()}


def _output(task: Task, result: TrialResult, has_model: bool) -> bytes:
    """What `output_sha256` covers: a model's replies, or else what the task asked for."""
    if has_model:
        return "\0".join(turn.reply for turn in result.trace.turns).encode()
    if isinstance(task, WrittenTask):
        return result.patch + result.trace.reply.encode()
    return result.trace.reply.encode() if task.kind == "review" else result.patch


def _edit_sha256(patch: bytes) -> str:
    """Without line numbers and files' hashes, so that an edit is still the same after a rebase."""
    return hashlib.sha256(_POSITIONS.sub(b"", patch)).hexdigest() if patch else ""
