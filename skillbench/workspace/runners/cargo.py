"""`cargo test`, whose only stable report is text. Each part is checked against its own totals.

An id is the root file of a test target, `::`, and the test's name.
"""

import re
import shlex
from contextlib import suppress

from miners.manifests import toml_at
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import MAX_TEXT, Job, has_started

PATTERN = r"\bcargo( \+\S+)? test\b"
DOCTESTS = "doctests"  # stands for a file in their ids

_HEADER = re.compile(r"^ +(?:Running (?:unittests )?(.+) \(.*\)|Doc-tests \S+)$", re.MULTILINE)
_TEST = re.compile(r"^test (.+?)(?: \(line \d+\))?(?: - (?:should panic|compile.*))? \.\.\. ", re.M)
_OUTCOME = re.compile(r"(?:^|\n)(ok|FAILED|ignored.*)\n*$|(ok|FAILED)\n*$")
_TOTALS = re.compile(r"^test result: \w+\. (\d+) passed; ", re.MULTILINE)
_DETAILS = re.compile(r"^---- (.+?)(?: \(line \d+\))? stdout ----$", re.MULTILINE)


def script(job: Job) -> str:
    command, _, extra = (job.command or "cargo test").partition(" -- ")
    selection = job.selection
    filters = []
    if not any(test.startswith(DOCTESTS) for test in selection.only):
        filters += [test.partition("::")[2] for test in sorted(selection.only)]
    # Filters know nothing of targets, so only a name in a lone target is safe to skip.
    if len(selection.files) == 1:
        skipped = (t for t in sorted(selection.skip) if t.startswith(f"{selection.files[0]}::"))
        filters += [f"--skip={test.partition('::')[2]}" for test in skipped]
    ours = shlex.join(["--no-fail-fast", "--color=never", *_targets(job)])
    theirs = shlex.join(["--test-threads=1", "--exact", *filters])
    return f"{command} {ours} -- {extra} {theirs} > {shlex.quote(str(job.report_path))} 2>&1"


def _targets(job: Job) -> list[str]:
    if DOCTESTS in job.selection.files:
        return []
    manifest, options = toml_at(job.tree, "Cargo.toml"), []
    for file in job.selection.files:
        if not (named := re.fullmatch(r"tests/([^/]+?)(/main)?\.rs", file)):
            options += ["--lib"] if "src/lib.rs" in job.tree or "lib" in manifest else []
            options += ["--bins"] if "src/main.rs" in job.tree or "bin" in manifest else []
        elif "test" not in manifest:
            options.append(f"--test={named[1]}")
        else:
            return ["--tests"]
    return list(dict.fromkeys(options))


def read(job: Job, finished: Finished) -> Report:
    text = job.report_text()
    building, *parts = _HEADER.split(text)
    report = Report(loaded=has_started(finished), session=bool(parts))
    for file, part in zip(parts[::2], parts[1::2], strict=True):
        _read_target(file or DOCTESTS, part, report)
    report.finished = report.session and finished.limit is None
    report.absent = "It is in a module that is not part of the crate."
    errors = re.search(r"^error", building, re.MULTILINE)
    report.output = text[errors.start() if errors else len(building) if parts else 0 :][:MAX_TEXT]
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
            report.interrupted = report.interrupted if outcome else test
    with suppress(IndexError):
        if int(_TOTALS.findall(text)[-1]) == len(passed):
            report.passed.update(passed)
