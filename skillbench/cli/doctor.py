import json
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.text import one_line


@click.command("doctor")
@click.argument("repo", default=".")
@click.option("--commit", metavar="SHA", help="The one to try.  [default: the newest with tests]")
@options.python
@options.test_cmd
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Check the sandbox, one commit's tests and the model, and say what would mend them."""
    findings = skillbench.doctor(**arguments)
    if as_json:
        click.echo(json.dumps([vars(finding) for finding in findings], indent=2))
    else:
        for finding in findings:
            click.echo(f"{finding.status:<8} {finding.part:<8} {one_line(finding.text, 2000)}")
    if broken := [finding.part for finding in findings if finding.status == "problem"]:
        raise skillbench.SkillbenchError(f"Mend the {' and the '.join(broken)} first.")
