import json
from typing import Any

import click

import skillbench
from skillbench.cli import options, score


@click.command("noise")
@score.flags(repeats=5, variants=5, budget="none")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Run the suite unchanged and reformatted, and see how far its scores move anyway."""
    from skillbench.cli.summaries import print_noise

    noise = skillbench.noise(**arguments)
    if as_json:
        click.echo(json.dumps(noise.to_json(), indent=2))
    else:
        print_noise(noise)
