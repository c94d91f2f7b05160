"""The command line. It only calls the library, and imports it only when a command runs."""

import io
import signal
import sys
from importlib import import_module

import click

from skillbench.errors import SkillbenchError
from skillbench.text import printable

BAD_INPUT, INTERRUPTED = 2, 130


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        from skillbench.cli.notices import notices

        if isinstance(sys.stdout, io.TextIOWrapper):  # a commit message may not suit the locale
            sys.stdout.reconfigure(errors="backslashreplace")
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with notices():
                return super().invoke(ctx)
        except SkillbenchError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        finally:
            signal.signal(signal.SIGTERM, previous)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="skillbench")
def main() -> None:
    """Measure local models and Agent Skills on your own repository.

    \b
      skillbench mine                          # turn recent commits into tasks
      skillbench score --skill path/to/skill   # run a model with and without it
      skillbench report                        # see the verdict, and every trial
    """


for _name in (
    *("mine", "new", "check", "score", "smoke", "triggers", "regrade", "check_judge", "noise"),
    *("compare", "report", "notebooks", "show", "baseline", "gate", "export", "importing"),
    *("doctor", "pin", "serve", "vscode", "cache", "demo", "example"),
):
    main.add_command(import_module(f"{__name__}.{_name}").command)
main.add_command(import_module(f"{__name__}.vscode").hook)
