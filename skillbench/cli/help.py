"""Click's commands, with examples in their help and long lists split under titles."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

Examples = Mapping[str, str]  # what it is for -> the command line
OptionGroups = Mapping[str, Sequence[click.Option]]  # by title


class Heading(str):
    """Among a command's parameters, the title of the options that follow it."""


class DocumentedCommand(click.Command):
    """A command with examples. Those of its options that are in `option_groups` come first."""

    def __init__(
        self, *args: Any, examples: Examples, option_groups: OptionGroups | None = None, **rest: Any
    ) -> None:
        super().__init__(*args, **rest)
        self.examples = examples
        self.option_groups = option_groups or {}

    @property
    def summary(self) -> str:
        """The docstring's first line, whole. Click's own short help would cut it to fit."""
        return inspect.cleandoc(self.help or "").partition("\n")[0]

    def options_by_title(self, ctx: click.Context) -> OptionGroups:
        """The titled groups, and then the options that are in none, such as --help."""
        grouped = {option for group in self.option_groups.values() for option in group}
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        others = [option for option in options if option not in grouped]
        return {**self.option_groups, "Other options" if grouped else "Options": others}

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        with formatter.section("Examples"):
            for purpose, line in self.examples.items():
                formatter.write(f"  # {purpose}\n  {line}\n")  # unwrapped, so it can be copied

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.options_by_title(ctx).items():
            rows = [option.get_help_record(ctx) for option in options]
            with formatter.section(title):
                formatter.write_dl([row for row in rows if row], col_max=26)


class DocumentedGroup(DocumentedCommand, click.Group):
    """A group that lists its commands under titles, in the order given."""

    def __init__(
        self, *args: Any, command_groups: Mapping[str, Sequence[DocumentedCommand]], **rest: Any
    ) -> None:
        super().__init__(*args, **rest)
        self.command_groups = command_groups
        for group in command_groups.values():
            for subcommand in group:
                self.add_command(subcommand)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(len(name) for name in self.commands)  # so that all groups line up
        for title, group in self.command_groups.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:<{width}}", each.summary) for each in group])
        super().format_options(ctx, formatter)


def command(
    name: str, *items: click.Parameter | Heading, examples: Examples
) -> Callable[[Callable[..., None]], DocumentedCommand]:
    """Make a command of a function, whose docstring is its help."""
    groups: dict[str, list[click.Option]] = {}
    group: list[click.Option] = []  # those before any heading have no title
    for item in items:
        if isinstance(item, Heading):
            group = groups[item] = []
        elif isinstance(item, click.Option):
            group.append(item)
    params = [item for item in items if isinstance(item, click.Parameter)]
    return click.command(
        name, DocumentedCommand, params=params, option_groups=groups, examples=examples
    )
