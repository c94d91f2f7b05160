"""The command line. It only calls the library, and imports it only when a command runs."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from skillbench.cli import integrations, options, results, runs, setup, tasks
from skillbench.cli.help import DocumentedGroup
from skillbench.cli.verbose import verbose
from skillbench.errors import SkillbenchError
from skillbench.text import printable

BAD_INPUT, INTERRUPTED = 2, 130


class _Program(DocumentedGroup):
    """Runs a command with its notices on stderr, and turns expected failures into exit codes."""

    def invoke(self, ctx: click.Context) -> object:
        from skillbench.cli.notices import notices

        if isinstance(sys.stdout, io.TextIOWrapper):  # a commit message may not suit the locale
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with _ending_as_for_ctrl_c(), notices(ctx):
                return super().invoke(ctx)
        except SkillbenchError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)


@contextmanager
def _ending_as_for_ctrl_c() -> Iterator[None]:
    """Clean up after `kill` or a closed terminal too, unless `nohup` has us ignore that."""
    endings = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN]
    previous = {ending: signal.signal(ending, signal.default_int_handler) for ending in endings}
    try:
        yield
    finally:
        for ending, handler in previous.items():
            signal.signal(ending, handler)


@click.group(
    "skillbench",
    cls=_Program,
    context_settings={"help_option_names": ["-h", "--help"]},
    examples={
        "Turn recent commits into tasks": "skillbench mine",
        "Run a model on them, with and without a skill": "skillbench score --skill skills/tdd",
        "See the verdict, and every trial": "skillbench report",
    },
    command_groups={
        "Everyday commands": [
            tasks.mine,
            runs.score,
            results.compare,
            results.report,
            results.show,
        ],
        "Setting up": [
            setup.demo,
            setup.example,
            setup.doctor,
            setup.trust,
            setup.pin,
            runs.smoke,
            setup.cache,
        ],
        "Writing and checking tasks": [tasks.new, tasks.draft, tasks.check, tasks.check_judge],
        "Catching regressions": [runs.noise, results.baseline, results.gate],
        "Looking closer": [runs.triggers, runs.regrade, results.notebooks],
        "Working with other tools": [
            integrations.export,
            integrations.import_file,
            integrations.serve,
            integrations.vscode,
        ],
    },
)
@click.version_option(package_name="skillbench")
def main() -> None:
    """Measure local models and Agent Skills on your own repository.

    Run it in the repository's top folder. Tasks and settings are kept in .bench/, and each run
    writes a CSV in results/. For one command's options, run `skillbench COMMAND --help`.
    """


main.add_command(integrations.vscode_hook)

for _names, _help in {
    ("compare",): "Print every verdict, table and note.",
    ("score", "demo", "regrade"): "Print a line for each trial, and then every table and note.",
    ("noise",): "Print a line for each trial, and then every task's dead band.",
    ("triggers",): "Print a line for each trial.",
    ("mine",): "Print a line for each mutant.",
}.items():
    for _name in _names:
        main.commands[_name].params.append(verbose(_help))

# The library reads these two flags from the environment, so no command has to pass them on.
for _name in ("score", "smoke", "noise", "triggers", "regrade", "gate", "import", "vscode", "demo"):
    if options.unsandboxed_shell not in main.commands[_name].params:
        main.commands[_name].params.append(options.unsandboxed_shell)
    main.commands[_name].params.append(options.trust_config)
for _name in ("mine", "check", "doctor"):
    main.commands[_name].params.append(options.trust_config)
