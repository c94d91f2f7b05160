"""The `script` oracle: any command, which passes by exiting 0."""

import re

from skillbench.oracles.base import Undecided, require_content
from skillbench.oracles.written.work import Work
from skillbench.tasks.oracles import ScriptOracle
from skillbench.tasks.trace import Check
from skillbench.text import clip, one_line, printable
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.trees import start_repository, write_tree

MAX_EVIDENCE = 2_000  # characters

_ASKS_FOR_CONTENT = re.compile(r"SKILLBENCH_(REPLY|TRACE)_FILE")
# A program that is missing from the machine or the task. One in the tree is the agent's affair.
_NOT_OURS = re.compile(
    r"/support/\S+: (?:line )?\d+: ([^\s/:]+|\S*/support/task/\S+): "
    r"((command )?not found|Permission denied|No such file)"
    r"|(?:can't open file|cannot open) '?(\S*/support/task/[^\s':]+)"
)


def run_script(oracle: ScriptOracle, work: Work, testbed: Testbed, is_proved: bool) -> Check:
    """A script that has passed the true solution is known to work, so all blame is the agent's."""
    task, name = work.task, one_line(f"script {oracle.run}", 80)
    if any(map(_ASKS_FOR_CONTENT.search, [oracle.run, *(b.text() for b in task.support.values())])):
        require_content(work.transcript)
    with testbed.prepared(work.tree) as scratch:
        start_repository(testbed.built(task.workspace), scratch.host / "tree")  # for `git diff`
        support, inside = scratch.host / "support", scratch.inside / "support"
        (support / "task").mkdir()
        write_tree(task.support, support / "task")
        given = {
            "SKILLBENCH_PROMPT_FILE": ("prompt.md", task.statement),
            "SKILLBENCH_REPLY_FILE": ("reply.md", work.transcript.reply),
            "SKILLBENCH_TRACE_FILE": ("trace.json", work.transcript.model_dump_json(indent=1)),
        }
        env = {"SKILLBENCH_TASK_DIR": str(inside / "task")}
        for variable, (file, text) in given.items():
            (support / file).write_bytes(text.encode())
            env[variable] = str(inside / file)
        finished = testbed.run(oracle.run, scratch, testbed.host.settings, env)
    if not is_proved and (missing := _NOT_OURS.search(finished.output)):
        raise Undecided(
            "script can't start",
            f"{missing[1] or missing[4]} can't be run. Check the script, and that a program "
            "outside /usr has its folder in `tests.read`.",
        )
    ending = f"{finished.limit} limit" if finished.limit else f"exit code {finished.exit_code}"
    output = clip(printable(finished.output).strip(), MAX_EVIDENCE)
    passed = finished.exit_code == 0 and not finished.limit
    return Check(
        name=name, passed=passed, evidence=output if passed else f"{ending}\n{output}".strip()
    )
