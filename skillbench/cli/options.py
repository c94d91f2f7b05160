"""Short ways to declare an option, the options that commands share, and what --json does."""

import json
import os
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

import click

from skillbench.cli.help import Heading

Result = TypeVar("Result")


def option(
    usage: str, help: str, *, name: str | None = None, otherwise: object = None, **settings: Any
) -> click.Option:
    """`usage` is the flag and its placeholder, as in "--out DIR". `settings` go to click.

    Most options have no `default`, so that the library's applies, or that of the run being
    resumed. `otherwise` tells the reader what that is. `name` is the argument's, if not the flag's.
    """
    word, _, placeholder = usage.partition(" ")
    if otherwise is not None:
        help += f"  [default: {otherwise}]"
    settings |= {"metavar": placeholder or None, "show_default": otherwise is None}
    return click.Option([word, name] if name else [word], help=help, **settings)


def repeatable(usage: str, help: str, **settings: Any) -> click.Option:
    """The command gets its values under the plural name: --task gives `tasks`."""
    plural = usage.split()[0].removeprefix("--") + "s"
    return option(usage, f"{help} Repeatable.", name=plural, multiple=True, **settings)


flag = partial(option, is_flag=True)

as_json = flag("--json", "Print the result as JSON.", name="as_json")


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


out = option("--out DIR", "The folder for the CSV and traces.", otherwise="results")

# Choosing tasks

MINED_KINDS = ["fix", "test", "review", "refactor"]
suite = option("--suite DIR", "The folder of tasks.", otherwise=".bench/tasks")
suite_of_run = option("--suite DIR", "The folder of tasks.", otherwise="the run's")
tasks = repeatable("--task ID", "Only this task.")
tags = repeatable("--tag TAG", "Only tasks with this tag, such as small, large or bug-fix.")
paths = repeatable(
    "--path PATH", "Only tasks that change source under this folder or glob, from the root."
)

# Models and agents

MODEL_NAMES = "a short name such as qwen3.5-4b, a GGUF's path, owner/repo/file.gguf or NAME@URL"
model = option("--model MODEL", f"The model: {MODEL_NAMES}.", otherwise="the pinned one")
judge = option("--judge MODEL", "The model that grades rubrics.", otherwise="the pinned one")
seed = option("--seed N", "Every call's seed is derived from this.", type=int, otherwise=0)
agent_cmd = option(
    "--agent-cmd CMD", "A shell command as the agent. It reads the file `$SKILLBENCH_PROMPT_FILE`."
)


def _setting(usage: str, help: str, unpinned: object, **settings: Any) -> click.Option:
    """A setting that a pin can hold. Its type is by default that of its value without a pin."""
    settings.setdefault("type", type(unpinned))
    return option(usage, help, otherwise=f"as pinned, or {unpinned}", **settings)


def _toggle(name: str, help: str, unpinned: str) -> click.Option:
    return _setting(f"--{name}/--no-{name}", help, unpinned, type=bool, default=None)


sampling: list[click.Option | Heading] = [
    Heading("Model settings"),
    _setting(
        "--temperature T",
        "How freely to sample; 0 takes the likeliest token.",
        "0.7 for `edit` on a local model, else 0",
        type=float,
    ),
    _setting("--context N", "Tokens for the prompt, thinking and reply together.", 8192),
    _setting("--max-tokens N", "The most tokens in one reply.", 1024),
    _toggle(
        "thinking", "Let a reasoning model think before it replies.", "off, or most endpoints' own"
    ),
    _setting("--thinking-tokens N", "The most tokens of thinking before a reply.", 1024),
    _setting("--top-k K", "Sample among the K likeliest tokens.", 40),
    _setting("--top-p P", "Sample among the likeliest tokens whose chances add up to P.", 0.95),
    _setting("--min-p P", "Never sample a token under P times as likely as the best.", 0.05),
]
_ROLES = click.Choice(["user", "system"])
model_settings = [
    *sampling,
    Heading("Advanced model settings"),
    _setting("--skill-in", "The message in which `edit` is given a skill.", "user", type=_ROLES),
    _toggle("stop-early", "Begin the reply of `edit`, and end it once its edit is whole.", "on"),
    _setting("--chunk-tokens N", "Read and reuse prompts in chunks of N tokens, 16 to 2048.", 64),
    _setting("--draft-tokens N", "For speed, guess up to N tokens ahead, 0 (off) to 31.", 31),
]

# Running tests

python = option(
    "--python VERSION|PATH",
    "The Python for tests: a version such as 3.12, or a virtual environment to use as it is.",
    otherwise="chosen for each task",
)
test_cmd = option(
    "--test-cmd CMD",
    "The test command: one that starts a known runner, or writes JUnit XML to `{junit}`.",
    otherwise="detected",
)
trial_jobs = option(
    "--jobs N",
    "How many trials to run at once, on an endpoint.",
    type=int,
    otherwise="4 on a hosted model, else 1",
)
scheduler = option("--scheduler ADDRESS", "Do the work on this Dask scheduler's workers.")
require_sandbox = flag("--require-sandbox", "Stop, rather than warn, if there is no sandbox.")


def _consent(name: str, variable: str, help: str) -> click.Option:
    """A flag that sets one of the variables in `workspace/consent.py` while the command runs."""

    def give(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
        if is_given and os.environ.get(variable) != "1":
            os.environ[variable] = "1"
            ctx.call_on_close(partial(os.environ.pop, variable))

    return flag(name, help, expose_value=False, callback=give)


unsandboxed_shell = _consent(
    "--unsandboxed-shell",
    variable="SKILLBENCH_UNSANDBOXED",
    help="Run a model's code even with no sandbox, and so with your access to files.",
)
trust_config = _consent(
    "--trust-config",
    variable="SKILLBENCH_TRUST_CONFIG",
    help="Accept whatever .bench/config.toml opens or runs, as in CI.",
)
