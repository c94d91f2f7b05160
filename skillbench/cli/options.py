"""The options that several commands share, and what --json does.

Most options are None when left out, so that the library's default applies, or that of the run
being resumed. Their help then spells the default out.
"""

import json
from collections.abc import Callable
from operator import methodcaller
from typing import Any, TypeVar

import click

Result = TypeVar("Result")


def option(*names: str, **settings: Any) -> click.Option:
    """Like `click.option`, but gives the option itself, to be put in a list."""
    return click.Option(names, **settings)


as_json = option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_result(
    result: Result,
    as_json: bool,
    print_text: Callable[[Result], None],
    to_json: Callable[[Result], object] = methodcaller("to_json"),
) -> None:
    """Print a command's result for people to read, or with --json, for programs."""
    if as_json:
        click.echo(json.dumps(to_json(result), indent=2))
    else:
        print_text(result)


# Choosing tasks

suite = option("--suite", metavar="DIR", help="The folder of tasks.  [default: .bench/tasks]")
suite_of_run = option(
    "--suite", metavar="DIR", help="The folder of tasks.  [default: the one that the run used]"
)
tasks = option("--task", "tasks", multiple=True, metavar="ID", help="Only this task. Repeatable.")
tags = option(
    "--tag",
    "tags",
    multiple=True,
    metavar="TAG",
    help="Only tasks with this tag. Mining gives sizes (small, medium, large) and types (bug-fix, "
    "feature, refactor, migration). Repeatable.",
)
paths = option(
    "--path",
    "paths",
    multiple=True,
    metavar="PATH",
    help="Only tasks that change source under this folder or glob, from the repository's root. "
    "Repeatable.",
)
MINED_KINDS = ["fix", "test", "review", "refactor"]

# Models and agents

MODEL_NAMES = "a short name such as qwen3.5-4b, a GGUF's path, owner/repo/file.gguf or NAME@URL"
model = option(
    "--model", metavar="MODEL", help=f"The model: {MODEL_NAMES}.  [default: the pinned one]"
)
judge = option(
    "--judge",
    metavar="MODEL",
    help="The model that grades tasks' rubrics.  [default: the pinned one]",
)
agent_cmd = option(
    "--agent-cmd",
    metavar="CMD",
    help="Use this shell command as the agent. It starts among the task's files, and finds the "
    "statement in the file `$SKILLBENCH_PROMPT_FILE`.",
)
seed = option(
    "--seed", type=int, metavar="N", help="Every call's seed is derived from this.  [default: 0]"
)
sampling = [
    option(
        "--temperature",
        type=float,
        metavar="T",
        help="How freely to sample; 0 takes the likeliest token.  [default: as pinned, or 0]",
    ),
    option(
        "--context",
        type=int,
        metavar="N",
        help="Tokens for the prompt, thinking and reply together.  [default: as pinned, or 8192]",
    ),
    option(
        "--max-tokens",
        type=int,
        metavar="N",
        help="The most tokens in one reply.  [default: as pinned, or 1024]",
    ),
    option(
        "--thinking/--no-thinking",
        default=None,
        help="Let a reasoning model think before it replies.  [default: as pinned, or off]",
    ),
    option(
        "--thinking-tokens",
        type=int,
        metavar="N",
        help="The most tokens of thinking before a reply.  [default: as pinned, or 1024]",
    ),
    option(
        "--top-k",
        type=int,
        metavar="K",
        help="Sample among the K likeliest tokens.  [default: as pinned, or 40]",
    ),
    option(
        "--top-p",
        type=float,
        metavar="P",
        help="Sample among the likeliest tokens whose chances add up to P.  "
        "[default: as pinned, or 0.95]",
    ),
    option(
        "--min-p",
        type=float,
        metavar="P",
        help="Never sample a token under P times as likely as the best.  "
        "[default: as pinned, or 0.05]",
    ),
]
_in_process = [
    option(
        "--skill-in",
        type=click.Choice(["user", "system"]),
        help="Where the `edit` agent puts a skill: in the user's message, after the code, or in "
        "the system message.  [default: as pinned, or user]",
    ),
    option(
        "--stop-early/--no-stop-early",
        default=None,
        help="End the `edit` agent's reply once its edit is whole, or it is in a loop.  "
        "[default: as pinned, or on]",
    ),
    option(
        "--chunk-tokens",
        type=int,
        metavar="N",
        help="Read prompts in chunks of N tokens, from 16 to 2048. Only whole chunks are reused "
        "between prompts.  [default: as pinned, or 64]",
    ),
    option(
        "--draft-tokens",
        type=int,
        metavar="N",
        help="Speed replies up by guessing up to N tokens ahead, from 0 (off) to 31.  "
        "[default: as pinned, or 31]",
    ),
]
model_settings = {"Model settings": sampling, "Advanced model settings": _in_process}

# Running tests

python = option(
    "--python",
    metavar="VERSION|PATH",
    help="The Python for tests: a version to build environments with, such as 3.12, or a virtual "
    "environment to use as it is.  [default: chosen for each task]",
)
test_cmd = option(
    "--test-cmd",
    metavar="CMD",
    help="How to run the tests: a command that starts a known runner, or any that writes JUnit XML "
    "to `{junit}`.  [default: detected]",
)
scheduler = option(
    "--scheduler",
    metavar="ADDRESS",
    help="Do the work on this Dask scheduler's workers, and not on this machine.",
)
require_sandbox = option(
    "--require-sandbox", is_flag=True, help="Stop, rather than warn, if there is no sandbox."
)
unsandboxed_shell = option(
    "--unsandboxed-shell", is_flag=True, help="Let agents run commands even if there is no sandbox."
)

# Output

out = option("--out", metavar="DIR", help="The folder for the CSV and traces.  [default: results]")
