from typing import Any

import click

import skillbench


@click.command("baseline")
@click.argument("csv")
@click.option("--arm", metavar="ARM", help="Only this one.  [default: all]")
@click.option("--out", metavar="FILE", help="[default: .bench/baseline.json]")
def command(**arguments: Any) -> None:
    """Accept a run as good, for `gate` to compare with. A run of `noise` is best."""
    click.echo(skillbench.baseline(**arguments))
