from collections.abc import Callable
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.cli.options import Command


def flags(repeats: int, variants: int, budget: str) -> Callable[[Command], Command]:
    """Shared with `noise`. The defaults are the library's, and only shown here."""
    option, switch = click.option, options.switch
    return options.together(
        options.suite,
        options.tasks,
        options.kinds("all", "written"),
        options.tags,
        options.paths,
        option("--baseline", metavar="FILE", help="Only its tasks, and as many times."),
        option(
            *("--model", "models"),
            multiple=True,
            metavar="M",
            help="A short name, a GGUF path, owner/repo/file.gguf or NAME@URL; repeatable.  "
            "[default: the lock's]",
        ),
        option(
            *("--agent", "agents"),
            multiple=True,
            metavar="NAME",
            help="edit, tools, reference, noop, an *.agent.md or TOML file, or a harness: "
            "copilot-cli, claude-code, codex, opencode, mini-swe-agent, aider. Repeatable.  "
            "[default: edit for mined tasks, and tools for hand-written ones]",
        ),
        options.agent_cmd,
        option(
            *("--skill", "skills"),
            multiple=True,
            metavar="DIR",
            help="Adds an arm: a skill, a folder of them or a file like AGENTS.md, each with an "
            "optional @REVISION; repeatable.",
        ),
        switch("--force-skills", "Load skills up front."),
        switch("--placebo", "Add neutral text of the same length."),
        switch("--ablate", "Add the set without each of its skills."),
        option("--arm", "arms", multiple=True, metavar="ARM", help="Run only this; repeatable."),
        options.judge,
        option("--repeats", type=int, metavar="K", help=f"Of each trial.  [default: {repeats}]"),
        option(
            "--variants",
            type=int,
            metavar="N",
            help=f"More repeats, up to 5, each with other formatting.  [default: {variants}]",
        ),
        options.seed,
        switch("--repair", "Give `edit` a second try."),
        option("--max-steps", type=int, metavar="N", help="Tool calls in a trial.  [default: 30]"),
        options.model_settings,
        option(
            "--budget", default=budget, show_default=True, metavar="TIME", help="Like 1h, or none."
        ),
        switch("--fix-bits", "Also record how surprised the model is by the true fix."),
        switch("--fix-bits-only", "Record only that: no sampling and no tests."),
        switch("--no-cache", "Run and grade every trial afresh."),
        option("--resume", metavar="CSV", help="Finish an earlier run."),
        options.scheduler,
        options.out,
        option("--label", metavar="TEXT", help="For the CSV's name."),
        options.python,
        options.require_sandbox,
        options.unsandboxed_shell,
    )


@click.command("score")
@flags(repeats=1, variants=0, budget="30m")
def command(**arguments: Any) -> None:
    """Run the tasks with and without each skill, and write a CSV."""
    from skillbench.cli.summaries import print_run

    print_run(skillbench.score(**arguments))
