import json

import click

import skillbench
from skillbench.cli import options


@click.command("compare")
@click.argument("csvs", nargs=-1, required=True, metavar="CSV...")
@click.option("--against", metavar="ARM", help="Pair every arm with this.  [default: its `none`]")
@options.as_json
def command(csvs: tuple[str, ...], against: str | None, as_json: bool) -> None:
    """Say how each arm did, with paired wins and losses."""
    from skillbench.cli.tables import print_comparison

    comparison = skillbench.compare(csvs, against=against)
    if as_json:
        click.echo(json.dumps(comparison.to_json(), indent=2))
    else:
        print_comparison(comparison)
