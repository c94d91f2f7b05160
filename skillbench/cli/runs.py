"""The commands that write a run's CSV: `score`, `noise`, `smoke`, `triggers` and `regrade`."""

from typing import Any

import click

import skillbench
from skillbench.cli import options
from skillbench.cli.help import OptionGroups, command
from skillbench.cli.options import option, print_result

_HARNESSES = "copilot-cli, claude-code, codex, opencode, mini-swe-agent or aider"
_TOOL_AGENTS = "`tools`, a TOML or .agent.md file that customises it, or a harness such as codex"


def _switch(name: str, help: str) -> click.Option:
    """A flag that is None when left out, so that a resumed run keeps what it had."""
    return option(name, is_flag=True, default=None, help=help)


def _score_options(*, repeats: int, variants: int, budget: str) -> OptionGroups:
    """The options of `score`, and with other defaults, of `noise`."""
    return {
        "Everyday options": [
            option(
                "--skill",
                "skills",
                multiple=True,
                metavar="DIR",
                help="Add an arm with this skill, folder of skills, or file such as AGENTS.md. "
                "DIR@REVISION takes it from git. Repeatable.",
            ),
            option(
                "--model",
                "models",
                multiple=True,
                metavar="MODEL",
                help=f"A model to run: {options.MODEL_NAMES}. Repeatable.  "
                "[default: the pinned one, or qwen3.5-4b]",
            ),
            option(
                "--agent",
                "agents",
                multiple=True,
                metavar="NAME",
                help="The agent that attempts the tasks: `edit` (one reply), `tools` (a loop of "
                "tool calls), `reference` (the true solution), `noop` (does nothing), a TOML or "
                f".agent.md file that customises `tools`, or a harness: {_HARNESSES}. Repeatable.  "
                "[default: edit for mined tasks, tools for hand-written ones]",
            ),
            option(
                "--repeats",
                type=int,
                metavar="K",
                help=f"How many times to run each task in each arm.  [default: {repeats}]",
            ),
            option(
                "--budget",
                default=budget,
                show_default=True,
                metavar="TIME",
                help="Start only the tasks that should fit in this time: 90s, 1h30m or none.",
            ),
            option(
                "--resume",
                metavar="CSV",
                help="Finish this earlier run: do the trials that are missing or were errors.",
            ),
        ],
        "Choosing tasks": [
            option(
                "--suite",
                metavar="DIR",
                help="The folder of tasks, or a skill that has an evals.json.  "
                "[default: .bench/tasks, or if that has none, the skill's evals]",
            ),
            options.tasks,
            option(
                "--kind",
                "kinds",
                type=click.Choice([*options.MINED_KINDS, "written"]),
                multiple=True,
                help="Only tasks of this kind; written means hand-written. Repeatable.",
            ),
            options.tags,
            options.paths,
            option(
                "--baseline",
                metavar="FILE",
                help="Only this baseline's tasks, for `gate`. `score` also repeats them as often "
                "as the baseline did.",
            ),
        ],
        "Skills and arms": [
            _switch("--force-skills", "Put skills in the prompt, so the agent need not load them."),
            _switch("--placebo", "For each --skill, add an arm with neutral text of its length."),
            _switch("--ablate", "For each skill in a set, add an arm with all the others."),
            option(
                "--arm",
                "arms",
                multiple=True,
                metavar="ARM",
                help="Run only the arm with this name, such as none or a skill's. Repeatable.",
            ),
        ],
        "Agents": [
            option(
                "--max-steps",
                type=int,
                metavar="N",
                help="The most steps that an agent may take in a trial.  [default: 30]",
            ),
            _switch("--repair", "After a failure, show `edit` what went wrong and let it retry."),
            options.agent_cmd,
        ],
        "Measuring and grading": [
            option(
                "--variants",
                type=int,
                metavar="N",
                help="Add up to 5 more repeats, each with the prompt's words laid out another way."
                f"  [default: {variants}]",
            ),
            options.seed,
            options.judge,
            _switch(
                "--fix-bits",
                "Also record `fix_bits`: how surprised the model is by the true fix. "
                "Lower is better.",
            ),
            _switch("--fix-bits-only", "Record only `fix_bits`, with no replies and no tests."),
            _switch("--no-cache", "Run and grade every trial afresh, as `noise` always does."),
        ],
        **options.model_settings,
        "Where trials run": [
            options.python,
            options.scheduler,
            options.require_sandbox,
            options.unsandboxed_shell,
        ],
        "Output": [
            options.out,
            option("--label", metavar="TEXT", help="Put this in the CSV's name, after the time."),
        ],
    }


