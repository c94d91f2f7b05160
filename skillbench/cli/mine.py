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
@click.option(
    "--miner",
    type=click.Choice(["replay", "revert"]),
    default="replay",
    help="Start from each commit's parent (the default), or undo each commit on today's HEAD.",
)
@options.kinds("fix")
@options.tags
@options.paths
@options.python
@options.test_cmd
@click.option("--jobs", type=int, metavar="N", help="Commits at once.  [default: one a core]")
@options.scheduler
@options.suite
@click.option("--force", is_flag=True, help="Try every commit, even those mined before.")
@options.require_sandbox
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Turn recent commits and their tests into tasks. REPO is a path or a URL."""
    from skillbench.commands.show import summarise

    mined = skillbench.mine(**arguments)
    if as_json:
        click.echo(json.dumps(mined.to_json(), indent=2))
    else:
        for task in mined.tasks:
            click.echo(summarise(task))
        seen = {task.origin.commit for task in mined.tasks} | {s.commit for s in mined.skipped}
        commits = count(len(seen), "commit")
        click.echo(printable(f"{count(len(mined.tasks), 'task')} from {commits}, in {mined.suite}"))
        skips = dict.fromkeys((item.commit, item.reason) for item in mined.skipped)
        for reason, number in Counter(reason for _, reason in skips).most_common():
            click.echo(f"{number:>5} skipped: {reason}")
    if not mined.tasks:
        raise skillbench.SkillbenchError(mined.advice)
