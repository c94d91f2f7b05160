from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("regrade")
@click.argument("csv")
@click.option("--suite", metavar="DIR", help="The folder of tasks.  [default: the run's]")
@click.option("--judge", metavar="M", help="The model that judges.  [default: the run's]")
@click.option("--out", metavar="DIR", help="Where the new CSV goes.  [default: beside the old]")
@options.require_sandbox
def command(**arguments: Any) -> None:
    """Grade a finished run again with today's oracles, without running its agents."""
    from skillbench.cli.summaries import print_run

    print_run(skillbench.regrade(**arguments))
