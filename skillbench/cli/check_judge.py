import json
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.text import one_line


@click.command("check-judge")
@click.argument("rubrics", nargs=-1, metavar="[RUBRIC]...")
@options.judge
@options.suite
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Try the judge on examples with known answers: a rubric's, or by default the suite's."""
    results = skillbench.check_judge(**arguments)
    if as_json:
        more = ({"p_value": r.p_value, "beats_chance": r.beats_chance} for r in results)
        click.echo(json.dumps([dict(r) | m for r, m in zip(results, more, strict=True)], indent=2))
        return
    for result in results:
        verdict = "better than chance" if result.beats_chance else "no better than chance"
        click.echo(
            f"{one_line(result.judge)} on {one_line(result.rubric)}: {verdict}. It got "
            f"{result.yes_right} of {result.yes} that should be yes, and {result.no_right} of "
            f"{result.no} that should be no (p = {result.p_value:.2g})."
        )
