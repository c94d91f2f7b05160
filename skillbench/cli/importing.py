from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.errors import explained
from skillbench.text import count, printable


@click.command("import")
@click.argument("file", type=Path)
@options.together(options.suite, options.tasks, options.python)
@click.option("--repo", metavar="REPO", help="The instances' clone, or its URL.  [default: .]")
@options.test_cmd
@click.option("--force", is_flag=True, help="Validate instances again, and replace their tasks.")
@click.option("--workspace", metavar="DIR", help="The folder that a trace's agent worked in.")
@click.option("--skill", metavar="DIR", help="What that agent was given, if anything.")
@click.option("--conversation", metavar="ID", help="Which of a trace's, if several fit.")
@click.option("--endpoint", metavar="URL", help="The `serve` that answered, to record its pin.")
@click.option("--arm", metavar="NAME", help="For a trace's row.  [default: the skill's, or none]")
@click.option("--into", metavar="CSV", help="Add a trace's row to an earlier import's.")
@options.together(options.judge, options.out, options.require_sandbox)
def command(file: Path, **arguments: Any) -> None:
    """Make tasks of SWE-bench instances, or grade predictions or a trace, whichever FILE holds.

    A trace is OpenTelemetry from VS Code or Copilot CLI, OTLP JSON, or a trial's folder from
    `skillbench vscode`.
    """
    from skillbench.integrations.records import contents_of

    with explained():
        contents = contents_of(file)
    handle, own = _IMPORTS[contents]
    given = {name: value for name, value in arguments.items() if value}
    if stray := given.keys() - {"suite", "tasks", "python", "require_sandbox", *own}:
        flag = min(stray).replace("_", "-")
        raise skillbench.SkillbenchError(f"{file} holds {contents}, which take no --{flag}.")
    handle(file, **given)


def _instances(file: Path, **arguments: Any) -> None:
    from skillbench.commands.show import summarise

    imported = skillbench.import_instances(file, **arguments)
    for task in imported.tasks:
        click.echo(summarise(task))
    tasks, total = len(imported.tasks), len(imported.tasks) + len(imported.skipped)
    tally = f"{count(tasks, 'task')} from {count(total, 'instance')}, in {imported.suite}"
    click.echo(printable(tally))
    for reason, number in Counter(imported.skipped.values()).most_common():
        click.echo(f"{number:>5} skipped: {reason}")
    if not tasks:
        raise skillbench.SkillbenchError("No instance gave a task, for the reasons above.")


def _predictions(file: Path, **arguments: Any) -> None:
    from skillbench.cli.summaries import print_run

    print_run(skillbench.import_predictions(file, **arguments))


def _trace(file: Path, tasks: Sequence[str] = (), **arguments: Any) -> None:
    if tasks[1:]:
        raise skillbench.SkillbenchError("A trace is of one task. Give --task once.")
    click.echo(skillbench.import_trace(file, task=next(iter(tasks), None), **arguments))


# What to do with each kind of file, and the options that only it takes.
_IMPORTS = {
    "instances": (_instances, ["repo", "test_cmd", "force"]),
    "predictions": (_predictions, ["out"]),
    "traces": (
        _trace,
        ["workspace", "skill", "conversation", "endpoint", "arm", "into", "judge", "out"],
    ),
}
