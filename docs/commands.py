"""Write docs/commands.md, the command reference, from the program's own help."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from skillbench.cli import main
from skillbench.cli.help import DocumentedCommand, DocumentedGroup

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# Commands

<!-- Generated from the program's help by `make docs`. Make changes in skillbench/cli/. -->

`skillbench COMMAND --help` prints the same text. In the examples, `results/RUN.csv` stands for a
run's CSV, whose path is the last line that `score` prints.\
"""

# A group of options is known by its title and its flags. This maps each that has been listed to
# the command that it was listed under, and the lines there.
Listed = dict[tuple[str, ...], tuple[str, list[str]]]


def page() -> str:
    blocks = [INTRODUCTION]
    for title, group in main.command_groups.items():
        rows = [f"| {link(f'skillbench {each.name}')} | {each.summary} |" for each in group]
        blocks.append("\n".join([f"| {title} | |", "|---|---|", *rows]))
    listed: Listed = {}
    for command, ctx in subcommands(main, click.Context(main, info_name="skillbench")):
        blocks += description(command, ctx)
        blocks += option_lists(command, ctx, listed)
    return "\n\n".join(blocks) + "\n"


def subcommands(
    group: DocumentedGroup, parent: click.Context
) -> Iterator[tuple[DocumentedCommand, click.Context]]:
    """Every command under `group`, at any depth, in the order of its help."""
    for commands in group.command_groups.values():
        for command in commands:
            ctx = click.Context(command, parent, command.name)
            yield command, ctx
            if isinstance(command, DocumentedGroup):
                yield from subcommands(command, ctx)


def description(command: DocumentedCommand, ctx: click.Context) -> list[str]:
    usage = " ".join([ctx.command_path, *command.collect_usage_pieces(ctx)])
    examples = "\n".join(f"# {purpose}\n{line}" for purpose, line in command.examples.items())
    return [
        f"## {ctx.command_path}",
        f"`{usage}`",
        inspect.cleandoc(command.help or ""),
        f"```sh\n{examples}\n```",
    ]


def option_lists(command: DocumentedCommand, ctx: click.Context, listed: Listed) -> list[str]:
    """A group that an earlier command has too is only named, apart from the lines that differ."""
    blocks = []
    shared: dict[str, list[str]] = {}  # titles, by the command that lists them
    for title, group in command.options_by_title(ctx).items():
        options = [option for option in group if option in command.params]  # all but --help
        lines = [bullet(option, ctx) for option in options]
        key = (title, *(option.opts[0] for option in options))
        if key in listed:
            earlier_command, earlier_lines = listed[key]
            shared.setdefault(earlier_command, []).append(f"*{title}*")
            lines = [line for line in lines if line not in earlier_lines]
        elif title in command.option_groups:
            listed[key] = (ctx.command_path, lines)
        if lines and command.option_groups:
            blocks.append(f"**{title}**")
        if lines:
            blocks.append("\n".join(lines))
    for earlier_command, titles in shared.items():
        blocks.append(f"It also takes {link(earlier_command)}'s options under {', '.join(titles)}.")
    return blocks


def bullet(option: click.Option, ctx: click.Context) -> str:
    flags, text = option.get_help_record(ctx) or ("", "")
    return f"- `{flags}`: {re.sub(' +', ' ', text)}"


def link(command_path: str) -> str:
    return f"[`{command_path.removeprefix('skillbench ')}`](#{command_path.replace(' ', '-')})"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
