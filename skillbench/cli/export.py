from typing import Any

import click

import skillbench
from skillbench.cli import options

_to_file = click.option("--out", required=True, metavar="FILE", help="Ends in .jsonl or .json.")
_to_folder = click.option(
    "--out", required=True, metavar="DIR", help="Gets a folder for each task."
)


@click.group("export")
def command() -> None:
    """Write tasks, patches or traces in another tool's format."""


@command.command()
@options.together(options.suite, options.tasks, _to_file)
@click.option("--images", metavar="DIR", help="Also write each image's Docker build context.")
def swebench(**arguments: Any) -> None:
    """The suite's `fix` tasks, as SWE-bench instances."""
    click.echo(skillbench.export_swebench(**arguments))


@command.command()
@options.together(options.suite, options.tasks, _to_folder)
def harbor(**arguments: Any) -> None:
    """The suite's `fix` tasks, as Harbor task folders."""
    click.echo(skillbench.export_harbor(**arguments))


@command.command()
@click.argument("csv")
@click.option("--arm", metavar="ARM", help="Needed if the run has several.")
@click.option("--repeat", type=int, default=1, metavar="N", help="Which one.  [default: 1]")
@click.option("--suite", metavar="DIR", help="The folder of tasks.  [default: the run's]")
@_to_file
def predictions(**arguments: Any) -> None:
    """A run's patches, as SWE-bench predictions."""
    click.echo(skillbench.export_predictions(**arguments))


@command.command()
@click.argument("csv")
@click.option("--arm", metavar="ARM", help="Only this one.")
@_to_folder
def atif(**arguments: Any) -> None:
    """A run's traces, as ATIF trajectories."""
    click.echo(skillbench.export_atif(**arguments))
