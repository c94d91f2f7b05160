"""The commands for working with other tools: `export`, `import`, `serve` and `vscode`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.cli.help import DocumentedGroup, Heading, command
from skillbench.cli.options import flag, option, repeatable
from skillbench.cli.tasks import print_new_tasks
from skillbench.errors import explained
from skillbench.text import count, printable

_to_file = option("--out FILE", "The file to write, ending in .jsonl or .json.", required=True)
_to_folder = option("--out DIR", "The folder to write, with one for each task.", required=True)


@command(
    "swebench",
    _to_file,
    option("--images DIR", "Also write each image's Docker build context here."),
    options.suite,
    options.tasks,
    options.trust_config,
    examples={"With their images": "skillbench export swebench --out tasks.jsonl --images images"},
)
def export_swebench(**arguments: Any) -> None:
    """Write the suite's `fix` tasks as SWE-bench instances.

    Mutants and tasks from `mine --miner revert` are left out: no commit holds their starting files.
    """
    click.echo(skillbench.export_swebench(**arguments))


@command(
    "harbor",
    _to_folder,
    options.suite,
    options.tasks,
    options.trust_config,
    examples={"Write a folder for each task": "skillbench export harbor --out harbor-tasks"},
)
def export_harbor(**arguments: Any) -> None:
    """Write the suite's `fix` tasks as Harbor task folders."""
    click.echo(skillbench.export_harbor(**arguments))


@command(
    "predictions",
    click.Argument(["csv"]),
    _to_file,
    option("--arm ARM", "The arm to export. Needed if the run has several."),
    option("--repeat N", "The repeat to export.", default=1),
    options.suite_of_run,
    examples={"One arm": "skillbench export predictions results/RUN.csv --arm tdd --out tdd.jsonl"},
)
def export_predictions(**arguments: Any) -> None:
    """Write a run's patches as SWE-bench predictions."""
    click.echo(skillbench.export_predictions(**arguments))


@command(
    "atif",
    click.Argument(["csv"]),
    _to_folder,
    option("--arm ARM", "Export only this arm."),
    examples={"Write a file for each trial": "skillbench export atif results/RUN.csv --out atif"},
)
def export_atif(**arguments: Any) -> None:
    """Write a run's traces as ATIF trajectories."""
    click.echo(skillbench.export_atif(**arguments))


@click.group(
    "export",
    cls=DocumentedGroup,
    command_groups={"Formats": [export_swebench, export_harbor, export_predictions, export_atif]},
    examples={"Write the tasks for SWE-bench": "skillbench export swebench --out tasks.jsonl"},
)
def export() -> None:
    """Write tasks, patches or traces in another tool's format.

    An export prints the path that it wrote, and never replaces a file. It quotes your code.
    """


@command(
    "import",
    click.Argument(["file"], type=Path),
    Heading("For any file"),
    options.suite,
    options.tasks,
    options.python,
    options.require_sandbox,
    Heading("For instances"),
    option("--repo REPO", "Their repository's path or URL.", otherwise="the current folder"),
    options.test_cmd,
    flag("--force", "Replace the tasks that were imported before."),
    Heading("For predictions or a trace"),
    options.out,
    Heading("For a trace"),
    option("--workspace DIR", "The folder as the agent left it."),
    option("--skill DIR", "The skill that the agent was given, if any."),
    option("--arm NAME", "The row's arm.", otherwise="the skill's name, or none"),
    option("--into CSV", "Add the row to an earlier import's CSV."),
    option("--conversation ID", "The one to grade.", otherwise="the one that was given the task"),
    option("--endpoint URL", "The running `skillbench serve` that answered, to record its pin."),
    options.judge,
    examples={
        "Make tasks of instances": "skillbench import instances.jsonl --repo path/to/clone",
        "Grade another tool's patches": "skillbench import predictions.jsonl",
        "Grade a chat": "skillbench import otel.jsonl --task plan-first --workspace first-try",
    },
)
def import_file(file: Path, **arguments: Any) -> None:
    """Read SWE-bench instances or predictions, or an agent's trace.

    What happens depends on what FILE holds. Instances become tasks. Predictions are graded, and
    become a run's CSV. A trace is graded, and becomes one row of a CSV.

    A trace is OpenTelemetry from VS Code or Copilot CLI, or OTLP JSON, and needs --task and
    --workspace. A trial's folder from `skillbench vscode` needs neither.
    """
    from skillbench.integrations.records import contents_of

    with explained():
        contents = contents_of(file)
    run_import, own_options = _IMPORTS[contents]
    given = {name: value for name, value in arguments.items() if value}
    if stray := given.keys() - {"suite", "tasks", "python", "require_sandbox", *own_options}:
        flag = min(stray).replace("_", "-")
        raise skillbench.SkillbenchError(f"{file} holds {contents}, which take no --{flag}.")
    run_import(file, **given)


