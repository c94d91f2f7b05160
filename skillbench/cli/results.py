"""The commands that read runs: `compare`, `report`, `show`, `notebooks`, `baseline` and `gate`."""

import sys
from collections.abc import Sequence
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.cli.help import Heading, command
from skillbench.cli.options import flag, option, print_result, repeatable


def _parse_prices(
    _context: click.Context, _option: click.Parameter, given: Sequence[str]
) -> object:
    """Each model's prices in and out. Those for any model are under the empty name."""
    prices = {}
    for text in given:
        model, _, numbers = text.rpartition("=")
        try:
            prices[model] = tuple(float(number) for number in numbers.split(","))
        except ValueError as error:
            raise click.BadParameter("write it like 0.5,1.5 or MODEL=0.5,1.5") from error
    return prices


_COMPARING = [
    click.Argument(
        ["csvs"], nargs=-1, metavar="[CSV]...", callback=lambda _, __, given: given or "results"
    ),
    option(
        "--against ARM",
        "The arm, model or CSV to compare the others with.",
        otherwise="for each skill, no skill, and its own older version",
    ),
    option("--k K", "The k of pass@k.", type=int, otherwise="the usual number of repeats"),
    repeatable(
        "--price [MODEL=]IN,OUT",
        "The price of a million input and output tokens, to show what a solved task costs.",
        callback=_parse_prices,
    ),
]


@command(
    "compare",
    *_COMPARING,
    options.as_json,
    examples={
        "Compare each skill with no skill, over all runs": "skillbench compare",
        "Compare models": "skillbench compare results/RUN.csv --against qwen3.5-4b",
        "Compare two runs": "skillbench compare old.csv new.csv --against old.csv",
    },
)
def compare(as_json: bool, **arguments: Any) -> None:
    """Say which skill, model or agent did better, and how surely.

    Each CSV is a run or a folder of runs, and by default results/ is read. Arms are compared task
    by task, and each pair gets a difference, a 95% interval and a verdict such as "helps" or
    "can't tell yet".
    """
    from skillbench.cli.summaries import print_comparison

    print_result(skillbench.compare(**arguments), as_json, print_comparison)


@command(
    "report",
    *_COMPARING,
    flag("--traces/--no-traces", "Include traces, which quote code.", default=True, otherwise="on"),
    option("--out FILE", "The page to write.", default="report.html"),
    examples={
        "Report on all runs": "skillbench report",
        "Make a page to share": "skillbench report results/RUN.csv --no-traces --out share.html",
    },
)
def report(**arguments: Any) -> None:
    """Write the comparison as a web page, with charts and traces.

    Each CSV is a run or a folder of runs, and by default results/ is read. The page is one file,
    which needs no network. Git is told to ignore it, unless it has no traces.
    """
    click.echo(skillbench.report(**arguments))


@command(
    "show",
    click.Argument(["names"], nargs=-1, metavar="[CSV] [TASK]"),
    option("--task ID", "The task to show, in place of TASK."),
    option("--arm ARM", "Only this arm's trials. Needs a CSV."),
    option("--repeat K", "Only this repeat, from 1. Needs a CSV.", type=int),
    options.suite,
    examples={
        "List the tasks": "skillbench show",
        "See a task's statement, tests and true fix": "skillbench show 1a2b3c4",
        "List a run's trials": "skillbench show results/RUN.csv",
        "See one task's trials in full": "skillbench show results/RUN.csv 1a2b3c4 --arm tdd",
    },
)
def show(names: tuple[str, ...], task: str | None, **arguments: Any) -> None:
    """Print a task, or what happened in a trial.

    TASK is a task's id, or the start of its commit's hash. With a run's CSV, this prints each
    trial's prompt, reply, patch and test output. With no TASK, it lists what there is.
    """
    runs = [name for name in names if name.lower().endswith(".csv")]
    tasks = [name for name in (*names, task) if name and name not in runs]
    if len(runs) > 1 or len(tasks) > 1:
        raise click.UsageError("Give at most one CSV and one task.")
    click.echo(skillbench.show(*tasks, run=runs[0] if runs else None, **arguments))


@command(
    "notebooks",
    option("--out DIR", "The folder to copy them into.", default="notebooks"),
    option("--results DIR", "The folder of CSVs that they should read.", default="results"),
    examples={"Copy them into analysis/": "skillbench notebooks --out analysis"},
)
def notebooks(out: str, results: str) -> None:
    """Copy three Jupyter notebooks that analyse your runs.

    They compare models, measure a skill's effect, and follow scores over time. To open them,
    install Jupyter in the same environment as skillbench.
    """
    click.echo(skillbench.notebooks(out, results=results))


@command(
    "baseline",
    click.Argument(["csv"]),
    option("--arm ARM", "Record only this arm, and keep the file's others."),
    option("--out FILE", "The file to write.", otherwise=".bench/baseline.json"),
    examples={"Accept a run of `score` or `noise`": "skillbench baseline results/RUN.csv"},
)
def baseline(**arguments: Any) -> None:
    """Accept a run as good, for `gate` to compare with.

    Any run's CSV will do. Unless it has dozens of mutants, one from `noise` is best, since it
    shows how far scores move by chance. Commit the file that this writes.
    """
    click.echo(skillbench.baseline(**arguments))


@command(
    "gate",
    click.Argument(["csv"]),
    Heading("Everyday options"),
    option("--baseline FILE", "The baseline to compare with.", otherwise=".bench/baseline.json"),
    option("--arm ARM", "Check only this arm."),
    option("--threshold POINTS", "Allow the score, out of 100, to drop by this much.", default=3.0),
    flag("--confirm", "Before failing, run the tasks that dropped again, and use the new scores."),
    Heading("Further limits"),
    option("--max-errors PERCENT", "Exit 3 if errors exceed this share of trials.", default=10.0),
    option("--max-token-growth PERCENT", "The most that total tokens may grow.", type=float),
    option("--max-time-growth PERCENT", "The most that total time may grow.", type=float),
    option("--max-call-growth PERCENT", "The most that total tool calls may grow.", type=float),
    option(
        "--max-bits-growth PERCENT",
        "The most that `fix_bits` may grow, unless by chance.",
        type=float,
    ),
    option("--gates N", "Share the 5% chance of a false alarm among this many gates.", default=1),
    Heading("Output"),
    option("--markdown FILE", "Also write a summary for a pull request."),
    option("--junit FILE", "Also write the result as JUnit XML."),
    option("--svg FILE", "Also draw the result as a gauge."),
    options.as_json,
    examples={
        "Check a run that `score --baseline` made": "skillbench gate results/RUN.csv",
        "In CI, with a summary": "skillbench gate results/RUN.csv --confirm --markdown summary.md",
    },
)
def gate(as_json: bool, **arguments: Any) -> None:
    """Fail if a run is worse than the baseline.

    The run in CSV is worse if its score, or any one task's, drops by more than the threshold, the
    baseline's noise and what chance explains.

    This exits 0 if the run passes, 1 if it is worse, 2 on bad input, and 3 if the two can't be
    compared, as when the model or a task has changed, or there are too few trials to judge a large
    drop.
    """
    from skillbench.analysis.gate.outputs import as_text

    result = skillbench.gate(**arguments)
    print_result(result, as_json, lambda result: click.echo(as_text(result).rstrip()))
    sys.exit(result.exit_code)
