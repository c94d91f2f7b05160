import json
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.text import count, one_line


@click.command("check")
@options.suite
@options.tasks
@click.option("--prune", is_flag=True, help="Delete the stale tasks, instead of marking them.")
@options.python
@options.require_sandbox
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Validate the suite again, and mark the tasks that have gone stale."""
    checked = skillbench.check(**arguments)
    if as_json:
        click.echo(json.dumps(vars(checked), indent=2))
    else:
        for name, why in sorted(checked.stale.items()):
            click.echo(f"{name}  {'deleted' if name in checked.pruned else 'stale'}: {why}")
        click.echo(f"{count(len(checked.sound), 'sound task')}, {len(checked.stale)} stale")
    if checked.unchecked:
        name, why = min(checked.unchecked.items())
        raise skillbench.SkillbenchError(
            f"{count(len(checked.unchecked), 'task')} could not be checked, and stay as they "
            f"were. For {name}: {one_line(why, 1000)}"
        )
