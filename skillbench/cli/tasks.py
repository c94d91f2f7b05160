"""The commands that make and check tasks: `mine`, `new`, `draft`, `check` and `check-judge`."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

import skillbench
from skillbench.cli import options
from skillbench.cli.help import Heading, command
from skillbench.cli.options import flag, option, print_result, repeatable
from skillbench.text import count, one_line, printable

if TYPE_CHECKING:
    from skillbench.commands.check import Checked
    from skillbench.commands.draft import Draft
    from skillbench.commands.mine import Mined
    from skillbench.oracles.written.calibration import Calibration
    from skillbench.tasks.task import MinedTask


@command(
    "mine",
    click.Argument(["repo"], default="."),
    options.suite,
    options.as_json,
    Heading("Which commits"),
    option("--last N", "The last N, by first parent.", type=int, otherwise="100; all with --since"),
    option("--since DATE", "Only commits from this date on, such as 2026-01-31."),
    repeatable("--commit SHA", "Only this commit."),
    options.tags,
    options.paths,
    flag("--force", "Try commits and mutants again that were mined before."),
    Heading("What to make of them"),
    repeatable(
        "--kind",
        "The task: make failing tests pass, write a test, find a diff's fault, or restructure.",
        type=click.Choice(options.MINED_KINDS),
        otherwise="fix",
    ),
    option(
        "--statement",
        "What a `fix` task shows with the message: the failing tests, or only the names they need.",
        type=click.Choice(["tests", "message"]),
        otherwise="tests",
    ),
    option(
        "--miner NAME",
        "Start a task at the commit's parent (replay), at HEAD with the commit undone (revert), "
        "or at HEAD with a small fault planted (mutate).",
        otherwise="replay, then mutate",
    ),
    option("--mutants N", "How many mutants the suite is to have.", type=int, otherwise="200"),
    option("--seed N", "Chooses the faults of new mutants.", type=int, default=0),
    Heading("Running the tests"),
    options.python,
    options.test_cmd,
    option("--jobs N", "How many tasks to try at once.", type=int, otherwise="one for each core"),
    options.scheduler,
    options.require_sandbox,
    examples={
        "Mine the last 100 commits, and add mutants": "skillbench mine",
        "Mine commits alone": "skillbench mine --miner replay",
        "Look further back, at one folder": "skillbench mine --last 500 --path src/parser",
        "Mine another repository": "skillbench mine https://github.com/pallets/click",
    },
)
def mine(as_json: bool, **arguments: Any) -> None:
    """Make tasks from recent commits, and by planting faults.

    A commit becomes a task if some of its tests fail without its change and pass with it. A mutant
    is a small fault in today's code that the tests catch. REPO is a path or a URL, and by default
    the current folder.

    If no task is found, this exits 2, and `skillbench doctor` can say why.
    """
    mined = skillbench.mine(**arguments)
    print_result(mined, as_json, _print_mined)
    if not mined.tasks:
        raise skillbench.SkillbenchError(mined.advice)


def _print_mined(mined: "Mined") -> None:
    mutants = [task for task in mined.tasks if task.miner == "mutate"]
    tasks = [task for task in mined.tasks if task.miner != "mutate"]
    commits = {task.origin.commit for task in tasks} | {s.commit for s in mined.skipped}
    # A commit that is skipped for one reason in several kinds of task counts once.
    skips = dict.fromkeys((skip.commit, skip.reason) for skip in mined.skipped)
    source = f"{count(len(commits), 'commit')}, in {mined.suite}"
    if commits or not (mutants or mined.skipped_functions):
        print_new_tasks(tasks, source, [reason for _, reason in skips])
    if mutants or mined.skipped_functions:
        functions = count(len({task.cluster for task in mutants}), "function")
        click.echo(printable(f"{count(len(mutants), 'mutant')} of {functions}, in {mined.suite}"))
        _print_reasons(skipped.reason for skipped in mined.skipped_functions.values())


def print_new_tasks(tasks: Sequence["MinedTask"], source: str, reasons: Iterable[str]) -> None:
    """List the tasks made from `source`, and count the `reasons` for which others were skipped."""
    from skillbench.commands.show import summarise

    for task in tasks:
        click.echo(summarise(task))
    click.echo(printable(f"{count(len(tasks), 'task')} from {source}"))
    _print_reasons(reasons)


def _print_reasons(reasons: Iterable[str]) -> None:
    for reason, number in Counter(reasons).most_common():
        click.echo(f"{number:>5} skipped: {reason}")


@command(
    "new",
    click.Argument(["name"]),
    repeatable("--skill NAME", "A skill that the task is meant to exercise."),
    options.suite,
    examples={"Start a task about planning": "skillbench new plan-first --skill planning"},
)
def new(**arguments: Any) -> None:
    """Start a hand-written task from a working template.

    NAME is the task's id and its folder's name. The task runs as it is, and the comments in its
    task.toml say what to change.
    """
    folder = skillbench.new(**arguments)
    click.echo("Check it with `skillbench score --agent reference --agent noop`.", err=True)
    click.echo(folder)


@command(
    "draft",
    click.Argument(["skill"]),
    options.as_json,
    Heading("Everyday options"),
    options.model,
    flag("--lint-only", "Only check the skill, with no model, and exit 1 if it has a fault."),
    *options.sampling,
    examples={
        "Give a skill its first evals": "skillbench draft skills/tdd",
        "Turn your instructions into rules": "skillbench draft AGENTS.md",
    },
)
def draft(as_json: bool, **arguments: Any) -> None:
    """Have a model draft rules and trigger queries for a skill.

    They go in the skill's evals/ folder, for you to edit. The rules for a file such as AGENTS.md
    go in .bench/rules.toml. No file is replaced. This also checks the skill against the Agent
    Skills specification.
    """
    drafts = skillbench.draft(**arguments)
    print_result(drafts, as_json, _print_drafts, to_json=lambda found: list(map(vars, found)))
    sys.exit(int(arguments["lint_only"] and any(each.faults for each in drafts)))


def _print_drafts(drafts: Sequence["Draft"]) -> None:
    for each in drafts:
        lines = [f"fault: {fault}" for fault in each.faults] or ["no faults"]
        lines += (f"rule: {rule}" for rule in each.rules)
        lines += [f"trigger queries: {each.queries}"] if each.queries else []
        lines += (f"wrote {file}" for file in each.files)
        click.echo("\n  ".join(one_line(line, 1000) for line in [each.skill, *lines]))


@command(
    "check",
    flag("--prune", "Delete the stale tasks, instead of marking them."),
    options.suite,
    options.tasks,
    options.python,
    options.require_sandbox,
    options.as_json,
    examples={"Mark stale tasks": "skillbench check", "Delete them": "skillbench check --prune"},
)
def check(as_json: bool, **arguments: Any) -> None:
    """Find the mined tasks that no longer work.

    A task is stale if its tests no longer fail without the true fix and pass with it. Stale tasks
    are marked, so that `score` leaves them out, and those that work again are unmarked. This exits
    2 if a task could not be checked at all.
    """
    checked = skillbench.check(**arguments)
    print_result(checked, as_json, _print_checked, to_json=vars)
    if checked.unchecked:
        name, why = min(checked.unchecked.items())
        raise skillbench.SkillbenchError(
            f"{count(len(checked.unchecked), 'task')} could not be checked, and stay as they "
            f"were. For {name}: {one_line(why, 1000)}"
        )


def _print_checked(checked: "Checked") -> None:
    for name, why in sorted(checked.stale.items()):
        click.echo(f"{name}  {'deleted' if name in checked.pruned else 'stale'}: {why}")
    click.echo(f"{count(len(checked.sound), 'sound task')}, {len(checked.stale)} stale")


@command(
    "check-judge",
    click.Argument(["rubrics"], nargs=-1, metavar="[RUBRIC]..."),
    options.judge,
    options.suite,
    options.as_json,
    examples={
        "Try the pinned model on the suite's rubrics": "skillbench check-judge",
        "Try another on one rubric": "skillbench check-judge rubric.toml --judge qwen3.5-9b",
    },
)
def check_judge(as_json: bool, **arguments: Any) -> None:
    """Test the judge model on examples with known answers.

    Each RUBRIC is a rubric's TOML file, and by default the suite's rubrics are used. One with no
    examples of its own gets general ones. Whether the judge beat chance is recorded in
    .bench/judges.toml.
    """
    results = skillbench.check_judge(**arguments)
    print_result(results, as_json, _print_calibrations, to_json=_calibrations_to_json)


def _print_calibrations(results: Sequence["Calibration"]) -> None:
    for result in results:
        verdict = "better than chance" if result.beats_chance else "no better than chance"
        click.echo(
            f"{one_line(result.judge)} on {one_line(result.rubric)}: {verdict}. It got "
            f"{result.yes_right} of {result.yes} that should be yes, and {result.no_right} of "
            f"{result.no} that should be no (p = {result.p_value:.2g})."
        )


def _calibrations_to_json(results: Sequence["Calibration"]) -> object:
    return [
        dict(result) | {"p_value": result.p_value, "beats_chance": result.beats_chance}
        for result in results
    ]
