"""`cargo test`, whose only stable report is its console text.

An id is the root file of a test target, `::`, and the test's name.
"""

import re
import shlex

from miners.manifests import toml_at
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import MAX_TEXT, Invocation, has_started

DOCTESTS = "doctests"  # takes the place of the file in a doctest's id

_HEADER = re.compile(r"^ +(?:Running (?:unittests )?(.+) \(.*\)|Doc-tests \S+)$", re.MULTILINE)
_TEST = re.compile(r"^test (.+?)(?: \(line \d+\))?(?: - (?:should panic|compile.*))? \.\.\. ", re.M)
_OUTCOME = re.compile(r"(?:^|\n)(ok|FAILED|ignored.*)\n*$|(ok|FAILED)\n*$")
_TOTALS = re.compile(r"^test result: \w+\. (\d+) passed; ", re.MULTILINE)
_DETAILS = re.compile(r"^---- (.+?)(?: \(line \d+\))? stdout ----$", re.MULTILINE)


def script(run: Invocation) -> str:
    command, _, extra = (run.command or "cargo test").partition(" -- ")
    selection = run.selection
    filters = []
    if not any(test.startswith(DOCTESTS) for test in selection.only):
        filters += [test.partition("::")[2] for test in sorted(selection.only)]
    # A filter applies to every target, so a name is safe to skip only when one target runs.
    if len(selection.files) == 1:
        skipped = (t for t in sorted(selection.skip) if t.startswith(f"{selection.files[0]}::"))
        filters += [f"--skip={test.partition('::')[2]}" for test in skipped]
    for_cargo = shlex.join(["--no-fail-fast", "--color=never", *_targets(run)])
    for_tests = shlex.join(["--test-threads=1", "--exact", *filters])
    report = shlex.quote(str(run.report_path))
    return f"{command} {for_cargo} -- {extra} {for_tests} > {report} 2>&1"


def _targets(run: Invocation) -> list[str]:
    """Cargo's options for building only the selected files' targets. No option builds all."""
    if DOCTESTS in run.selection.files:
        return []
    manifest, options = toml_at(run.tree, "Cargo.toml"), []
    for file in run.selection.files:
        if integration_test := re.fullmatch(r"tests/([^/]+?)(/main)?\.rs", file):
            if "test" in manifest:  # which may give the target any name
                return ["--tests"]
            options.append(f"--test={integration_test[1]}")
            continue
        if "src/lib.rs" in run.tree or "lib" in manifest:
            options.append("--lib")
        if "src/main.rs" in run.tree or "bin" in manifest:
            options.append("--bins")
    return list(dict.fromkeys(options))


def read(run: Invocation, finished: Finished) -> Report:
    text = run.report_text()
    building, *parts = _HEADER.split(text)
    report = Report(loaded=has_started(finished), session=bool(parts))
    for file, part in zip(parts[::2], parts[1::2], strict=True):
        _read_target(file or DOCTESTS, part, report)
    report.finished = report.session and finished.limit is None
    report.absent = "It is in a module that is not part of the crate."
    if error := re.search(r"^error", building, re.MULTILINE):
        text = text[error.start() :]
    elif parts:
        text = text.removeprefix(building)
    report.output = text[:MAX_TEXT]
    return report


def _read_target(file: str, text: str, report: Report) -> None:
    listing = re.split(r"^(?:failures:$|test result: )", text, maxsplit=1, flags=re.MULTILINE)[0]
    _, *tests = _TEST.split(listing)
    _, *details = _DETAILS.split(text.rpartition("\nfailures:\n")[0])
    why = dict(zip(details[::2], details[1::2], strict=True))
    passed = []
    for name, rest in zip(tests[::2], tests[1::2], strict=True):
        found = _OUTCOME.search(rest)
        outcome, test = found and (found[1] or found[2]), f"{file}::{name}"
        if outcome == "ok":
            passed.append(test)
        elif outcome and outcome.startswith("ignored"):
            report.skipped[test] = outcome
        else:
            report.failed[test] = why.get(name, rest)[:MAX_TEXT]
            if not outcome:
                report.interrupted = test
    # A test can print lines that look like results, so passes count only if the total agrees.
    totals = _TOTALS.findall(text)
    if totals and int(totals[-1]) == len(passed):
        report.passed.update(passed)
