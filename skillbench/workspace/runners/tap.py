"""Any JavaScript tool that prints TAP, as AVA, tap, tape, QUnit and (with our reporter) Jasmine do.

TAP names no files, so the tool is started once for each. An id is the file, `::` and a title.
"""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import MAX_TEXT, Invocation, has_started

_FILE, _END = "\x1efile ", "\x1eend"  # our own lines, between the tool's
_POINT = re.compile(r"(not )?ok\b(?: \d+)?( -)? ?((?:\\.|[^#\\]|\\$|(?<! )#|#(?! ))*)(?:# (.*))?")
_PLAN = re.compile(r"^1\.\.(\d{1,9})\b", re.MULTILINE)
# AVA and QUnit report a file that they can't load as a test that fails.
_LOAD_FAULT = re.compile(
    r"::(global failure$|No tests found in |.* exited with a non-zero exit code)"
)


def script(command: str, folder: Path, files: Iterable[str], run: Invocation) -> str:
    report = shlex.quote(str(run.report_path))
    lines = ["{"]
    for file in files:
        lines.append(shlex.join(["printf", r"\n%s\n", _FILE + file]))
        lines.append(f"({command} {shlex.quote(str(folder / file))}) || status=$?")
    return "\n".join([*lines, f"printf '\\n{_END}'", f"}} >{report} 2>&1", "exit ${status:-0}"])


def read(run: Invocation, finished: Finished) -> Report:
    text = run.report_text()
    report = Report(loaded=has_started(finished), session=True, finished=text.endswith(_END))
    for section in text.removesuffix(_END).split(f"\n{_FILE}")[1:]:
        file, _, output = section.partition("\n")
        _read_file(file, output, report)
    return report


def _read_file(file: str, output: str, report: Report) -> None:
    lines = output.split("\n")
    titles = [point[3].strip() for point in map(_POINT.fullmatch, lines) if point]
    plan = _PLAN.search(output)
    is_whole = bool(plan and titles and int(plan[1]) == len(titles))
    if len(titles) == 1 and titles[0].endswith(file):  # its tests are nested under its name
        lines = [line[4:] for line in lines if line.startswith("    ")]
        is_whole = is_whole and any(map(_PLAN.match, lines))
    found = Report()
    group, failing, since = "", "", 0
    for number, line in enumerate(lines):
        if point := _POINT.fullmatch(line):
            # A line of tape's is one assertion, and the comment above it names the test.
            title = point[3].strip() if point[2] or not group else group
            test, failing = f"{file}::{title}", ""
            if re.match(r"(?i)skip|todo", point[4] or ""):
                found.skipped[test] = point[4]
            elif point[1]:
                failing = test
                nested = [each for each in lines[since:number] if each.startswith("    ")]
                found.failed.setdefault(test, "\n".join([*nested, point[3]]))
            else:
                found.passed.add(test)
            since = number
        elif line.startswith("# "):
            group, failing, since = line[2:].strip(), "", number
        elif failing and line.startswith(" ") and len(found.failed[failing]) < MAX_TEXT:
            found.failed[failing] += f"\n{line}"
    is_unloaded = not found.passed and any(map(_LOAD_FAULT.search, found.failed))
    if is_unloaded or not is_whole or not found.seen:
        report.uncollected[file] = why = output[-MAX_TEXT:].strip() or "It printed no TAP."
        found.failed = {} if is_unloaded else dict.fromkeys(found.passed, why) | found.failed
    report.passed |= found.passed - found.failed.keys()
    report.skipped |= found.skipped
    report.failed |= {test: why[:MAX_TEXT] for test, why in found.failed.items()}
