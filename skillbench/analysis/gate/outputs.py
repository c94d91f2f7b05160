"""The gate's answer as text, Markdown, JUnit XML and an SVG gauge. Users' text stays text."""

import math
import re
from collections.abc import Callable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from skillbench.analysis.gate.ruling import ArmRuling, BitsRuling, Gate, Status, TaskRuling
from skillbench.text import count, one_line, some

MAX_LISTED = 30  # fallen tasks, for each arm

_HEADLINES: dict[Status, str] = {
    "passed": "Gate passed",
    "regression": "Gate failed: regression",
    "not comparable": "Gate undecided: the runs can't be compared",
}
_COLOURS: dict[Status, str] = {
    "passed": "#1a7f37",
    "regression": "#cf222e",
    "not comparable": "#6e7781",
}


def _plain(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "?", one_line(text, 2000))  # XML has no room for those two


def _figures(arm: ArmRuling) -> str:
    if arm.was is None or arm.now is None:
        return arm.status
    chance = "" if arm.p_value is None else f", p = {arm.p_value:.2g}"
    return (
        f"{arm.status}, {arm.now:.1f} against {arm.was:.1f} on {count(len(arm.tasks), 'task')} "
        f"({arm.now - arm.was:+.1f}; it may fall by {arm.allowed:.1f}{chance})"
    )


def _bits(bits: BitsRuling) -> str:
    change = f"{bits.now - bits.was:+.4f}; they may rise by {bits.allowed:.4f}"
    return (
        f"fix_bits: {bits.now:.4f} against {bits.was:.4f} on {count(bits.tasks, 'task')} "
        f"({change}, p = {bits.p_value:.2g})."
    )


def _remarks(arm: ArmRuling) -> Iterator[str]:
    yield from arm.reasons
    if arm.against != arm.arm:
        yield f"In the baseline, this arm is {arm.against}."
    if arm.fix_bits:
        yield _bits(arm.fix_bits)
    if arm.changed or arm.status != "not comparable":
        yield f"Changed since the baseline: {', '.join(arm.changed) or 'nothing that is recorded'}."
    if arm.growth:
        yield f"Costs: {', '.join(f'{cost} {share:+.0%}' for cost, share in arm.growth.items())}."
    if arm.new_tasks:
        yield f"New, and not gated: {some(arm.new_tasks)}."
    yield from arm.notes


def _fall(task: TaskRuling) -> str:
    why = f", {' or '.join(task.failure_modes)}" if task.failure_modes else ""
    skills = f" (skills: {', '.join(task.skills)})" if task.skills else ""
    return f"{task.task_id}: {task.was:.4g} to {task.now:.4g}{why}{skills}"


def _rest(arm: ArmRuling) -> list[str]:
    return [f"and {more} more"] if (more := len(arm.fallen[MAX_LISTED:])) else []


def as_text(gate: Gate) -> str:
    lines = [f"{_HEADLINES[gate.status]}."]
    for arm in gate.arms:
        falls = [f"{'FAIL' if t.failed else 'fell'} {_fall(t)}" for t in arm.fallen[:MAX_LISTED]]
        lines += ["", _plain(f"{arm.arm}: {_figures(arm)}")]
        lines += (f"  {_plain(line)}" for line in [*_remarks(arm), *falls, *_rest(arm)])
    return "\n".join([*lines, *map(_plain, gate.notes)]) + "\n"


def as_markdown(gate: Gate) -> str:
    def text(raw: str) -> str:
        # A zero-width space keeps @names, #numbers and addresses from becoming links.
        escaped = re.sub(r"[\\`*_\[\]|~$!#]", r"\\\g<0>", _plain(raw).replace("&", "&amp;"))
        escaped = escaped.replace("<", "&lt;").replace(">", "&gt;")
        return re.sub(r"[@#]|:(?=[/\w])|www(?=\.)", "\\g<0>&#8203;", escaped)

    lines = [f"## skillbench: {_HEADLINES[gate.status]}"]
    for arm in gate.arms:
        lines += ["", f"**{text(arm.arm)}**: {_figures(arm)}", ""]
        lines += (f"- {text(remark)}" for remark in _remarks(arm))
        if arm.fallen:
            lines += [
                "",
                "| Task | Was | Now | Fails by itself | Skills | Why |",
                "|---|--:|--:|---|---|---|",
            ]
        for task in arm.fallen[:MAX_LISTED]:
            cells = [
                task.task_id,
                f"{task.was:.4g}",
                f"{task.now:.4g}",
                "yes" if task.failed else "no",
            ]
            cells += [", ".join(task.skills), ", ".join(task.failure_modes)]
            lines.append(f"| {' | '.join(map(text, cells))} |")
        lines += (f"\n{line}" for line in _rest(arm))
    return "\n".join([*lines, *(f"\n{text(note)}" for note in gate.notes)]) + "\n"


