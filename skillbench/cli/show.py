from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("show")
@click.argument("names", nargs=-1, metavar="[CSV] [TASK]")
@click.option("--task", metavar="ID", help="The same as TASK.")
@click.option("--arm", metavar="ARM", help="Only this arm's trials.")
@click.option("--repeat", type=int, metavar="K", help="Only this repeat.")
@options.suite
def command(names: tuple[str, ...], task: str | None, **arguments: Any) -> None:
    """Print a task, or a trial's prompt, reply, patch and test output.

    \b
      skillbench show            # list the tasks
      skillbench show TASK       # its statement, tests and true fix
      skillbench show CSV        # list a run's trials
      skillbench show CSV TASK   # that task's trials in full
    """
    runs = [name for name in names if name.lower().endswith(".csv")]
    tasks = [name for name in (*names, task) if name and name not in runs]
    if runs[1:] or tasks[1:]:
        raise click.UsageError("Give at most one CSV and one task.")
    click.echo(skillbench.show(*tasks, run=next(iter(runs), None), **arguments))
