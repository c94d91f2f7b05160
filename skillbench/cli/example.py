import click

import skillbench


@click.command("example")
@click.option("--out", default="skillbench-example", show_default=True, metavar="DIR")
def command(out: str) -> None:
    """Copy five skills, with hand-written tasks for each, into a new folder."""
    folder = skillbench.example(out)
    click.echo("In that folder, try `skillbench score --skill skills`.", err=True)
    click.echo(folder)
