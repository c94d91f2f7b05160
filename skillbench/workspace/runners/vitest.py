"""Vitest, whose JSON report has the form of Jest's."""

import shlex

from skillbench.workspace.runners.base import Job
from skillbench.workspace.runners.jest import read
from skillbench.workspace.runners.scripts import command_for

__all__ = ["PATTERN", "read", "script"]

PATTERN = r"\bvitest(\s|$)"


def script(job: Job) -> str:
    command = job.command or command_for(job.tree, PATTERN) or "vitest"
    options = ["--reporter=json", f"--outputFile={job.report_path}", "--coverage.enabled=false"]
    options += [] if "--run" in command.split() else ["--run"]
    return f"{command} {shlex.join([*job.selection.files, *options])}"
