import shlex
from pathlib import Path
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.text import printable

_STEPS = """\
Keep `skillbench serve` running. For each trial:
  1. Run its script, and trust the folder.
  2. Run `Chat: Manage Language Models` from the Command Palette, and close it again.
  3. Type /task in the chat, and allow what the agent asks to run. It has no sandbox.
When the agent stops, the CSV gets its row, and the verdict is under "Warning from Stop hook".\
"""


@click.command("vscode")
@options.together(options.suite, options.tasks)
@click.option("--skill", "skills", multiple=True, metavar="DIR", help="Add an arm; repeatable.")
@click.option("--agent", metavar="FILE", help="A custom agent, in place of ours.")
@click.option("--repeats", type=int, metavar="K", help="Of each task in each arm.  [default: 1]")
@click.option("--endpoint", metavar="URL", help="A running `serve`.  [default: on its usual port]")
@options.together(options.judge, options.python)
@click.option("--folder", metavar="DIR", help="A new one, for the trials.  [default: in the cache]")
@click.option("--again", metavar="DIR", help="Only put this trial's folder back as it was.")
@options.together(options.out, options.require_sandbox)
def command(**arguments: Any) -> None:
    """Set tasks up for VS Code's agent, with a hook that grades each when the agent stops."""
    setup = skillbench.vscode(**arguments)
    click.echo(_STEPS, err=True)
    for launcher, title in setup.launchers.items():
        click.echo(printable(f"{shlex.quote(str(launcher))}  # {title}"))
    click.echo(setup.csv)


@click.command("vscode-hook", hidden=True)
@click.argument("folder", type=Path)
def hook(folder: Path) -> None:
    """What VS Code runs when its agent stops: grade the trial in FOLDER."""
    from skillbench.integrations.vscode.hook import on_stop

    click.echo(on_stop(folder))
