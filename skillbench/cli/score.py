from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("score")
@options.suite
@options.tasks
@options.kinds("all", "written")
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
    metavar="NAME",
    help="edit, tools, reference, noop, or an *.agent.md or TOML file; repeatable.  "
    "[default: edit for mined tasks, and tools for hand-written ones]",
)
@options.agent_cmd
@click.option(
    "--skill",
    "skills",
    multiple=True,
    metavar="DIR",
    help="Adds an arm: a skill, a folder of them or a file like AGENTS.md, each with an "
    "optional @REVISION; repeatable.",
)
@click.option("--force-skills", is_flag=True, default=None, help="Load skills up front.")
@click.option("--placebo", is_flag=True, default=None, help="Add neutral text of the same length.")
@click.option(
    "--ablate", is_flag=True, default=None, help="Add the set without each of its skills."
)
@options.judge
@click.option("--repeats", type=int, metavar="K", help="Trials of each task and arm.  [default: 1]")
@options.seed
@click.option("--repair", is_flag=True, default=None, help="Give `edit` a second try.")
@click.option("--max-steps", type=int, metavar="N", help="Tool calls in a trial.  [default: 30]")
@options.model_settings
@click.option("--budget", default="30m", show_default=True, metavar="TIME", help="Or `none`.")
@click.option(
    "--no-cache", is_flag=True, expose_value=False, help="Run every trial, as by default."
)
@click.option("--resume", metavar="CSV", help="Finish an earlier run.")
@options.out
@click.option("--label", metavar="TEXT", help="For the CSV's name.  [default: the arms']")
@options.python
@options.require_sandbox
@options.unsandboxed_shell
def command(**arguments: Any) -> None:
    """Run the tasks with and without each skill, and write a CSV."""
    from skillbench.cli.tables import print_run

    print_run(skillbench.score(**arguments))
