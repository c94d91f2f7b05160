import json
from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("compare")
@options.comparing
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Say which arms are better, and how sure that is. CSV may be a folder.  [default: results]"""
    from skillbench.cli.summaries import print_comparison

    comparison = skillbench.compare(**arguments)
    if as_json:
        click.echo(json.dumps(comparison.to_json(), indent=2))
    else:
        print_comparison(comparison)
