"""Jest, from its JSON report."""

import json
import os
import re
import shlex

from miners.manifests import lines, table, tables
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import MAX_TEXT, Job, has_started
from skillbench.workspace.runners.scripts import command_for

PATTERN = r"\bjest(\.js)?(\s|$)|\breact-scripts test\b"


def script(job: Job) -> str:
    command = job.command or command_for(job.tree, PATTERN) or "jest"
    options = ["--json", f"--outputFile={job.report_path}", "--ci", "--coverage=false", "--bail=0"]
    options += ["--watchman=false", "--passWithNoTests", "--forceExit"]
    if not re.search(r"\s(-i|-w|--runInBand|--maxWorkers)", command):
        options.append("--runInBand")
    patterns = (re.sub(r"[^\w/]", r"\\\g<0>", f"/{file}") + "$" for file in job.selection.files)
    return f"{command} {shlex.join([*options, *patterns])}"


def read(job: Job, finished: Finished) -> Report:
    report = Report(loaded=has_started(finished))
    try:
        results = table(json.loads(job.report_text()))
    except (ValueError, RecursionError):
        return report
    report.session = report.finished = True
    for result in tables(results.get("testResults")):
        file = os.path.relpath(str(result.get("name")), job.cwd)
        if job.selection.files and file not in job.selection.files:
            continue
        tests = tables(result.get("assertionResults"))
        # A file can fail as a whole: on import, or in a hook around its tests.
        problem = None
        if result.get("status") == "failed" and all(t.get("status") != "failed" for t in tests):
            problem = report.uncollected[file] = str(result.get("message"))[:MAX_TEXT]
        for test in tests:
            name = "::".join([file, *lines(test.get("ancestorTitles")), str(test.get("title"))])
            if test.get("status") == "failed" or problem is not None:
                text = problem or "\n".join(lines(test.get("failureMessages")))
                report.failed[name] = text[:MAX_TEXT]
            elif test.get("status") == "passed":
                report.passed.add(name)
            else:
                report.skipped[name] = ""
    return report
