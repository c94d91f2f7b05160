"""What the commands print when they finish. Scripts rely on a run's CSV being the last line."""

import shlex
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import click

from skillbench.analysis.compare import Comparison, compare
from skillbench.analysis.smoke import Smoke, Vitals
from skillbench.analysis.tables import Table, figure, tables_of
from skillbench.cli.terminal import print_lines, print_tables
from skillbench.text import count

if TYPE_CHECKING:
    from skillbench.commands.noise import Noise
    from skillbench.commands.triggers import Triggers


def print_run(csv: Path) -> None:
    print_comparison(compare(csv))
    click.echo(csv)


def print_comparison(comparison: Comparison) -> None:
    """The verdicts come last, where a terminal leaves them in view."""
    print_tables(*tables_of(comparison))
    print_lines(comparison.conclusions)


def print_noise(noise: "Noise") -> None:
    for arm, spread in noise.arms.items():
        rows = [
            [task, *(f"{x:.1f}" for x in (fmean(own), min(own), max(own), spread.dead_bands[task]))]
            for task, own in spread.scores.items()
        ]
        runs = ", ".join(f"{score:.1f}" for score in spread.runs)
        verdict = (
            f"The suite scored {runs}. Its dead band is {spread.dead_band:.1f} points, and "
            f"{spread.unchanged_band:.1f} with no change of formatting."
        )
        print_tables(
            Table(arm, ["task"], ["mean", "lowest", "highest", "dead band"], rows, verdict)
        )
    errors = [f"{count(noise.errors, 'trial')} ended in an error."] if noise.errors else []
    print_lines(
        [*errors, f"To gate against this: skillbench baseline {shlex.quote(str(noise.csv))}"]
    )
    click.echo(noise.csv)


def print_smoke(smoke: Smoke) -> None:
    runs = {"this run": smoke.now}
    if smoke.earlier:
        runs[count(smoke.earlier_runs, "earlier run")] = smoke.earlier
    columns = ["trials", "pass rate", "seconds", "slowest", "tokens out", "calls", "errors"]
    print_tables(
        Table("Smoke test", [""], columns, [[name, *_vitals(run)] for name, run in runs.items()]),
        _tally("Tool sequences", "tools", smoke.now.tool_sequences),
        _tally("Failure modes", "mode", smoke.now.failure_modes),
    )
    calm = "Nothing is worse than before." if smoke.earlier else "There is no earlier run like it."
    changed = [f"Changed since the last run: {', '.join(smoke.changed)}."] * bool(smoke.changed)
    print_lines([*(smoke.findings or [calm]), *changed])
    click.echo(smoke.csv)


def _vitals(run: Vitals) -> list[str]:
    return [
        *(str(run.trials), figure(run.pass_rate, ".0%")),
        *(figure(run.seconds, ",.1f"), figure(run.slowest, ",.1f")),
        *(figure(run.output_tokens, ",.0f"), figure(run.tool_calls, ".1f"), str(run.errors)),
    ]


def _tally(title: str, label: str, counts: dict[str, int]) -> Table:
    return Table(
        title, [label], ["trials"], [[name or "(none)", str(n)] for name, n in counts.items()]
    )


def print_triggers(triggers: "Triggers") -> None:
    rows = [
        [
            *(s.skill, figure(s.precision, ".0%"), figure(s.recall, ".0%")),
            *map(str, (s.hits, s.misses, s.false_alarms, s.quiet, s.undecided)),
        ]
        for s in triggers.skills
    ]
    columns = ["precision", "recall", "hits", "misses", "false alarms", "quiet", "undecided"]
    print_tables(Table("Triggers", ["skill"], columns, rows))
    for skill in triggers.skills:
        print_lines(f"{skill.skill} missed: {query}" for query in skill.missed)
        print_lines(f"{skill.skill} was loaded for: {query}" for query in skill.wrongly_loaded)
    click.echo(triggers.csv)
