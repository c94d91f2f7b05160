"""`go test`, from its JSON events. An id is a test's file, `::`, and the name that Go gives it."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from miners.manifests import table, text_at
from miners.tree import Tree
from skillbench.text import parse_json
from skillbench.workspace.process import Finished
from skillbench.workspace.report import HUNG, Report
from skillbench.workspace.runners.base import MAX_TEXT, Invocation, has_started

MAX_FILTER = 100_000  # characters; Linux allows little more in one argument

_TEST = re.compile(r"^func ((?:Test|Example|Fuzz)\w*)\(", re.MULTILINE)
_PROGRESS = re.compile(r"\s*(=== [A-Z]+|--- [A-Z]+:) ")


def script(run: Invocation) -> str:
    selection = run.selection
    if selection.only:  # a subtest is run by running its parent
        wanted = {test.partition("::")[2].partition("/")[0] for test in selection.only}
    else:
        wanted = {
            name
            for (_, name), file in _tests(run).items()
            if not selection.files or file in selection.files
            if selection.wants(f"{file}::{name}")
        }
    names = f"^({'|'.join(sorted(wanted))})$"
    folders = sorted({f"./{posixpath.dirname(file)}" for file in selection.files}) or ["./..."]
    options = ["-json", "-vet=off", "-count=1"]
    if len(names) < MAX_FILTER:
        options += ["-run", names]
    command = (run.command or "go test").replace(" ./...", "")
    return f"{command} {shlex.join([*options, *folders])} > {shlex.quote(str(run.report_path))}"


def other_steps(project: Tree) -> str:
    """`go test` also vets the code. `script` doesn't, since old code may fail a newer vet."""
    return "go test -run '^$' ./..."


def read(run: Invocation, finished: Finished) -> Report:
    report, tests, module = Report(loaded=has_started(finished)), _tests(run), _module(run)
    printed: dict[str, str] = defaultdict(str)  # by test, or by folder
    running: dict[str, str] = {}  # test -> folder
    started_folders, failed_folders = set(), set()
    build_output = finished.output
    for event in _events(run.report_text()):
        action, name = event.get("Action"), str(event.get("Test", ""))
        folder = str(event.get("Package", "")).removeprefix(module).removeprefix("/")
        file = tests.get((folder, name.partition("/")[0]))
        test = f"{file}::{name}" if file else folder
        if action == "build-output":
            build_output += str(event.get("Output"))
        elif action == "output":
            text = str(event.get("Output"))
            if len(printed[test]) < MAX_TEXT and not _PROGRESS.match(text):
                printed[test] += text
        elif not name and action in ("pass", "fail", "skip"):
            report.session = True
            if action == "fail":
                failed_folders.add(folder)
        elif file and action == "run":
            report.session = True
            running[test] = folder
            started_folders.add(folder)
        elif file and action in ("pass", "fail", "skip"):
            running.pop(test, None)
            if action == "pass":
                report.passed.add(test)
            elif action == "skip":
                report.skipped[test] = printed[test]
            else:
                report.failed[test] = printed[test]
                if re.search(r"^panic: ", printed[test], re.MULTILINE):
                    report.interrupted = test  # a panic ends its package's other tests
    for test, folder in running.items():
        report.failed[test] = printed[test] + printed[folder] or HUNG
        report.interrupted = test
    for (folder, _), file in tests.items():
        if folder in failed_folders - started_folders:  # its package did not build
            report.uncollected[file] = (build_output + printed[folder])[:MAX_TEXT]
    report.finished = report.session and finished.limit is None
    return report


def _events(text: str) -> Iterator[dict[str, Any]]:
    for line in text.split("\n"):
        # Before Go 1.24, a package that doesn't build gets just this line.
        if broken := re.fullmatch(r"FAIL\t(\S+) \[(build|setup) failed\]", line):
            yield {"Action": "fail", "Package": broken[1]}
        with suppress(ValueError):
            yield table(parse_json(line))


def _tests(run: Invocation) -> dict[tuple[str, str], str]:
    """The file that defines each test, by its folder and name."""
    return {
        (posixpath.dirname(path), name): path
        for path, blob in run.tree.items()
        if path.endswith("_test.go")
        for name in _TEST.findall(blob.text())
    }


def _module(run: Invocation) -> str:
    found = re.search(r'^module\s+"?([^\s"]+)', text_at(run.tree, "go.mod"), re.MULTILINE)
    return found[1] if found else ""
