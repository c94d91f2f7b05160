import json
from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("smoke")
@options.model
@click.option("--repeats", type=int, default=5, show_default=True, metavar="K")
@click.option("--task", metavar="ID", help="A tiny task of your own: its id, or its folder.")
@click.option("--agent", metavar="NAME", help="As for `score`.  [default: tools]")
@options.agent_cmd
@options.seed
@options.model_settings
@options.out
@options.require_sandbox
@options.unsandboxed_shell
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Repeat one tiny task, and compare how it went with earlier smoke runs."""
    from skillbench.cli.summaries import print_smoke

    smoke = skillbench.smoke(**arguments)
    if as_json:
        click.echo(json.dumps(smoke.to_json(), indent=2))
    else:
        print_smoke(smoke)
