"""--verbose, which changes only what is printed, so that no command has to pass it on."""

import click

from skillbench.cli.options import flag

_KEY = "skillbench.verbose"


def verbose(help: str) -> click.Option:
    def remember(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
        ctx.meta[_KEY] = is_given

    return flag("--verbose", help, expose_value=False, callback=remember)


def is_verbose(ctx: click.Context) -> bool:
    return bool(ctx.meta.get(_KEY))
