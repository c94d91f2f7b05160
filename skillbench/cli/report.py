from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("report")
@options.comparing
@click.option("--traces/--no-traces", default=True, help="Traces quote your code.")
@click.option("--out", default="report.html", show_default=True, metavar="FILE")
def command(**arguments: Any) -> None:
    """Write what `compare` says as one web page, with charts and each trial's trace."""
    click.echo(skillbench.report(**arguments))