def _import_instances(file: Path, **arguments: Any) -> None:
    imported = skillbench.import_instances(file, **arguments)
    instances = count(len(imported.tasks) + len(imported.skipped), "instance")
    print_new_tasks(imported.tasks, f"{instances}, in {imported.suite}", imported.skipped.values())
    if not imported.tasks:
        raise skillbench.SkillbenchError("No instance gave a task, for the reasons above.")


def _import_predictions(file: Path, **arguments: Any) -> None:
    from skillbench.cli.summaries import print_run

    print_run(skillbench.import_predictions(file, **arguments))


def _import_trace(file: Path, tasks: Sequence[str] = (), **arguments: Any) -> None:
    if len(tasks) > 1:
        raise skillbench.SkillbenchError("A trace is of one task. Give --task once.")
    click.echo(skillbench.import_trace(file, task=tasks[0] if tasks else None, **arguments))


# What to do with each kind of file, and the options that it takes beyond those for any file.
_IMPORTS = {
    "instances": (_import_instances, ["repo", "test_cmd", "force"]),
    "predictions": (_import_predictions, ["out"]),
    "traces": (
        _import_trace,
        ["workspace", "skill", "conversation", "endpoint", "arm", "into", "judge", "out"],
    ),
}


@command(
    "serve",
    Heading("Everyday options"),
    options.model,
    option(
        "--port PORT",
        "The port; 0 takes any that is free.",
        type=click.IntRange(0, 65535),
        default=8765,
    ),
    option("--log FILE", "Add a line of JSON here for each request."),
    options.seed,
    *options.sampling,
    examples={"Serve it with room for long prompts": "skillbench serve --context 32768"},
)
def serve(**arguments: Any) -> None:
    """Serve the pinned model to other programs on this machine.

    This prints a URL that speaks OpenAI's and Anthropic's protocols, and runs until Ctrl-C. If
    you don't have llama.cpp's `llama-server`, it first compiles one. Use it for VS Code or to drive
    a harness by hand: `score` starts a server of its own.
    """
    with skillbench.serve(**arguments) as server:
        click.echo(server.url)
        server.wait()


_VSCODE_STEPS = """\
Keep `skillbench serve` running. For each trial:
  1. Run its script, and trust the folder.
  2. Run `Chat: Manage Language Models` from the Command Palette, and close it again.
  3. Type /task in the chat, and allow what the agent asks to run. It has no sandbox.
When the agent stops, the CSV gets its row, and the verdict is under "Warning from Stop hook".\
"""


@command(
    "vscode",
    Heading("Everyday options"),
    options.tasks,
    repeatable("--skill DIR", "Add an arm with this skill or folder of skills."),
    option("--agent FILE", "Use this .agent.md file's instructions and tools, in place of ours."),
    option("--repeats K", "Trials of each task in each arm.", type=int, otherwise=1),
    option("--endpoint URL", "A running `skillbench serve`.", otherwise="the one on port 8765"),
    option("--again DIR", "Only reset the trial in this folder. Close its window first."),
    Heading("Folders"),
    options.suite,
    option("--folder DIR", "A new one for trials, outside your project.", otherwise="in the cache"),
    options.out,
    Heading("Grading"),
    options.judge,
    options.python,
    options.require_sandbox,
    examples={"Set up one task": "skillbench vscode --task plan-first --skill skills/planning"},
)
def vscode(**arguments: Any) -> None:
    """Set up trials to run by hand in VS Code's chat.

    Start `skillbench serve` first. This prints a script for each trial, which opens it in VS Code.
    When the agent stops, a hook grades its work and adds a row to the CSV. VS Code's agent has no
    sandbox.
    """
    setup = skillbench.vscode(**arguments)
    click.echo(_VSCODE_STEPS, err=True)
    for launcher, title in setup.launchers.items():
        click.echo(printable(f"{shlex.quote(str(launcher))}  # {title}"))
    click.echo(setup.csv)


@click.command("vscode-hook", hidden=True)
@click.argument("folder", type=Path)
def vscode_hook(folder: Path) -> None:
    """What VS Code runs when its agent stops: grade the trial in FOLDER."""
    from skillbench.integrations.vscode.trial import on_stop

    click.echo(on_stop(folder))