def as_junit(gate: Gate) -> str:
    root = Element("testsuites", name="skillbench gate")
    for arm in gate.arms:
        suite, name = SubElement(root, "testsuite", name=_plain(arm.arm)), _plain(arm.arm)
        why = " ".join(arm.reasons)
        if arm.fix_bits and not arm.tasks:
            cases = [("overall score", "skipped", "Only fix_bits were checked.")]
        else:
            overall = "error" if not arm.tasks else "failure" if arm.failed else ""
            cases = [("overall score", overall, why)]
        if arm.fix_bits:
            cases.append(("fix_bits", "failure" * arm.fix_bits.failed, _bits(arm.fix_bits)))
        cases += ((f"growth in {cost}", "failure", why) for cost in arm.over_limit)
        cases += ((t.task_id, "failure" if t.failed else "", _fall(t)) for t in arm.tasks)
        cases += ((task, "skipped", "It is not in the baseline.") for task in arm.new_tasks)
        for title, problem, message in cases:
            case = SubElement(suite, "testcase", classname=name, name=_plain(title))
            if problem:
                SubElement(case, problem, message=_plain(message))
    for holder in (root, *root):
        for key, tag in {
            "tests": "testcase",
            "failures": "failure",
            "errors": "error",
            "skipped": "skipped",
        }.items():
            holder.set(key, str(len(list(holder.iter(tag)))))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=False) + "\n"


def as_svg(gate: Gate) -> str:
    """A dial for each arm: the score as its arc, and the baseline as a tick."""
    width = 200 * len(gate.arms)
    root = Element(
        "svg", xmlns="http://www.w3.org/2000/svg", width=str(width), height="160", role="img"
    )
    root.attrib |= {"viewBox": f"0 0 {width} 160", "font-family": "system-ui, sans-serif"}
    SubElement(root, "title").text = _HEADLINES[gate.status]
    SubElement(root, "rect", width="100%", height="100%", rx="8", fill="#fff")
    for index, arm in enumerate(gate.arms):
        dial = SubElement(
            root, "g", {"text-anchor": "middle"}, transform=f"translate({100 + 200 * index} 100)"
        )
        colour, strokes = (
            _COLOURS[arm.status],
            [(f"M{_at(0)}A75 75 0 0 1 {_at(100)}", "#e1e4e8", 16)],
        )
        if arm.was is not None and arm.now is not None:
            strokes.append((f"M{_at(0)}A75 75 0 0 1 {_at(arm.now)}", colour, 16))
            strokes.append((f"M{_at(arm.was, 62)}L{_at(arm.was, 88)}", "#1f2328", 3))
        for path, stroke, thickness in strokes:
            SubElement(
                dial, "path", {"stroke-width": str(thickness)}, d=path, stroke=stroke, fill="none"
            )
        baseline = "" if arm.was is None else f", baseline {arm.was:.0f}"
        labels = [("?" if arm.now is None else f"{arm.now:.0f}", -4, 38, colour)]
        labels += [
            (one_line(_plain(arm.arm), 26), 26, 13, "#1f2328"),
            (arm.status + baseline, 46, 12, colour),
        ]
        for text, y, size, fill in labels:
            SubElement(dial, "text", {"font-size": str(size)}, y=str(y), fill=fill).text = text
    return tostring(root, encoding="unicode") + "\n"


def _at(score: float, radius: float = 75) -> str:
    angle = math.pi * score / 100
    return f"{-radius * math.cos(angle):.1f} {-radius * math.sin(angle):.1f}"


FORMATS: dict[str, Callable[[Gate], str]] = {
    "markdown": as_markdown,
    "junit": as_junit,
    "svg": as_svg,
}
