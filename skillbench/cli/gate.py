import json
import sys
from typing import Any

import click

import skillbench
from skillbench.cli import options


@click.command("gate")
@click.argument("csv")
@click.option("--baseline", metavar="FILE", help="[default: .bench/baseline.json]")
@click.option("--arm", metavar="ARM", help="Only this one.  [default: all of the baseline's]")
@click.option("--threshold", default=3.0, show_default=True, metavar="POINTS", help="Of drop.")
@click.option("--confirm", is_flag=True, help="Run the suspects again before failing.")
@click.option("--max-errors", default=10.0, show_default=True, metavar="PERCENT", help="Of trials.")
@click.option("--max-token-growth", type=float, metavar="PERCENT", help="Fail past this.")
@click.option("--max-time-growth", type=float, metavar="PERCENT", help="Likewise.")
@click.option("--max-call-growth", type=float, metavar="PERCENT", help="Likewise, in tool calls.")
@click.option("--max-bits-growth", type=float, metavar="PERCENT", help="In fix_bits, past chance.")
@click.option("--markdown", metavar="FILE", help="Write a summary for a pull request.")
@click.option("--junit", metavar="FILE", help="Write JUnit XML.")
@click.option("--svg", metavar="FILE", help="Write a gauge.")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Exit 1 if a run is worse than the baseline, and 3 if the two can't be compared."""
    from skillbench.analysis.gate.outputs import as_text

    gate = skillbench.gate(**arguments)
    click.echo(json.dumps(gate.to_json(), indent=2) if as_json else as_text(gate).rstrip())
    sys.exit(gate.exit_code)
