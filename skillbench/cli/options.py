"""Flags that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]

suite = click.option("--suite", metavar="DIR", help="The folder of tasks.  [default: .bench/tasks]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
require_sandbox = click.option(
    "--require-sandbox", is_flag=True, help="Stop, rather than warn, if there is no sandbox."
)
unsandboxed_shell = click.option(
    "--unsandboxed-shell", is_flag=True, help="Let an agent run commands with no sandbox."
)
out = click.option("--out", metavar="DIR", help="Where the CSV goes.  [default: results]")
model = click.option("--model", metavar="M", help="As for `pin`.  [default: the lock's]")
judge = click.option("--judge", metavar="M", help="The model that judges.  [default: the lock's]")
agent_cmd = click.option("--agent-cmd", metavar="CMD", help="A shell command, as the agent.")
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="A Dask scheduler, whose workers do the work."
)
seed = click.option(
    "--seed", type=int, metavar="N", help="Each call's seed derives from it.  [default: 0]"
)
python = click.option(
    "--python",
    metavar="X",
    help="A version to build test environments with, or an environment to use as it is.",
)
test_cmd = click.option(
    "--test-cmd",
    metavar="CMD",
    help="How to start a known runner, or any command that writes JUnit XML to {junit}.",
)
tasks = click.option("--task", "tasks", multiple=True, metavar="ID", help="Only this; repeatable.")
tags = click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="TAG",
    help="small, medium, large; bug-fix, feature, refactor, migration. Repeatable.",
)
paths = click.option(
    "--path",
    "paths",
    multiple=True,
    metavar="PATH",
    help="Only changes to source under this folder or glob; repeatable.",
)


def kinds(default: str, *more: str) -> Callable[[Command], Command]:
    choices = click.Choice(["fix", "test", "review", "refactor", *more])
    text = f"Repeatable.  [default: {default}]"
    return click.option("--kind", "kinds", type=choices, multiple=True, help=text)


_SAMPLING = [
    click.option("--temperature", type=float, metavar="T", help="0 is greedy."),
    click.option("--context", type=int, metavar="N", help="Tokens of prompt and reply."),
    click.option("--max-tokens", type=int, metavar="N", help="Tokens of reply."),
    click.option("--thinking/--no-thinking", default=None, help="Let a reasoning model think."),
    click.option("--thinking-tokens", type=int, metavar="N", help="The cap on thinking."),
    click.option("--top-k", type=int, metavar="K", help="Sample among the K likeliest tokens."),
    click.option("--top-p", type=float, metavar="P", help="Nucleus sampling."),
    click.option("--min-p", type=float, metavar="P", help="Drop tokens below P of the best."),
]
_IN_PROCESS = [
    click.option(
        "--skill-in",
        type=click.Choice(["user", "system"]),
        help="Where `edit` puts a skill: after the code, or in the system message.",
    ),
    click.option("--stop-early/--no-stop-early", default=None, help="Once the edit is whole."),
    click.option("--chunk-tokens", type=int, metavar="N", help="The grid for reading prompts."),
    click.option("--draft-tokens", type=int, metavar="N", help="Guessed ahead; 0 turns that off."),
]


def switch(name: str, text: str) -> Callable[[Command], Command]:
    """None when it is left out, so that a resumed run keeps what it had."""
    return click.option(name, is_flag=True, default=None, help=text)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _prices(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> object:
    prices = {}
    for model, _equals, numbers in (text.rpartition("=") for text in given):
        try:
            prices[model] = tuple(map(float, numbers.split(",")))
        except ValueError as error:
            raise click.BadParameter("write it like 0.5,1.5 or MODEL=0.5,1.5") from error
    return prices


sampling = together(*_SAMPLING)
model_settings = together(*_SAMPLING, *_IN_PROCESS)
comparing = together(
    click.argument(
        "csvs", nargs=-1, metavar="[CSV]...", callback=lambda _, __, given: given or "results"
    ),
    click.option(
        "--against",
        metavar="ARM",
        help="The arm, model or CSV to pair the others with.  [default: each skill's `none`]",
    ),
    click.option("--k", type=int, metavar="K", help="For pass@k.  [default: the usual repeats]"),
    click.option(
        *("--price", "prices"),
        multiple=True,
        metavar="[MODEL=]IN,OUT",
        callback=_prices,
        help="Of a million tokens; repeatable.",
    ),
)
