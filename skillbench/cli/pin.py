from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.text import one_line


@click.command("pin")
@click.argument("model", required=False)
@options.model_settings
@click.option("--chat-template", metavar="FILE", help="A Jinja template in place of the GGUF's.")
@click.option("--update", is_flag=True, help="Move to the hub's newest revision.")
@click.option("--check", is_flag=True, help="Write nothing, and exit 2 unless the pin holds here.")
def command(**arguments: Any) -> None:
    """Record a model in .bench/lock.toml and make it the default.

    MODEL is the path of a GGUF, owner/repo/file.gguf on Hugging Face, or one of qwen3.5-4b,
    qwen3.5-9b, qwen3.8-27b, smollm2-135m and smollm2-360m.
    """
    model = skillbench.pin(**arguments)
    said = "{} matches its pin" if arguments["check"] else "Pinned {} as the default"
    click.echo(f"{said.format(one_line(model.name))}, in .bench/lock.toml")
    fields = model.pin.model_dump(exclude_none=True, exclude={"settings"})
    for name, value in (fields | model.pin.settings.model_dump()).items():
        click.echo(f"  {name:<21}{one_line(str(value))}")
