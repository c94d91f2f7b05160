"""The manual agrees with itself and with the program."""

import re
import shlex
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import pytest
from markdown_it import MarkdownIt

import skillbench
from skillbench.cli import main
from skillbench.runs.results import COLUMNS

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = sorted(ROOT.glob("docs/*.md"))

each_page = pytest.mark.parametrize("page", [README, *DOCS], ids=lambda page: page.name)


@cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def spans(page):
    return [span for block in blocks(page) for span in block.children or []]


def inline_code(page):
    return [span.content for span in spans(page) if span.type == "code_inline"]


def relative_links(page):
    """Each link's or picture's target in the repository, as a path and an anchor."""
    for span in spans(page):
        if span.type in ("link_open", "image"):
            url = urlsplit(span.attrs.get("href") or span.attrs["src"])
            if not url.scheme:
                target = page.parent / unquote(url.path) if url.path else page
                yield target.resolve(), url.fragment


def anchors(page):
    """The anchor that GitHub gives each heading."""
    tokens = blocks(page)
    titles = [tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def example_commands(page):
    """The lines of the page's code blocks that run skillbench."""
    code = "\n".join(block.content for block in blocks(page) if block.type == "fence")
    return re.findall(r"(?m)^ *(?:\$ )?(skillbench .*)", code.replace("\\\n", " "))


def parse(line):
    """Read a command line as the program would, without running it."""
    name, *arguments = shlex.split(line, comments=True)
    command, context = main, None
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        context = click.Context(command, parent=context, info_name=name)
        name, command, arguments = command.resolve_command(context, arguments)
    with suppress(click.exceptions.Exit):  # as after --help
        command.make_context(name, arguments, parent=context)


@each_page
def test_relative_links_resolve(page):
    for target, anchor in relative_links(page):
        assert target.exists()
        if anchor:
            assert anchor in anchors(target)


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in relative_links(README)}
    assert {page.resolve() for page in DOCS} - linked == set()


@each_page
def test_command_lines_parse(page):
    for line in example_commands(page):
        parse(line)
    for code in inline_code(page):
        is_synopsis = "COMMAND" in code or "[OPTIONS]" in code
        if code.startswith("skillbench ") and not is_synopsis:
            with suppress(click.MissingParameter):  # a sentence may name just the command
                parse(code)


def test_a_wrong_command_line_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```console\n$ skillbench export atif run.csv --outt x  # a typo\n```\n")
    (line,) = example_commands(page)
    with pytest.raises(click.NoSuchOption):
        parse(line)


@pytest.mark.parametrize("names", [COLUMNS, skillbench.__all__], ids=["columns", "functions"])
def test_public_names_are_documented(names):
    assert set(names) - set(inline_code(ROOT / "docs/results.md")) == set()
