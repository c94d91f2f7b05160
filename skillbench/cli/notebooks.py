import click

import skillbench


@click.command("notebooks")
@click.option("--out", default="notebooks", show_default=True, metavar="DIR")
@click.option("--results", default="results", show_default=True, metavar="DIR", help="Your CSVs.")
def command(out: str, results: str) -> None:
    """Copy three Jupyter notebooks, set to read your own runs."""
    click.echo(skillbench.notebooks(out, results=results))
