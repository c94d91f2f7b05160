"""The commands for trying skillbench out and setting it up: `demo`, `doctor`, `pin` and others."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import skillbench
from skillbench.cli import options
from skillbench.cli.help import Heading, command
from skillbench.cli.options import flag, option, print_result
from skillbench.text import count, one_line, printable

if TYPE_CHECKING:
    from skillbench.commands.doctor import Finding


@command(
    "demo",
    option("--out DIR", "The folder to make.", default="skillbench-demo"),
    option("--model MODEL", "The model, which is downloaded if need be.", default="smollm2-360m"),
    examples={"Run it in a new folder, skillbench-demo": "skillbench demo"},
)
def demo(out: str, model: str) -> None:
    """See it all work, on a sample repository and a small model.

    This builds the repository, mines it, and scores the model with and without a skill.
    """
    from skillbench.cli.summaries import print_run
    from skillbench.workspace.consent import Unconfined

    try:
        csv = skillbench.demo(out, model=model)
    except Unconfined as refusal:
        if not sys.stdin.isatty():
            raise
        click.echo(printable(str(refusal)), err=True)
        click.confirm("Run the demo with no sandbox?", abort=True, err=True)
        csv = skillbench.demo(out, model=model, unsandboxed_shell=True)
    print_run(csv)


@command(
    "example",
    option("--out DIR", "The folder to make.", default="skillbench-example"),
    examples={"Copy them into playground/": "skillbench example --out playground"},
)
def example(out: str) -> None:
    """Copy five example skills, with hand-written tasks for each.

    Run them with `skillbench score --skill skills` in the new folder, or copy from them when you
    write your own.
    """
    folder = skillbench.example(out)
    click.echo("In that folder, try `skillbench score --skill skills`.", err=True)
    click.echo(folder)


@command(
    "doctor",
    click.Argument(["repo"], default="."),
    option("--commit SHA", "The commit to test.", otherwise="the newest that changes tests"),
    options.python,
    options.test_cmd,
    options.as_json,
    examples={
        "Find out why `mine` found nothing": "skillbench doctor",
        "See whether your own environment does better": "skillbench doctor --python .venv",
    },
)
def doctor(as_json: bool, **arguments: Any) -> None:
    """Check the sandbox, the tests and the model, and suggest fixes.

    This runs one commit's tests from REPO, which is by default the current folder. It writes no
    task, and exits 2 if it finds a problem.
    """
    findings = skillbench.doctor(**arguments)
    print_result(findings, as_json, _print_findings, to_json=lambda found: list(map(vars, found)))
    if broken := [finding.part for finding in findings if finding.status == "problem"]:
        raise skillbench.SkillbenchError(f"Mend the {' and the '.join(broken)} first.")


def _print_findings(findings: Sequence["Finding"]) -> None:
    for finding in findings:
        click.echo(f"{finding.status:<8} {finding.part:<8} {one_line(finding.text, 2000)}")


@command("trust", examples={"Accept the config, once you have read it": "skillbench trust"})
def trust() -> None:
    """Accept the commands and the access that the config asks for.

    A .bench/config.toml that reaches outside the sandbox is refused until you accept it. That
    holds for this folder, until the file changes.
    """
    settings = skillbench.trust()
    click.echo("Accepted:" if settings else "Nothing in the config reaches outside the sandbox.")
    for setting in settings:
        click.echo(f"  {one_line(setting, 2000)}")


@command(
    "pin",
    click.Argument(["model"], required=False),
    Heading("Everyday options"),
    flag("--check", "Write nothing. Exit 2 unless the weights, template and engine are as pinned."),
    flag("--update", "Move to the newest revision on Hugging Face."),
    option("--chat-template FILE", "A Jinja chat template to use in place of the GGUF's."),
    *options.model_settings,
    examples={
        "Download a model and make it the default": "skillbench pin qwen3.5-9b",
        "Take one from Hugging Face": "skillbench pin unsloth/Qwen3.5-4B-GGUF:Q8_0",
        "Pin a file of your own": "skillbench pin ~/models/coder.gguf --context 16384",
        "Check that this machine has what is pinned": "skillbench pin --check",
    },
)
def pin(**arguments: Any) -> None:
    """Choose the default model, and record its exact version.

    MODEL is the path of a GGUF, a name such as owner/repo:Q4_K_M or a link on Hugging Face, or one
    of qwen3.5-4b, qwen3.5-9b, qwen3.8-27b, smollm3-3b, smollm2-1.7b, smollm2-360m and smollm2-135m.

    Its hash, the engine's version and its settings go in .bench/lock.toml, so that later runs use
    the same model. A setting given here is stored, and one given to another command applies to
    that run alone.
    """
    model = skillbench.pin(**arguments)
    if arguments["check"]:
        click.echo(f"{one_line(model.name)} matches its pin, in .bench/lock.toml")
    else:
        click.echo(f"Pinned {one_line(model.name)} as the default, in .bench/lock.toml")
    fields = model.pin.model_dump(exclude_none=True, exclude={"settings", "parts"})
    for name, value in (fields | model.pin.settings.model_dump()).items():
        click.echo(f"  {name:<21}{one_line(str(value))}")


@command(
    "cache",
    flag("--clear", "Empty the cache. Models and test environments stay."),
    examples={"See its size": "skillbench cache", "Empty it": "skillbench cache --clear"},
)
def cache(clear: bool) -> None:
    """Show or clear the cache of finished trials.

    `score` takes a trial from this cache if nothing that affects it has changed.
    """
    use = skillbench.cache(clear=clear)
    size = f"{use.bytes / 2**20:,.1f} of {use.limit_bytes // 2**20:,} MB"
    click.echo(printable(f"{count(use.trials, 'trial')}, {size}, in {use.folder}"))
