from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("new")
@click.argument("name")
@click.option("--skill", "skills", multiple=True, metavar="NAME", help="That it exercises.")
@options.suite
def command(**arguments: Any) -> None:
    """Start a hand-written task. It runs as it is, and its task.toml says what to change."""
    folder = skillbench.new(**arguments)
    click.echo("Check it with `skillbench score --agent reference --agent noop`.", err=True)
    click.echo(folder)
