import click

import skillbench
from skillbench.text import count, printable


@click.command("cache")
@click.option("--clear", is_flag=True, help="Empty it. Models and environments stay.")
def command(clear: bool) -> None:
    """Show or clear the cache of finished trials."""
    use = skillbench.cache(clear=clear)
    size = f"{use.bytes / 2**20:,.1f} of {use.limit_bytes // 2**20:,} MB"
    click.echo(printable(f"{count(use.trials, 'trial')}, {size}, in {use.folder}"))
