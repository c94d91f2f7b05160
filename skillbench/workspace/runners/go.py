"""`go test`, from its JSON events. An id is a test's file, `::`, and the name that Go gives it."""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from miners.manifests import table
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import MAX_TEXT, Job, has_started

PATTERN = r"\bgo test\b"
MAX_FILTER = 100_000  # characters; Linux allows little more in one argument

_TEST = re.compile(r"^func ((?:Test|Example|Fuzz)\w*)\(", re.MULTILINE)
_PROGRESS = re.compile(r"\s*(=== [A-Z]+|--- [A-Z]+:) ")


def script(job: Job) -> str:
    selection = job.selection
    wanted = {test.partition("::")[2].partition("/")[0] for test in selection.only} or {
        name
        for (_, name), file in _tests(job).items()
        if (not selection.files or file in selection.files) and selection.wants(f"{file}::{name}")
    }
    names = f"^({'|'.join(sorted(wanted))})$"
    folders = sorted({f"./{posixpath.dirname(file)}" for file in selection.files}) or ["./..."]
    options = [
        "-json",
        "-vet=off",
        "-count=1",
        *(["-run", names] if len(names) < MAX_FILTER else []),
    ]
    command = (job.command or "go test").replace(" ./...", "")
    return f"{command} {shlex.join([*options, *folders])} > {shlex.quote(str(job.report_path))}"


def read(job: Job, finished: Finished) -> Report:
    report, tests, module = Report(loaded=has_started(finished)), _tests(job), _module(job)
    printed: dict[str, str] = defaultdict(str)  # by test, or by folder
    running: dict[str, str] = {}  # test -> folder
    ran, failed, building = set(), set(), finished.output
    for event in _events(job.report_text()):
        action, name = event.get("Action"), str(event.get("Test", ""))
        folder = str(event.get("Package", "")).removeprefix(module).removeprefix("/")
        file = tests.get((folder, name.partition("/")[0]))
        test = f"{file}::{name}" if file else folder
        if action == "build-output":
            building += str(event.get("Output"))
        elif action == "output" and not _PROGRESS.match(text := str(event.get("Output"))):
            printed[test] += text if len(printed[test]) < MAX_TEXT else ""
        elif not name and action in ("pass", "fail", "skip"):
            report.session = True
            failed |= {folder} if action == "fail" else set()
        elif file and action == "run":
            report.session, running[test] = True, folder
            ran.add(folder)
        elif file and action in ("pass", "fail", "skip"):
            running.pop(test, None)
            if action == "pass":
                report.passed.add(test)
            else:
                (report.failed if action == "fail" else report.skipped)[test] = printed[test]
            if action == "fail" and re.search(r"^panic: ", printed[test], re.MULTILINE):
                report.interrupted = test  # which ends its package's other tests
    for test, folder in running.items():
        report.failed[test] = (
            printed[test] + printed[folder] or "The test hung or ended the process."
        )
        report.interrupted = test
    for (folder, _), file in tests.items():
        if folder in failed - ran:
            report.uncollected[file] = (building + printed[folder])[:MAX_TEXT]
    report.finished = report.session and finished.limit is None
    return report


def _events(text: str) -> Iterator[dict[str, Any]]:
    for line in text.split("\n"):
        # Before Go 1.24, a package that doesn't build gets just this line.
        if broken := re.fullmatch(r"FAIL\t(\S+) \[(build|setup) failed\]", line):
            yield {"Action": "fail", "Package": broken[1]}
        with suppress(ValueError, RecursionError):
            yield table(json.loads(line))


def _tests(job: Job) -> dict[tuple[str, str], str]:
    """The file that defines each test, by its folder and name."""
    return {
        (posixpath.dirname(path), name): path
        for path, blob in job.tree.items()
        if path.endswith("_test.go")
        for name in _TEST.findall(blob.text())
    }


def _module(job: Job) -> str:
    text = job.tree["go.mod"].text() if "go.mod" in job.tree else ""
    found = re.search(r'^module\s+"?([^\s"]+)', text, re.MULTILINE)
    return found[1] if found else ""
