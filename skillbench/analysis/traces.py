"""A trial's trace, as titled sections of text."""

import json
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

from skillbench.tasks.trace import Call, Check, Trace, Turn

Section = tuple[str, str]


def headline(trace: Trace) -> str:
    why = f" ({trace.failure_mode})" if trace.failure_mode else ""
    why += "" if trace.fix_bits is None else f", fix_bits {trace.fix_bits:.4f}"
    why += ", cached" * trace.cached
    return f"{trace.task_id} {trace.arm} #{trace.repeat}: {trace.outcome}{why}"


def sections(trace: Trace, path: Path) -> Iterator[Section]:
    """`path` is the trace's file, which has the patch beside it."""
    if trace.outcome == "ungraded":
        return
    for step, (turn, calls) in enumerate(trace.steps()):
        if turn:
            # With tools, each later prompt is the last, its reply and the result.
            yield from _turn(turn, with_prompt=not (step and trace.calls))
        for call in calls:
            yield _call(call, is_quoted=bool(turn) and call.turn is None)
    if trace.log:
        yield "the harness's output", trace.log
    yield "patch", path.with_suffix(".patch").read_bytes().decode(errors="replace") or "(no change)"
    if trace.ignored:
        yield "edits that grading ignored", "\n".join(trace.ignored)
    if trace.checks:
        yield "checks", "\n".join(map(_check, trace.checks))
    if trace.test_output:
        yield "test output", trace.test_output


def _turn(turn: Turn, with_prompt: bool) -> Iterator[Section]:
    if with_prompt:
        yield "prompt", turn.prompt
    if turn.thinking:
        yield "thinking", turn.thinking
    cost = f" ({turn.prompt_tokens} tokens in, {turn.output_tokens} out, {turn.seconds:.1f} s)"
    yield "reply" + cost * bool(turn.output_tokens), turn.reply or "(empty)"


def _call(call: Call, is_quoted: bool) -> Section:
    arguments = "" if is_quoted else json.dumps(call.arguments, ensure_ascii=False) + "\n"
    return f"{call.tool} ({call.seconds:.1f} s)", arguments + call.result


def _check(check: Check) -> str:
    mark = "yes" if check.passed else "NO "
    return f"{mark} {check.name}\n{indent(check.evidence, ' ' * 6)}".rstrip()