@command(
    "score",
    option_groups=_score_options(repeats=1, variants=0, budget="30m"),
    examples={
        "Does this skill help?": "skillbench score --skill skills/tdd",
        "Which model is better?": "skillbench score --model qwen3.5-4b --model qwen3.5-9b",
        "Which skills are dead weight?": "skillbench score --skill skills --ablate",
        "Are the tasks sound? `reference` should pass all, and `noop` none": (
            "skillbench score --agent reference --agent noop"
        ),
    },
)
def score(**arguments: Any) -> None:
    """Run the tasks with and without each skill, and write a CSV.

    Each task runs in each arm. An arm is one model, one agent and one set of skills, and the arm
    with no skill is called `none`. One attempt at a task is a trial, and makes one row of the CSV.
    Trials that have not changed since an earlier run come from the cache.

    This prints how the arms compare, and then the CSV's path.
    """
    from skillbench.cli.summaries import print_run

    print_run(skillbench.score(**arguments))


@command(
    "noise",
    options.as_json,
    option_groups=_score_options(repeats=5, variants=5, budget="none"),
    examples={"Measure one skill's arm alone": "skillbench noise --skill skills/tdd --arm tdd"},
)
def noise(as_json: bool, **arguments: Any) -> None:
    """Measure how far scores move when nothing has changed.

    This is `score`, five times as it is and five times with the prompts laid out differently. It
    prints each task's dead band: the furthest that a repeat fell below the mean. Give the CSV to
    `baseline`, and `gate` will allow for drops of that size.
    """
    from skillbench.cli.summaries import print_noise

    print_result(skillbench.noise(**arguments), as_json, print_noise)


@command(
    "smoke",
    options.out,
    options.require_sandbox,
    options.unsandboxed_shell,
    options.as_json,
    option_groups={
        "Everyday options": [
            options.model,
            option(
                "--agent",
                metavar="NAME",
                help=f"The agent that attempts the task: {_TOOL_AGENTS}.  [default: tools]",
            ),
            options.agent_cmd,
            option(
                "--task",
                metavar="ID",
                help="A tiny task of your own, by its id or folder.  [default: write one file]",
            ),
            option(
                "--repeats",
                type=int,
                default=5,
                show_default=True,
                metavar="K",
                help="How many times to run the task.",
            ),
            options.seed,
        ],
        **options.model_settings,
    },
    examples={
        "Try the pinned model": "skillbench smoke",
        "Try a harness on it": "skillbench smoke --agent codex --context 65536",
    },
)
def smoke(as_json: bool, **arguments: Any) -> None:
    """Try the model and agent on one tiny task.

    Run it after you change either, and before a long `score`. It says what is worse than in
    earlier smoke runs, and exits 0 whatever it finds.
    """
    from skillbench.cli.summaries import print_smoke

    print_result(skillbench.smoke(**arguments), as_json, print_smoke)


@command(
    "triggers",
    click.Argument(["skill"]),
    options.out,
    options.require_sandbox,
    options.unsandboxed_shell,
    options.as_json,
    option_groups={
        "Everyday options": [
            option(
                "--queries",
                metavar="FILE",
                help="A JSON list of objects, each with a `query` and whether it `should_trigger`."
                "  [default: those in each skill's evals/ folder]",
            ),
            option(
                "--workspace",
                metavar="DIR",
                help="The files that the agent starts with.  [default: none]",
            ),
            options.model,
            option(
                "--agent",
                default="tools",
                show_default=True,
                metavar="NAME",
                help=f"The agent that gets the queries: {_TOOL_AGENTS}.",
            ),
            option(
                "--repeats",
                type=int,
                default=1,
                show_default=True,
                metavar="K",
                help="How many times to ask each query.",
            ),
            option(
                "--max-steps",
                type=int,
                default=3,
                show_default=True,
                metavar="N",
                help="How many steps the agent has in which to load a skill.",
            ),
            option(
                "--seed",
                type=int,
                default=0,
                show_default=True,
                metavar="N",
                help="Every call's seed is derived from this.",
            ),
        ],
        **options.model_settings,
    },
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
    option(
        "--judge",
        metavar="MODEL",
        help="The model that grades tasks' rubrics.  [default: the one that the run used]",
    ),
    options.suite_of_run,
    option("--out", metavar="DIR", help="The folder for the new CSV.  [default: beside the old]"),
    options.require_sandbox,
    examples={"Ask a better judge": "skillbench regrade results/RUN.csv --judge qwen3.5-9b"},
)
def regrade(**arguments: Any) -> None:
    """Grade a finished run again, without running its agents.

    Use it after you change a task's checks or the judge. It grades the work that is saved in the
    folder beside CSV, and writes a new CSV.
    """
    from skillbench.cli.summaries import print_run

    print_run(skillbench.regrade(**arguments))
