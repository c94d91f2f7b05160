"""The `script` oracle: any command, which passes by exiting 0."""

import re

from miners.tree import overlay
from skillbench.oracles.base import MAX_EVIDENCE, Submission, Undecided, require_content
from skillbench.tasks.oracles import ScriptOracle
from skillbench.tasks.trace import Check
from skillbench.text import clip, one_line, printable
from skillbench.workspace.process import Finished
from skillbench.workspace.trees import start_repository, write_tree

_ASKS_FOR_CONTENT = re.compile(r"SKILLBENCH_(REPLY|TRACE)_FILE")
# The shell's complaint about a program that the machine or the task should have provided. A program
# that is missing from the tree doesn't match, since the agent may have been meant to write it.
_MISSING_PROGRAM = re.compile(
    r"/support/\S+: (?:line )?\d+: ([^\s/:]+|\S*/support/task/\S+): "
    r"((command )?not found|Permission denied|No such file)"
    r"|(?:can't open file|cannot open) '?(\S*/support/task/[^\s':]+)"
)


def check_script(oracle: ScriptOracle, submission: Submission) -> list[Check]:
    own = {**submission.task.support, **submission.task.checkers}
    scripts = [oracle.run, *(blob.text() for blob in own.values())]
    if any(map(_ASKS_FOR_CONTENT.search, scripts)):
        require_content(submission.transcript)
    finished = _run(oracle.run, submission)
    if missing := _missing_program(finished.output, scripts, submission):
        raise Undecided(
            f"{missing} can't be run. Check the script, and that a program "
            "outside /usr has its folder in `tests.read`.",
            "script can't start",
        )
    ending = f"{finished.limit} limit" if finished.limit else f"exit code {finished.exit_code}"
    output = clip(printable(finished.output).strip(), MAX_EVIDENCE)
    passed = finished.exit_code == 0 and not finished.limit
    evidence = output if passed else f"{ending}\n{output}".strip()
    return [Check(name=one_line(f"script {oracle.run}", 80), passed=passed, evidence=evidence)]


def _missing_program(output: str, scripts: list[str], submission: Submission) -> str | None:
    """A program that the task's own scripts call, and that this machine lacks."""
    found = _MISSING_PROGRAM.search(output)
    if not found or submission.oracles_work:  # once they have worked, any failure is the agent's
        return None
    program = found[1] or found[4]
    name = re.compile(rf"(?<![\w-]){re.escape(program.rpartition('/')[2])}(?![\w-])")
    return program if any(map(name.search, scripts)) else None


def _run(script: str, submission: Submission) -> Finished:
    """Run it in the finished tree, with variables that name the task's files and the trace."""
    task, transcript, testbed = submission.task, submission.transcript, submission.testbed
    given = {
        "SKILLBENCH_PROMPT_FILE": ("prompt.md", task.statement),
        "SKILLBENCH_REPLY_FILE": ("reply.md", transcript.reply),
        "SKILLBENCH_TRACE_FILE": ("trace.json", transcript.model_dump_json(indent=1)),
    }
    with testbed.prepared(overlay(submission.tree, task.checkers)) as scratch:
        start_repository(testbed.built(task.workspace), scratch.host / "tree")  # for `git diff`
        support, inside = scratch.host / "support", scratch.inside / "support"
        (support / "task").mkdir()
        write_tree(task.support, support / "task")
        env = {"SKILLBENCH_TASK_DIR": str(inside / "task")}
        for variable, (file, text) in given.items():
            (support / file).write_bytes(text.encode())
            env[variable] = str(inside / file)
        return testbed.run(script, scratch, testbed.host.settings, env)
