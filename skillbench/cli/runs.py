"""The commands that write a run's CSV: `score`, `noise`, `smoke`, `triggers` and `regrade`."""

import sys
from functools import partial
from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.cli.help import Heading, command
from skillbench.cli.options import flag, option, print_result, repeatable

_TOOL_AGENTS = "`tools`, a TOML or .agent.md file that customises it, or a harness such as codex"

# A flag that is None when left out, so that a resumed run keeps what it had.
_switch = partial(flag, default=None)


def _score_options(
    *, repeats: int | str, variants: int, budget: str
) -> list[click.Option | Heading]:
    """The options of `score`, and with other defaults, of `noise`."""
    kinds = click.Choice([*options.MINED_KINDS, "written"])
    return [
        Heading("Everyday options"),
        repeatable(
            "--skill DIR",
            "Add an arm with this skill, folder of skills, or file such as AGENTS.md. "
            "DIR@REVISION takes it from git.",
        ),
        repeatable(
            "--model MODEL",
            f"A model: {options.MODEL_NAMES}.",
            otherwise="the pinned one, or qwen3.5-4b",
        ),
        repeatable(
            "--agent NAME",
            "An agent: `edit` (one reply), `tools` (a loop of tool calls), `reference` (the true "
            "solution), `noop`, a TOML or .agent.md file that customises `tools`, or a harness: "
            "copilot-cli, claude-code, codex, opencode, mini-swe-agent or aider.",
            otherwise="edit for mined tasks, tools for hand-written ones",
        ),
        option("--repeats K", "Trials of each task in each arm.", type=int, otherwise=repeats),
        option(
            "--budget TIME",
            "Start only what should fit: 90s, 1h or none.",
            default=budget,
            otherwise="30m, or none with --baseline" if budget == "auto" else None,
        ),
        option("--resume CSV", "Finish this run: do the trials that are missing or were errors."),
        Heading("Models on endpoints"),
        options.trial_jobs,
        option(
            "--token-budget N",
            "Start only what should fit in this many tokens, in and out: 500k, 2M or none.",
        ),
        option("--cost-budget USD", "Start only what should fit in this many US dollars, or none."),
        repeatable(
            "--price [MODEL=]IN,OUT",
            "Dollars for a million tokens in and out, such as 3,15, if the server reports no cost.",
        ),
        Heading("Choosing tasks"),
        option(
            "--suite DIR",
            "The folder of tasks, a skill that has an evals.json, or `starter` for 12 small tasks.",
            otherwise=".bench/tasks, or if that has none, the skill's evals or `starter`",
        ),
        options.tasks,
        repeatable("--kind", "Only tasks of this kind; written means by hand.", type=kinds),
        options.tags,
        options.paths,
        option("--baseline FILE", "Only this baseline's tasks. `score` takes its repeats too."),
        Heading("Skills and arms"),
        _switch("--force-skills", "Put skills in the prompt, so the agent need not load them."),
        _switch("--placebo", "For each --skill, add an arm with neutral text of its length."),
        _switch(
            "--ablate", "Add an arm without each skill of a set, or each section of one skill."
        ),
        repeatable("--arm ARM", "Run only this arm, such as none or a skill's name."),
        Heading("Agents"),
        option("--max-steps N", "The most steps in a trial.", type=int, otherwise=30),
        _switch("--repair", "After a failure, show `edit` what went wrong and let it retry."),
        options.agent_cmd,
        Heading("Measuring and grading"),
        option(
            "--variants N",
            "Up to 5 more repeats, with reformatted prompts.",
            type=int,
            otherwise=variants,
        ),
        options.seed,
        options.judge,
        _switch("--fix-bits", "Also record `fix_bits`: how much the true fix surprises the model."),
        _switch("--fix-bits-only", "Record only `fix_bits`, with no replies and no tests."),
        _switch("--no-cache", "Run and grade every trial afresh, as `noise` always does."),
        *options.model_settings,
        Heading("Where trials run"),
        options.python,
        options.scheduler,
        options.require_sandbox,
        options.unsandboxed_shell,
        Heading("Output"),
        options.out,
        option("--label TEXT", "Put this in the CSV's name, after the time."),
    ]


