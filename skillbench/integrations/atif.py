"""`export atif`: traces in Harbor's Agent Trajectory Interchange Format."""

import itertools
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from skillbench.errors import explained
from skillbench.integrations.exports import columns_of, staged_into, trials_of
from skillbench.runs.results import manifest_of
from skillbench.storage import write_bytes
from skillbench.tasks.trace import Call, Trace, Turn
from skillbench.text import StrPath, count

log = logging.getLogger(__name__)

Json = dict[str, object]

# ATIF refuses keys that it doesn't know, so these fields of a trace go under `extra`.
_EXTRA = {"task_id", "arm", "repeat", "outcome", "score", "failure_mode", "detail", "checks"}
_EXTRA |= {"skills_loaded"}


@explained()
def export_atif(csv: StrPath, out: StrPath, *, arm: str | None = None) -> Path:
    """Write each of a run's trials as `out/<task>/<trial>.json`, and return `out`."""
    csv, out = Path(csv), Path(out)
    arms, traces = manifest_of(csv).arms, trials_of(csv, arm)
    with staged_into(out, {path.parent.name for path in traces}) as draft:
        for path, trace in traces.items():
            text = json.dumps(_trajectory(trace, columns_of(trace, arms)), indent=1)
            write_bytes(draft / path.parent.name / path.name, f"{text}\n".encode())
    log.info("Wrote %s.", count(len(traces), "trace"))
    return out


def _trajectory(trace: Trace, columns: Mapping[str, str]) -> Json:
    steps = [{"step_id": number, **step} for number, step in enumerate(_steps(trace), start=1)]
    steps[0]["timestamp"] = trace.started_at
    agent = _without_none(
        name=trace.agent,
        version=columns.get("agent_version") or columns.get("agent_sha256", "")[:12] or "unknown",
        model_name=columns.get("model"),
        extra=dict(columns),
    )
    totals = _without_none(
        total_prompt_tokens=_total([turn.prompt_tokens for turn in trace.turns]),
        total_completion_tokens=_total([turn.output_tokens for turn in trace.turns]),
        total_steps=len(steps),
    )
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": trace.trial_id,
        "agent": agent,
        "steps": steps,
        "final_metrics": totals,
        "extra": trace.model_dump(mode="json", include=_EXTRA),
    }


def _steps(trace: Trace) -> Iterator[Json]:
    prompt, numbers = "", itertools.count(1)
    for index, (turn, calls) in enumerate(trace.steps()):
        # With tools, a later prompt only repeats the steps before it.
        if turn and not (index and trace.calls):
            prompt = prompt[: turn.shared] + turn.prompt
            yield {"source": "user", "message": prompt}
        step: Json = {"source": "agent", "message": ""}
        if turn:
            step |= _turn_fields(turn)
        if calls:
            step |= _call_fields(calls, numbers)
        yield step
    if not trace.turns:  # a control or a prediction has none, but ATIF needs a step
        yield {"source": "agent", "message": trace.reply}


def _turn_fields(turn: Turn) -> Json:
    metrics = _without_none(prompt_tokens=turn.prompt_tokens, completion_tokens=turn.output_tokens)
    return _without_none(
        message=turn.reply,
        reasoning_content=turn.thinking or None,
        metrics=metrics or None,
        extra=_without_none(seconds=turn.seconds, seed=turn.seed),
    )


def _call_fields(calls: list[Call], numbers: Iterator[int]) -> Json:
    requests, results = [], []
    for call in calls:
        name = f"call-{next(numbers)}"
        extra = call.model_dump(exclude={"tool", "arguments", "result", "turn"})
        request = {"tool_call_id": name, "function_name": call.tool, "arguments": call.arguments}
        requests.append(request)
        results.append({"source_call_id": name, "content": call.result, "extra": extra})
    return {"tool_calls": requests, "observation": {"results": results}}


def _total(counts: list[int | None]) -> int | None:
    known = [number for number in counts if number is not None]
    return sum(known) if known else None


def _without_none(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
