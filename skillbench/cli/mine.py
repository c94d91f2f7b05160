import json
from collections import Counter
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.text import count, printable


@click.command("mine")
@click.argument("repo", default=".")
@click.option("--last", type=int, metavar="N", help="First-parent commits.  [default: 100]")
@click.option("--since", metavar="DATE", help="Only commits from this date on, like 2026-01-31.")
@click.option("--commit", "commits", multiple=True, metavar="SHA", help="Just this; repeatable.")
@click.option(
    "--statement",
    type=click.Choice(["tests", "message"]),
    help="Show the failing tests (the default), or just the message and the names they need.",
)
@click.option("--miner", type=click.Choice(["replay"]), expose_value=False, help="How to mine.")
@click.option(
    "--kind", type=click.Choice(["fix"]), multiple=True, expose_value=False, help="What to mine."
)
@options.python
@click.option("--test-cmd", metavar="CMD", help="How to start pytest.  [default: python -m pytest]")
@options.suite
@click.option("--force", is_flag=True, help="Mine again the commits that already have a task.")
@options.require_sandbox
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Turn recent commits and their tests into tasks."""
    from skillbench.workflows.showing import summarise

    mined = skillbench.mine(**arguments)
    if as_json:
        click.echo(json.dumps(mined.to_json(), indent=2))
    else:
        for task in mined.tasks:
            click.echo(summarise(task))
        commits = count(len(mined.tasks) + len(mined.skipped), "commit")
        click.echo(printable(f"{count(len(mined.tasks), 'task')} from {commits}, in {mined.suite}"))
        for reason, number in Counter(item.reason for item in mined.skipped).most_common():
            click.echo(f"{number:>5} skipped: {reason}")
    if not mined.tasks:
        raise skillbench.SkillbenchError(mined.advice)
