"""Results as tables on stdout."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from skillbench.analysis.comparison import Comparison, compare
from skillbench.analysis.drift import Smoke, Vitals
from skillbench.text import count, one_line

if TYPE_CHECKING:
    from skillbench.workflows.triggering import Triggers

_PIPE_WIDTH = 400  # so that nothing wraps in a log
_MAX_MOVES = 20
_TEXT = ("", "arm", "against", "verdict", "failure modes", "skill", "task", "check", "tool calls")


def print_run(csv: Path) -> None:
    """A finished run's summary. Scripts rely on the path being the last line."""
    print_comparison(compare(csv))
    click.echo(csv)


def print_comparison(comparison: Comparison) -> None:
    console = _console()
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
    _print_behaviour(comparison, console)
    _print_lines(comparison.notes, console)


def _print_behaviour(comparison: Comparison, console: Console) -> None:
    pickups = [
        [
            *(p.arm, p.skill, f"{p.loaded} of {p.trials}"),
            f"{p.loaded_where_meant} of {p.trials_where_meant}" if p.trials_where_meant else "-",
        ]
        for p in comparison.pickups
    ]
    if pickups:
        console.print(_table(["arm", "skill", "loaded", "in its own tasks"], pickups), "")
    moves = sorted(comparison.moves, key=lambda move: -abs(move.now - move.was))
    if moves:
        rows = (
            [m.arm, m.against, m.task_id, m.check, f"{m.was:.0%}", f"{m.now:.0%}"] for m in moves
        )
        columns = ["arm", "against", "task", "check", "was", "now"]
        console.print(_table(columns, list(rows)[:_MAX_MOVES]), "")
    if more := len(moves[_MAX_MOVES:]):
        _print_lines([f"{count(more, 'more check')} moved. `compare --json` lists them."], console)


def print_smoke(smoke: Smoke) -> None:
    console, runs = _console(), {"this run": smoke.now}
    if smoke.earlier:
        runs[count(smoke.earlier_runs, "earlier run")] = smoke.earlier
    columns = ["", "trials", "pass rate", "seconds", "slowest", "tokens out", "calls", "errors"]
    console.print(_table(columns, ([name, *_vitals(run)] for name, run in runs.items())), "")
    for title, tally in (
        ("tool calls", smoke.now.tool_sequences),
        ("failure modes", smoke.now.failure_modes),
    ):
        if rows := [[name or "(none)", str(number)] for name, number in tally.items()]:
            console.print(_table([title, "trials"], rows), "")
    calm = "Nothing is worse than before." if smoke.earlier else "There is no earlier run like it."
    changed = [f"Changed since the last run: {', '.join(smoke.changed)}."] * bool(smoke.changed)
    _print_lines([*(smoke.findings or [calm]), *changed], console)
    click.echo(smoke.csv)


def _vitals(run: Vitals) -> list[str]:
    return [
        *(str(run.trials), _number(run.pass_rate, ".0%")),
        *(_number(run.seconds, ",.1f"), _number(run.slowest, ",.1f")),
        *(_number(run.output_tokens, ",.0f"), _number(run.tool_calls, ".1f"), str(run.errors)),
    ]


def print_triggers(triggers: "Triggers") -> None:
    console = _console()
    rows = (
        [
            *(s.skill, _number(s.precision, ".0%"), _number(s.recall, ".0%")),
            *map(str, (s.hits, s.misses, s.false_alarms, s.quiet, s.undecided)),
        ]
        for s in triggers.skills
    )
    columns = ["skill", "precision", "recall", "hits", "misses", "false alarms", "quiet"]
    console.print(_table([*columns, "undecided"], rows), "")
    for skill in triggers.skills:
        _print_lines([f"{skill.skill} missed: {query}" for query in skill.missed], console)
        _print_lines([f"{skill.skill} was loaded for: {q}" for q in skill.wrongly_loaded], console)
    click.echo(triggers.csv)


def _console() -> Console:
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def _print_lines(lines: Iterable[str], console: Console) -> None:
    for line in lines:
        console.print(Text(one_line(line, 1000)))


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(name, justify="left" if name in _TEXT else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(one_line(cell, 1000)) for cell in row))
    return table


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
