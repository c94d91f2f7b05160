"""Tables and lines on stdout, in which users' text stays text."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from skillbench.analysis.tables import Table
from skillbench.text import one_line

_PIPE_WIDTH = 1000  # so that nothing wraps in a log


def print_tables(*tables: Table) -> None:
    for table in (table for table in tables if table.rows):
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for name in table.labels:
            grid.add_column(name, overflow="fold")
        for name in table.figures:
            grid.add_column(name, justify="right", overflow="fold")
        for row in table.rows:
            grid.add_row(*(Text(one_line(cell, 1000)) for cell in row))
        _console().print(Text(one_line(table.title), "bold"))
        _console().print(grid)
        print_lines([*filter(None, [table.footnote]), ""])


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        _console().print(Text(one_line(line, 1000)))


def _console() -> Console:
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console
