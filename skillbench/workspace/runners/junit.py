"""Any command that writes JUnit XML. An id is a test case's class name, `::`, and its name."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import MAX_TEXT, Invocation, has_started, plain_file


def script(run: Invocation) -> str:
    path = str(run.report_path)
    files = shlex.join(f"./{file}" for file in run.selection.files if file in run.tree)
    command = (run.command or "").replace("{junit}", shlex.quote(path)).replace("{files}", files)
    # With PYTEST_ADDOPTS, a `make test` or a script that calls pytest works unchanged.
    variables = [f"SKILLBENCH_JUNIT_FILE={path}", f"PYTEST_ADDOPTS=--junitxml={shlex.quote(path)}"]
    return f"export {shlex.join(variables)}\n{command}"


def read(run: Invocation, finished: Finished) -> Report:
    report = Report(loaded=has_started(finished))
    at_report_path = list(_documents([run.scratch.host / "io" / "report"]))
    for document in at_report_path or _documents(_new_files(run)):
        report.session = True
        report.finished = finished.limit is None
        with suppress(RecursionError):  # suites nested absurdly deep
            _add(document, "", report)
    if report.session and (finished.exit_code or report.failed):
        # A file that fails to load is reported under its own name, and its tests are left out.
        report.absent = "\n".join(report.failed.values())[:MAX_TEXT] or "It did not run."
    return report


def _add(element: Element, suite: str, report: Report) -> None:
    for child in element:
        if child.tag in ("testsuite", "testsuites"):
            _add(child, child.get("name") or suite, report)
        elif child.tag == "testcase":
            group = child.get("classname") or suite or element.get("name") or "tests"
            test = f"{group}::{child.get('name', '')}"
            notes = {note.tag: note for note in child}
            if problems := [notes[tag] for tag in ("failure", "error") if tag in notes]:
                report.failed[test] = _text(problems[0])
            elif "skipped" in notes:
                report.skipped[test] = _text(notes["skipped"])
            elif child.get("status") in ("notrun", "disabled", "skipped"):
                report.skipped[test] = ""
            else:
                report.passed.add(test)


def _text(note: Element) -> str:
    return ((note.text or "").strip() or note.get("message", ""))[:MAX_TEXT]


def _documents(paths: list[Path]) -> Iterator[Element]:
    for path in paths:
        with suppress(ParseError, ValueError, LookupError):
            document = fromstring(plain_file(path).lstrip())
            if document.tag in ("testsuite", "testsuites"):
                yield document


def _new_files(run: Invocation) -> list[Path]:
    """XML files that the run made. One that was in the tree before says nothing about it."""
    project = run.scratch.host / "tree" / run.folder
    if project.resolve() != project:
        return []
    found = (Path(folder, name) for folder, _, names in os.walk(project) for name in names)
    xml_files = sorted(path for path in found if path.suffix == ".xml")
    return [path for path in xml_files if path.relative_to(project).as_posix() not in run.tree]
