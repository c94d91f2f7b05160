from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("serve")
@options.model
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes any."
)
@click.option("--log", metavar="FILE", help="Add a line of JSON for each request.")
@options.seed
@options.sampling
def command(**arguments: Any) -> None:
    """Put the pinned model on a loopback port, for any harness. Ctrl-C stops it."""
    with skillbench.serve(**arguments) as server:
        click.echo(server.url)
        server.wait()