@command(
    "score",
    *_score_options(
        repeats="6 for `edit` on a local model that samples, else 1", variants=0, budget="auto"
    ),
    examples={
        "Does this skill help?": "skillbench score --skill skills/tdd",
        "Which model is better?": "skillbench score --model qwen3.5-4b --model qwen3.5-9b",
        "Which sections matter?": "skillbench score --skill AGENTS.md --ablate",
        "Which skills are dead weight?": "skillbench score --skill skills --ablate",
        "Are the tasks sound?": "skillbench score --agent reference --agent noop",
    },
)
def score(**arguments: Any) -> None:
    """Run the tasks with and without each skill, and write a CSV.

    Each task runs in each arm. An arm is one model, one agent and one set of skills, and the arm
    with no skill is called `none`. One attempt at a task is a trial, and makes one row of the CSV.
    Trials that have not changed since an earlier run come from the cache.

    This prints the verdict, a table of the arms, and last the CSV's path.
    """
    from skillbench.cli.summaries import print_run

    print_run(skillbench.score(**arguments))


@command(
    "noise",
    options.as_json,
    *_score_options(repeats=5, variants=5, budget="none"),
    examples={"Measure one skill's arm alone": "skillbench noise --skill skills/tdd --arm tdd"},
)
def noise(as_json: bool, **arguments: Any) -> None:
    """Measure how far scores move when nothing has changed.

    This is `score`, five times as it is and five times with the prompts laid out differently. It
    prints the widest dead bands: the furthest that a task's repeat fell below its mean. Give the
    CSV to `baseline`, and `gate` will allow for drops of that size.
    """
    from skillbench.cli.summaries import print_noise

    print_result(skillbench.noise(**arguments), as_json, print_noise)


@command(
    "smoke",
    options.out,
    options.require_sandbox,
    options.unsandboxed_shell,
    options.as_json,
    Heading("Everyday options"),
    options.model,
    option("--agent NAME", f"The agent: {_TOOL_AGENTS}.", otherwise="tools"),
    options.agent_cmd,
    option("--task ID", "A tiny task of your own, by id or folder.", otherwise="write one file"),
    option("--repeats K", "How many times to run the task.", default=5),
    options.trial_jobs,
    options.seed,
    *options.model_settings,
    examples={
        "Try the pinned model": "skillbench smoke",
        "Try a harness on it": "skillbench smoke --agent codex --context 65536",
    },
)
def smoke(as_json: bool, **arguments: Any) -> None:
    """Try the model and agent on one tiny task.

    Run it after you change either, and before a long `score`. It says what is worse than in
    earlier smoke runs, and exits 1 if no trial passes.
    """
    from skillbench.cli.summaries import print_smoke

    result = skillbench.smoke(**arguments)
    print_result(result, as_json, print_smoke)
    sys.exit(result.exit_code)


@command(
    "triggers",
    click.Argument(["skill"]),
    options.out,
    options.require_sandbox,
    options.unsandboxed_shell,
    options.as_json,
    Heading("Everyday options"),
    option(
        "--queries FILE",
        "A JSON list of objects, each with a `query` and whether it `should_trigger`.",
        otherwise="those in each skill's evals/ folder",
    ),
    option("--workspace DIR", "The files that the agent starts with.", otherwise="none"),
    options.model,
    option("--agent NAME", f"The agent: {_TOOL_AGENTS}.", default="tools"),
    option("--repeats K", "How many times to ask each query.", default=1),
    option("--max-steps N", "How many steps the agent has in which to load a skill.", default=3),
    options.trial_jobs,
    option("--seed N", "Every call's seed is derived from this.", default=0),
    *options.model_settings,
    examples={
        "Use the queries that come with a skill": "skillbench triggers skills/tdd",
        "Use your own, on a set of skills": "skillbench triggers skills --queries queries.json",
    },
)
def triggers(as_json: bool, **arguments: Any) -> None:
    """Measure whether a skill is loaded when it should be.

    The agent gets queries that should make it load the skill, and others that should not. This
    prints precision and recall, and the queries that went wrong. SKILL is a skill's folder, or a
    folder of skills that then compete for each query.
    """
    from skillbench.cli.summaries import print_triggers

    print_result(skillbench.triggers(**arguments), as_json, print_triggers)


@command(
    "regrade",
    click.Argument(["csv"]),
    option("--judge MODEL", "The model that grades rubrics.", otherwise="the run's"),
    options.suite_of_run,
    option("--out DIR", "The folder for the new CSV.", otherwise="beside the old"),
    options.require_sandbox,
    examples={"Ask a better judge": "skillbench regrade results/RUN.csv --judge qwen3.5-9b"},
)
def regrade(**arguments: Any) -> None:
    """Grade a finished run again, without running its agents.

    Use it after you change a task's checks, a rule or the judge. It grades the work that is saved
    in the folder beside CSV, and writes a new CSV.
    """
    from skillbench.cli.summaries import print_run

    print_run(skillbench.regrade(**arguments))
