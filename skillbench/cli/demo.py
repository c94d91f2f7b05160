import click

import skillbench


@click.command("demo")
@click.option("--out", default="skillbench-demo", show_default=True, metavar="DIR")
@click.option("--model", default="smollm2-360m", show_default=True, metavar="M")
def command(out: str, model: str) -> None:
    """Mine a sample repository, and score a small model with and without a skill."""
    from skillbench.cli.summaries import print_run

    print_run(skillbench.demo(out, model=model))
