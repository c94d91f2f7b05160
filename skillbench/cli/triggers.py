import json
from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("triggers")
@click.argument("skill")
@click.option("--queries", metavar="FILE", help="[default: each skill's evals/eval_queries.json]")
@click.option("--workspace", metavar="DIR", help="Files for the agent to see.  [default: none]")
@options.model
@click.option("--agent", default="tools", metavar="NAME", help="As for `score`.", show_default=True)
@click.option("--repeats", type=int, default=1, show_default=True, metavar="K")
@click.option("--seed", type=int, default=0, show_default=True, metavar="N")
@click.option("--max-steps", type=int, default=3, show_default=True, metavar="N")
@options.model_settings
@options.out
@options.require_sandbox
@options.unsandboxed_shell
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Measure whether a skill is loaded when it should be, and only then.

    SKILL is a skill, or a folder of skills that then compete for each query.
    """
    from skillbench.cli.summaries import print_triggers

    triggers = skillbench.triggers(**arguments)
    if as_json:
        click.echo(json.dumps(triggers.to_json(), indent=2))
    else:
        print_triggers(triggers)
