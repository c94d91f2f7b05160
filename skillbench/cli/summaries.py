"""The tables that commands print about a run. Scripts rely on its CSV being the last line.

This module is slow to import, so commands import it only when they run.
"""

import shlex
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import click
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from skillbench.analysis.compare import Comparison, compare
from skillbench.analysis.findings import findings, proxy_findings
from skillbench.analysis.overview import overview
from skillbench.analysis.smoke import Smoke, SmokeSummary
from skillbench.analysis.tables import Table, figure, tables_of
from skillbench.cli.verbose import is_verbose
from skillbench.text import count, one_line

if TYPE_CHECKING:
    from skillbench.commands.noise import Noise
    from skillbench.commands.triggers import Triggers

_PIPE_WIDTH = 1000  # so that nothing wraps in a log
_NOISIEST_TASKS = 10


def print_run(csv: Path) -> None:
    hint = "For costs, failures and notes, run `skillbench compare --verbose` on:"
    print_comparison(compare(csv), hint)
    click.echo(csv)


def print_comparison(
    comparison: Comparison, hint: str = "For costs, failures and notes, add --verbose."
) -> None:
    if is_verbose(click.get_current_context()):
        _print_lines([*comparison.verdicts, ""] if comparison.verdicts else [])
        _print_tables(*tables_of(comparison))
        _print_lines(comparison.notes)
        return
    verdicts = [finding.text for finding in findings(comparison)] + proxy_findings(comparison)
    _print_lines([*verdicts, ""])
    _print_tables(*overview(comparison))
    _print_lines([*comparison.warnings, *comparison.advice, hint])


def print_noise(noise: "Noise") -> None:
    most = None if is_verbose(click.get_current_context()) else _NOISIEST_TASKS
    for arm, spread in noise.arms.items():
        rows = []
        for task in sorted(spread.scores, key=spread.dead_bands.__getitem__, reverse=True)[:most]:
            scores = spread.scores[task]
            figures = [fmean(scores), min(scores), max(scores), spread.dead_bands[task]]
            rows.append([task, *(f"{number:.1f}" for number in figures)])
        runs = ", ".join(f"{score:.1f}" for score in spread.runs)
        verdict = (
            f"The suite scored {runs}. Its dead band is {spread.dead_band:.1f} points, and "
            f"{spread.unchanged_band:.1f} with no change of formatting."
        )
        is_whole = len(rows) == len(spread.scores)
        title = arm if is_whole else f"{arm}: the noisiest of {len(spread.scores):,} tasks"
        _print_tables(
            Table(title, ["task"], ["mean", "lowest", "highest", "dead band"], rows, verdict)
        )
    if noise.errors:
        _print_lines([f"{count(noise.errors, 'trial')} ended in an error."])
    _print_lines([f"To gate against this: skillbench baseline {shlex.quote(str(noise.csv))}"])
    click.echo(noise.csv)


def print_smoke(smoke: Smoke) -> None:
    runs = {"this run": smoke.now}
    if smoke.earlier:
        runs[count(smoke.earlier_runs, "earlier run")] = smoke.earlier
    columns = ["trials", "pass rate", "seconds", "slowest", "tokens out", "calls", "errors"]
    _print_tables(
        Table("Smoke test", [""], columns, [[name, *_vitals(run)] for name, run in runs.items()]),
        _tally("Tool sequences", "tools", smoke.now.tool_sequences),
        _tally("Failure modes", "mode", smoke.now.failure_modes),
    )
    calm = "Nothing is worse than before." if smoke.earlier else "There is no earlier run like it."
    _print_lines(smoke.findings or [calm])
    if smoke.changed:
        _print_lines([f"Changed since the last run: {', '.join(smoke.changed)}."])
    click.echo(smoke.csv)


def _vitals(run: SmokeSummary) -> list[str]:
    return [
        str(run.trials),
        figure(run.pass_rate, ".0%"),
        figure(run.seconds, ",.1f"),
        figure(run.slowest, ",.1f"),
        figure(run.output_tokens, ",.0f"),
        figure(run.tool_calls, ".1f"),
        str(run.errors),
    ]


def _tally(title: str, label: str, counts: dict[str, int]) -> Table:
    return Table(
        title, [label], ["trials"], [[name or "(none)", str(n)] for name, n in counts.items()]
    )


def print_triggers(triggers: "Triggers") -> None:
    rows = []
    for skill in triggers.skills:
        rates = [figure(skill.precision, ".0%"), figure(skill.recall, ".0%")]
        counts = [skill.hits, skill.misses, skill.false_alarms, skill.quiet, skill.undecided]
        rows.append([skill.skill, *rates, *map(str, counts)])
    columns = ["precision", "recall", "hits", "misses", "false alarms", "quiet", "undecided"]
    _print_tables(Table("Triggers", ["skill"], columns, rows))
    for skill in triggers.skills:
        for query, rivals in skill.rivals.items():
            winner = f", and {' and '.join(rivals)} won" if rivals else ""
            _print_lines([f"{skill.skill} missed{winner}: {query}"])
        _print_lines(f"{skill.skill} was loaded for: {query}" for query in skill.wrongly_loaded)
    click.echo(triggers.csv)


def _print_tables(*tables: Table) -> None:
    for table in (table for table in tables if table.rows):
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for name in table.labels:
            grid.add_column(name, overflow="fold")
        for name in table.figures:
            grid.add_column(name, justify="right", overflow="fold")
        for row in table.rows:
            grid.add_row(_indented(row[0]), *(Text(one_line(cell, 1000)) for cell in row[1:]))
        if table.title:
            _console().print(Text(one_line(table.title), "bold"))
        _console().print(grid)
        _print_lines([table.footnote, ""] if table.footnote else [""])


def _indented(text: str) -> Padding:
    indent = len(text) - len(text.lstrip(" "))
    return Padding.indent(Text(one_line(text, 1000)), indent)


def _print_lines(lines: Iterable[str]) -> None:
    """Print each as plain text, since a task's or a skill's name could look like markup."""
    for line in lines:
        _console().print(Text(one_line(line, 1000)))


def _console() -> Console:
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console
