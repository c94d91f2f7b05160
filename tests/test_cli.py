"""The command line's help, and the reference that is generated from it."""

import json
import runpy
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from skillbench.cli import main

pytestmark = pytest.mark.quick

DOCS = Path(__file__).parent.parent / "docs"


def visible(command, path):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        if not subcommand.hidden:
            yield from visible(subcommand, f"{path} {name}")


COMMANDS = dict(visible(main, "skillbench"))
GROUPS = [path for path, command in COMMANDS.items() if isinstance(command, click.Group)]


def help_of(path):
    """As an 80-column terminal shows it: click keeps two columns free."""
    done = CliRunner().invoke(main, [*path.split()[1:], "--help"], terminal_width=78)
    assert done.exit_code == 0, done.output
    return done.stdout


def parse(line):
    """Parse a command line without running it, and return the path of the command that it names."""
    program, *words = shlex.split(line)
    path = program
    while isinstance(COMMANDS[path], click.Group):
        path += f" {words.pop(0)}"
    COMMANDS[path].make_context(path, words)
    return path


def test_the_reference_is_up_to_date():
    generated = runpy.run_path(str(DOCS / "commands.py"))["page"]()
    committed = (DOCS / "commands.md").read_text(encoding="utf-8")
    assert committed == generated, "docs/commands.md is out of date. Run `make docs`."


def test_the_reference_has_every_command_and_flag():
    page = (DOCS / "commands.md").read_text(encoding="utf-8")
    sections = dict(section.split("\n", 1) for section in page.split("\n## ")[1:])
    assert sections.keys() == COMMANDS.keys() - {"skillbench"}
    for path, text in sections.items():
        if "It also takes [`score`]" in text:
            text += sections["skillbench score"]
        listed = {line.split("`")[1].split()[0] for line in text.splitlines() if line[:3] == "- `"}
        flags = {param.opts[0] for param in COMMANDS[path].params if param.opts[0][0] == "-"}
        assert flags <= listed, path
    assert "- `--help`" not in page
    assert "- `--placebo`" not in sections["skillbench noise"]
    assert "[default: 5]" in sections["skillbench noise"]


@pytest.mark.parametrize("path", GROUPS)
def test_each_command_is_listed_once_with_its_whole_summary_on_one_line(path):
    rows = [line.split(maxsplit=1) for line in help_of(path).splitlines()]
    for name, command in COMMANDS[path].commands.items():
        summary = " ".join(command.help.split("\n\n")[0].split())
        assert summary.endswith(".")
        assert rows.count([name, summary]) == (0 if command.hidden else 1), name


def test_everyday_commands_and_options_come_first():
    def titles(path):
        return [line for line in help_of(path).splitlines() if line[-1:] == ":" and line[0] != " "]

    assert titles("skillbench")[:2] == ["Examples:", "Everyday commands:"]
    assert titles("skillbench score")[:2] == ["Examples:", "Everyday options:"]


def test_the_hook_is_hidden_but_there():
    assert "vscode-hook" not in help_of("skillbench")
    assert "FOLDER" in help_of("skillbench vscode-hook")


@pytest.mark.parametrize("path", COMMANDS)
def test_each_command_shows_examples_that_parse(path):
    examples = help_of(path).split("Examples:\n")[1].split("\n\n")[0]
    lines = [line for line in examples.splitlines() if not line.startswith("  #")]
    assert lines
    for line in lines:
        named = parse(line)
        assert named == path or (path in GROUPS and named.startswith(path))


@pytest.mark.parametrize("path", COMMANDS)
def test_each_option_is_explained_once_within_80_columns(path):
    lines = help_of(path).splitlines()
    assert max(map(len, lines)) <= 80
    flags = [line.split()[0] for line in lines if line.startswith("  -")]
    for option in COMMANDS[path].params:
        if isinstance(option, click.Option):
            assert flags.count(option.opts[0]) == 1, option.name
            assert (option.help or "").partition("[default")[0].strip(), option.name


@pytest.mark.parametrize("path", COMMANDS)
def test_no_list_of_options_is_long(path):
    for section in help_of(path).split("\n\n"):
        assert section.count("\n  -") <= 10, "Split it with a `Heading`."


def test_json_takes_the_place_of_the_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run.csv").write_text("task_id,arm,repeat,outcome,score\na,none,1,passed,100\n")
    assert CliRunner().invoke(main, ["baseline", "run.csv"]).exit_code == 0
    Path("run.csv").write_text("task_id,arm,repeat,outcome,score\nb,none,1,passed,100\n")
    text = CliRunner().invoke(main, ["gate", "run.csv"])
    data = CliRunner().invoke(main, ["gate", "run.csv", "--json"])
    assert (text.exit_code, data.exit_code) == (3, 3)
    assert json.loads(data.stdout)["status"] == "not comparable"
    assert text.stdout.startswith("Gate undecided")
