"""The gate's result as text, Markdown, JUnit XML and an SVG gauge, with users' text escaped."""

import math
import re
from collections.abc import Iterator
from html import escape
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from skillbench.analysis.gate.result import GatedArm, GatedBits, GatedTask, GateResult
from skillbench.analysis.mix import MUTANT, mix_of, mix_text, sort_of
from skillbench.text import count, one_line, some

MAX_LISTED = 30  # of each arm's fallen tasks
MAX_MUTANTS = 5  # among them, if the arm did not pass: many mutants fall by chance

_HEADLINES = {
    "passed": "Gate passed",
    "regression": "Gate failed: regression",
    "not comparable": "Gate undecided: the runs can't be compared",
}
_COLOURS = {"passed": "#1a7f37", "regression": "#cf222e", "not comparable": "#6e7781"}
_JUNIT_COUNTS = {
    "tests": "testcase",
    "failures": "failure",
    "errors": "error",
    "skipped": "skipped",
}
# How each kind of file starts, by which to know that one is ours to replace.
MARKDOWN = re.compile(r"\A## skillbench: ")
JUNIT = re.compile(r'\A<testsuites name="skillbench gate"')
SVG = re.compile(r"\A<svg .*\n<title>Gate ")


def as_text(gate: GateResult) -> str:
    lines = [f"{_HEADLINES[gate.status]}."]
    for arm in gate.arms:
        falls = [f"{'FAIL' if t.failed else 'fell'} {_fall(t)}" for t in _listed(arm)]
        lines += ["", _plain(f"{arm.arm}: {_figures(arm)}")]
        lines += (f"  {_plain(line)}" for line in [*_remarks(arm), *falls])
        if falls and (unlisted := len(arm.fallen) - len(falls)):
            lines.append(f"  and {unlisted} more")
    lines += map(_plain, gate.notes)
    return "\n".join(lines) + "\n"


def as_markdown(gate: GateResult) -> str:
    blocks = [f"## skillbench: {_HEADLINES[gate.status]}"]
    for arm in gate.arms:
        blocks.append(f"**{_markdown(arm.arm)}**: {_figures(arm)}")
        blocks.append("\n".join(f"- {_markdown(remark)}" for remark in _remarks(arm)))
        if listed := _listed(arm):
            blocks.append("\n".join(_markdown_table(listed)))
        if listed and (unlisted := len(arm.fallen) - len(listed)):
            blocks.append(f"and {unlisted} more")
    blocks += map(_markdown, gate.notes)
    return "\n\n".join(blocks) + "\n"


def _listed(arm: GatedArm) -> list[GatedTask]:
    mutants = [task for task in arm.fallen if sort_of(task.miner) == MUTANT]
    mutants.sort(key=lambda task: not task.failed)
    hidden = {task.task_id for task in mutants[0 if arm.status == "passed" else MAX_MUTANTS :]}
    return [task for task in arm.fallen if task.task_id not in hidden][:MAX_LISTED]


def _markdown_table(tasks: list[GatedTask]) -> Iterator[str]:
    yield "| Task | Was | Now | Fails by itself | Skills | Why |"
    yield "|---|--:|--:|---|---|---|"
    for task in tasks:
        cells = [task.task_id, f"{task.was:.4g}", f"{task.now:.4g}", "yes" if task.failed else "no"]
        cells += [", ".join(task.skills), "; ".join(task.checks or task.failure_modes)]
        yield f"| {' | '.join(map(_markdown, cells))} |"


def _markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$!#]", r"\\\g<0>", escape(_plain(text), quote=False))
    # A zero-width space keeps @names, #numbers and addresses from becoming links.
    return re.sub(r"[@#]|:(?=[/\w])|www(?=\.)", r"\g<0>&#8203;", escaped)


def as_junit(gate: GateResult) -> str:
    root = Element("testsuites", name="skillbench gate")
    for arm in gate.arms:
        suite = SubElement(root, "testsuite", name=_plain(arm.arm))
        for name, problem, message in _junit_cases(arm):
            case = SubElement(suite, "testcase", classname=_plain(arm.arm), name=_plain(name))
            if problem:
                SubElement(case, problem, message=_plain(message))
        if notes := [*arm.notes, *gate.notes]:
            SubElement(suite, "system-out").text = "\n".join(map(_plain, notes))
    for parent in (root, *root):
        for attribute, tag in _JUNIT_COUNTS.items():
            parent.set(attribute, str(len(list(parent.iter(tag)))))
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _junit_cases(arm: GatedArm) -> Iterator[tuple[str, str | None, str]]:
    """Each test case's name, the tag of its problem if it has one, and a message."""
    reasons = " ".join(arm.reasons)
    if arm.status == "not comparable":
        yield "overall score", "error", reasons
    elif arm.tasks:
        yield "overall score", "failure" if arm.failed else None, reasons
    else:
        yield "overall score", "skipped", "Only fix_bits were checked."
    if arm.fix_bits:
        yield "fix_bits", "failure" if arm.fix_bits.failed else None, _bits(arm.fix_bits)
    for each in arm.behaviour:
        yield f"{each.kind}: {each.name}", "failure" if each.failed else None, each.summary
    for cost in arm.over_limit:
        yield f"growth in {cost}", "failure", reasons
    for task in arm.tasks:
        yield task.task_id, "failure" if task.failed else None, _fall(task)
    for name in arm.new_tasks:
        yield name, "skipped", "It is not in the baseline."


