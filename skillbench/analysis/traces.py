"""A trial's trace as titled sections of text, for `show` and the report."""

import json
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

from skillbench.tasks.trace import Call, Check, RuleResult, Trace, Turn

Section = tuple[str, str]  # a title, and the text under it


def headline(trace: Trace) -> str:
    line = f"{trace.task_id} {trace.arm} #{trace.repeat}: {trace.outcome}"
    if trace.failure_mode:
        line += f" ({trace.failure_mode})"
    if trace.fix_bits is not None:
        line += f", fix_bits {trace.fix_bits:.4f}"
    return f"{line}, cached" if trace.cached else line


def sections(trace: Trace, path: Path) -> Iterator[Section]:
    """`path` is the trace's file, which has the patch beside it."""
    if trace.outcome == "ungraded":
        return
    for step, (turn, calls) in enumerate(trace.steps()):
        if turn:
            # With tools, a later prompt only repeats what has been shown already.
            yield from _turn(turn, with_prompt=step == 0 or not trace.calls)
        for call in calls:
            yield _call(call, is_in_reply=turn is not None and call.turn is None)
    if trace.log:
        yield "the harness's output", trace.log
    yield "patch", path.with_suffix(".patch").read_bytes().decode(errors="replace") or "(no change)"
    if trace.ignored:
        yield "edits that grading ignored", "\n".join(trace.ignored)
    if trace.skill_edits:
        yield "edits to the skills' own files, which are not graded", "\n".join(trace.skill_edits)
    if trace.checks:
        yield "checks", "\n".join(map(_check, trace.checks))
    if trace.rules:
        yield "rules", "\n".join(map(_rule, trace.rules))
    if trace.test_output:
        yield "test output", trace.test_output


def _turn(turn: Turn, with_prompt: bool) -> Iterator[Section]:
    if with_prompt:
        yield "prompt", turn.prompt
    if turn.thinking:
        yield "thinking", turn.thinking
    cost = f" ({turn.prompt_tokens} tokens in, {turn.output_tokens} out, {turn.seconds:.1f} s)"
    yield f"reply{cost}" if turn.output_tokens else "reply", turn.reply or "(empty)"


def _call(call: Call, is_in_reply: bool) -> Section:
    arguments = "" if is_in_reply else json.dumps(call.arguments, ensure_ascii=False) + "\n"
    return f"{call.tool} ({call.seconds:.1f} s)", arguments + call.result


def _check(check: Check) -> str:
    mark = "yes" if check.passed else "NO "
    return f"{mark} {check.name}\n{indent(check.evidence, ' ' * 6)}".rstrip()


def _rule(rule: RuleResult) -> str:
    return f"{rule.name}: {rule.status}\n{indent(rule.evidence, ' ' * 6)}".rstrip()
