"""Any command that writes JUnit XML. An id is a test case's class name, `::`, and its name."""

import os
import posixpath
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

from miners.languages import language_of
from miners.layout import Layout
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import MAX_TEXT, Invocation, has_started, is_in, plain_file

_STARTED = "started"  # a file that dates the start of a run
_COPIES = {"classes", "test-classes", "resources"}  # where a build puts copies of the tests' data


def script(run: Invocation) -> str:
    path = str(run.report_path)
    command = (run.command or "").replace("{junit}", shlex.quote(path))
    # With PYTEST_ADDOPTS, a `make test` or a script that calls pytest works unchanged.
    variables = [f"SKILLBENCH_JUNIT_FILE={path}", f"PYTEST_ADDOPTS=--junitxml={shlex.quote(path)}"]
    started = shlex.quote(str(mark_start(run)))
    lines = [f"export {shlex.join(variables)}"]
    selected = [file for file in run.selection.files if file in run.tree]
    if "{files}" in command and len(selected) < max(len(run.selection.files), 1):
        # Ids name no file, so all the tests must run. Not every tool finds them by itself.
        reports = f"find . {shlex.quote(path)} -type f -newer {started} \\( -name '*.xml' -o"
        reports += " -name report \\) -exec grep -l '<testcase' {} + 2>/dev/null"
        lines += ["(", command.replace("{files}", ""), ")", "status=$?"]
        lines.append(f'[ -n "$({reports})" ] && exit $status')
        selected = Layout(run.tree).test_modules
    files = shlex.join(f"./{file}" for file in _of_one_language(selected, run))
    return "\n".join([*lines, command.replace("{files}", files)])


def _of_one_language(files: list[str], run: Invocation) -> list[str]:
    """One tool can't run both `CartTest.php` and `deploy_test.sh`, so the commoner sort wins."""
    if run.language != "other":
        return [file for file in files if language_of(file) == run.language]
    files = [file for file in files if is_in("other", file)]
    suffixes = Counter(posixpath.splitext(file)[1] for file in files)
    return [file for file in files if file.endswith(suffixes.most_common(1)[0][0])]


def mark_start(run: Invocation) -> Path:
    """A script calls this, so that `new_reports` can tell a new report from an old one."""
    return run.add_file(_STARTED, b"")


def read(run: Invocation, finished: Finished) -> Report:
    report = Report(loaded=has_started(finished))
    at_report_path = _document(run.scratch.host / "io" / "report")
    documents = new_reports(run).values() if at_report_path is None else [at_report_path]
    for document in documents:
        add_document(document, report)
    return concluded(report, finished)


def add_document(document: Element, report: Report) -> None:
    report.session = True
    with suppress(RecursionError):  # suites nested absurdly deep
        _add(document, "", report)


def concluded(report: Report, finished: Finished) -> Report:
    report.finished = report.session and finished.limit is None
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


def _document(path: Path) -> Element | None:
    with suppress(ParseError, ValueError, LookupError):
        document = fromstring(plain_file(path).lstrip())
        if document.tag in ("testsuite", "testsuites"):
            return document
    return None


def new_reports(run: Invocation) -> dict[str, Element]:
    """The reports that the run wrote in the project, by path. An older one says nothing of it."""
    documents = {name: _document(path) for name, path in sorted(_written_files(run))}
    return {name: document for name, document in documents.items() if document is not None}


def _written_files(run: Invocation) -> Iterator[tuple[str, Path]]:
    project, mark = run.scratch.host / "tree" / run.folder, run.scratch.host / "support" / _STARTED
    if project.resolve() != project or not mark.exists():
        return
    started = mark.stat().st_mtime_ns
    for folder, inner, names in os.walk(project):
        if Path(folder).name in ("target", "build"):
            inner[:] = set(inner) - _COPIES
        for path in (Path(folder, name) for name in names if name.endswith(".xml")):
            name = path.relative_to(project).as_posix()
            with suppress(PermissionError):
                changed = path.lstat().st_mtime_ns
                # A coarse clock may give a new file the mark's own time.
                if changed > started or (changed == started and name not in run.tree):
                    yield name, path