def as_svg(gate: GateResult) -> str:
    """A dial for each arm: the score as its arc, and the baseline's as a tick."""
    width = 200 * len(gate.arms)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="160" role="img"'
        f' viewBox="0 0 {width} 160" font-family="system-ui, sans-serif">',
        f"<title>{_HEADLINES[gate.status]}</title>",
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
    ]
    for index, arm in enumerate(gate.arms):
        lines.append(f'<g text-anchor="middle" transform="translate({100 + 200 * index} 100)">')
        lines += [*_dial(arm), "</g>"]
    return "\n".join(lines) + "\n</svg>\n"


def _dial(arm: GatedArm) -> Iterator[str]:
    def point(score: float, radius: float = 75) -> str:
        angle = math.pi * score / 100
        return f"{-radius * math.cos(angle):.1f} {-radius * math.sin(angle):.1f}"

    colour, arc = _COLOURS[arm.status], f"M{point(0)}A75 75 0 0 1"
    score, caption = "?", f"{arm.status}"
    yield f'<path d="{arc} {point(100)}" stroke="#e1e4e8" stroke-width="16" fill="none"/>'
    if arm.was is not None and arm.now is not None:
        score, caption = f"{arm.now:.0f}", f"{arm.status}, baseline {arm.was:.0f}"
        tick = f"M{point(arm.was, 62)}L{point(arm.was, 88)}"
        yield f'<path d="{arc} {point(arm.now)}" stroke="{colour}" stroke-width="16" fill="none"/>'
        yield f'<path d="{tick}" stroke="#1f2328" stroke-width="3" fill="none"/>'
    name = escape(one_line(_plain(arm.arm), 26))
    yield f'<text y="-4" font-size="38" fill="{colour}">{score}</text>'
    yield f'<text y="26" font-size="13" fill="#1f2328">{name}</text>'
    yield f'<text y="46" font-size="12" fill="{colour}">{caption}</text>'


def _plain(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "?", one_line(text, 2000))  # XML forbids those two


def _figures(arm: GatedArm) -> str:
    if arm.was is None or arm.now is None:
        return arm.status
    tasks = mix_text(mix_of(task.miner for task in arm.tasks))
    chance = "" if arm.p_value is None else f", p = {arm.p_value:.2g}"
    return (
        f"{arm.status}, {arm.now:.1f} against {arm.was:.1f} on {tasks} "
        f"({arm.now - arm.was:+z.1f}; it may fall by {arm.allowed:.1f}{chance})"
    )


def _remarks(arm: GatedArm) -> Iterator[str]:
    yield from arm.reasons
    if arm.against != arm.arm:
        yield f"In the baseline, this arm is {arm.against}."
    if arm.fix_bits:
        yield _bits(arm.fix_bits)
    kept = (each for each in arm.behaviour if not (each.failed or each.is_lost))
    if held := [f"{each.name} {each.was:.0f}% to {each.now:.0f}%" for each in kept]:
        yield f"Rules and pickups that did not fail: {some(held)}."
    if arm.changed or arm.status != "not comparable":
        yield f"Changed since the baseline: {', '.join(arm.changed) or 'nothing that is recorded'}."
    if arm.growth:
        yield f"Costs: {', '.join(f'{cost} {share:+z.0%}' for cost, share in arm.growth.items())}."
    if arm.new_tasks:
        yield f"New, and not gated: {some(arm.new_tasks)}."
    yield from arm.notes


def _bits(bits: GatedBits) -> str:
    means = f"{bits.now:.4f} against {bits.was:.4f} on {count(bits.tasks, 'task')}"
    change = f"{bits.now - bits.was:+z.4f}; they may rise by {bits.allowed:.4f}"
    return f"fix_bits: {means} ({change}, p = {bits.p_value:.2g})."


def _fall(task: GatedTask) -> str:
    why = "; ".join(task.checks) or " or ".join(task.failure_modes)
    why = why and f", {why}"
    skills = f" (skills: {', '.join(task.skills)})" if task.skills else ""
    return f"{task.task_id}: {task.was:.4g} to {task.now:.4g}{why}{skills}"
