"""Node's own runner, node:test, through a reporter of ours."""

import re
import shlex
from pathlib import Path

from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Job
from skillbench.workspace.runners.scripts import command_for

PATTERN = r"\b(node|tsx)\s(.*\s)?--test(?!\S)"
_REPORTER = Path(__file__).with_name("node_reporter.mjs")
_LAST_WORD = re.compile(r"(\S+)\s+[^-\s]\S*$")
_TAKES_A_VALUE = re.compile(
    r"-[rC]|--(import|require|(experimental-)?loader|conditions|env-file|disable-warning"
    r"|test-(timeout|concurrency|isolation|shard|\w+-pattern|global-setup))"
)


def script(job: Job) -> str:
    command = job.command or command_for(job.tree, PATTERN) or "node --test"
    reporter = job.support(_REPORTER.name, _REPORTER.read_bytes())
    options = [f"--test-reporter={reporter}", f"--test-reporter-destination={job.report_path}"]
    if job.selection.files:  # in place of the command's own files, which come last
        while (file := _LAST_WORD.search(command)) and not _TAKES_A_VALUE.fullmatch(file[1]):
            command = command[: file.end(1)]
    # Node takes anything after the first file for another file.
    command = re.sub(
        r"\s--test(?!\S)", lambda _: f" --test {shlex.join(options)}", command, count=1
    )
    return f"{command} {shlex.join(f'./{file}' for file in job.selection.files)}"


def read(job: Job, finished: Finished) -> Report:
    return Report.parse(job.report_text().split("\n"))
