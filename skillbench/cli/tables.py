"""Comparisons as tables on stdout."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from skillbench.analysis.comparison import Comparison, compare
from skillbench.text import one_line

_PIPE_WIDTH = 400  # so that nothing wraps in a log


def print_run(csv: Path) -> None:
    """A finished run's summary. Scripts rely on the path being the last line."""
    print_comparison(compare(csv))
    click.echo(csv)


def print_comparison(comparison: Comparison) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    arms = (
        [
            arm.arm,
            str(arm.tasks),
            _number(arm.pass_rate, ".0%"),
            _number(arm.score, ".1f"),
            _number(arm.prompt_tokens, ",.0f"),
            _number(arm.output_tokens, ",.0f"),
            _number(arm.seconds, ",.1f"),
            str(arm.errors),
        ]
        for arm in comparison.arms
    )
    columns = ["arm", "tasks", "pass rate", "score", "tokens in", "tokens out", "seconds", "errors"]
    console.print(_table(columns, arms), "")
    if comparison.pairs:
        pairs = (
            [
                *(pair.arm, pair.against, str(pair.wins), str(pair.losses), str(pair.ties)),
                *(_number(pair.difference, "+.1f"), f"{pair.p_value:.2g}", pair.verdict),
            ]
            for pair in comparison.pairs
        )
        columns = ["arm", "against", "wins", "losses", "ties", "score", "p", "verdict"]
        console.print(_table(columns, pairs), "")
    failures = [
        [arm.arm, ", ".join(f"{mode} {number}" for mode, number in arm.failure_modes.items())]
        for arm in comparison.arms
        if arm.failure_modes
    ]
    if failures:
        console.print(_table(["arm", "failure modes"], failures), "")
    for note in comparison.notes:
        console.print(Text(one_line(note, 1000)))


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        is_text = name in ("arm", "against", "verdict", "failure modes")
        table.add_column(name, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell, 1000)) for cell in row))
    return table


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
