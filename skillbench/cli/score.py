from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("score")
@options.suite
@options.tasks
@options.kinds("all")
@options.tags
@options.paths
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="M",
    help="A short name, a GGUF path or owner/repo/file.gguf; repeatable.  [default: the lock's]",
)
@click.option(
    "--agent",
    "agents",
    multiple=True,
    type=click.Choice(["edit", "reference", "noop"]),
    help="Repeatable.  [default: edit]",
)
@click.option("--agent-cmd", metavar="CMD", help="A shell command to run in the task's tree.")
@click.option("--skill", "skills", multiple=True, metavar="DIR", help="Adds an arm; repeatable.")
@click.option("--repeats", type=int, metavar="K", help="Trials of each task and arm.  [default: 1]")
@click.option(
    "--seed", type=int, metavar="N", help="Each call's seed derives from it.  [default: 0]"
)
@click.option("--repair", is_flag=True, default=None, help="Give `edit` a second try.")
@options.model_settings
@click.option("--budget", default="30m", show_default=True, metavar="TIME", help="Or `none`.")
@click.option(
    "--no-cache", is_flag=True, expose_value=False, help="Run every trial, as by default."
)
@click.option("--resume", metavar="CSV", help="Finish an earlier run.")
@click.option("--out", metavar="DIR", help="Where the CSV goes.  [default: results]")
@options.python
@options.require_sandbox
@click.option("--unsandboxed-shell", is_flag=True, help="Allow --agent-cmd with no sandbox.")
def command(**arguments: Any) -> None:
    """Run the tasks with and without each skill, and write a CSV."""
    from skillbench.cli.tables import print_run

    print_run(skillbench.score(**arguments))
