"""What does `fix_bits` tell apart, and how does it relate to passing?

    python benchmarks/fix_bits.py real OUT SUITE...
    python benchmarks/fix_bits.py passing OUT

The arms are no skill and a hint that quotes the fix, and if asked, general advice and placebos.
Run a command again to go on from where it stopped, or to print its figures again.
"""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import scipy
from one_line_bugs import build_bugs

import skillbench
from skillbench.analysis.metrics import FIX_BITS
from skillbench.analysis.statistics import SIGNIFICANCE, Differences
from skillbench.commands.demo import ADVICE, SAMPLE, build_sample
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import MinedTask
from skillbench.text import fenced

SMALL, LARGE = MODELS = ("smollm2-135m", "smollm2-360m")
MAX_HINT = 300  # characters
DRAWS = 2_000

Job = tuple[Path, str]  # a suite, and a task in it
Arm = tuple[str, str]  # a model, and a skill


def common_options(command: Callable[..., None]) -> Callable[..., None]:
    for add in (
        click.argument("out", type=click.Path(path_type=Path, resolve_path=True)),
        click.option("--tasks", type=int, help="Only the first so many."),
        click.option("--advice", is_flag=True, help="Add the demo's skill."),
        click.option("--placebo", is_flag=True, help="Add one for each skill."),
        click.option("--context", type=int),
        click.option("--jobs", default=1, show_default=True, help="Tasks at once."),
    ):
        command = add(command)
    return command


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@common_options
@click.argument("suites", type=click.Path(exists=True, path_type=Path), nargs=-1, required=True)
def real(out: Path, suites: Sequence[Path], **options: Any) -> None:
    """fix_bits alone, on mined suites, smallest fix first."""
    found = sorted(
        (task.size, task.id, suite)
        for suite in suites
        for task in Suite(suite).load()
        if isinstance(task, MinedTask) and task.kind == "fix"
    )
    todo = [(suite, task) for _, task, suite in found]
    trials = score_all(out, todo, fix_bits_only=True, **options)
    print_pairs(trials)
    print_calibration(trials)


@main.command()
@common_options
@click.option("--repeats", default=10, show_default=True)
@click.option("--temperature", default=0.7, show_default=True)
@click.option("--python", help="An environment that has pytest.")
def passing(out: Path, python: str | None, **options: Any) -> None:
    """Scores and fix_bits, on the demo's tasks and on synthetic one-line bugs."""
    todo = []
    for repo, build in ((out / "pantry", build_sample), (out / "bugs", build_bugs)):
        if not (suite := repo / ".bench/tasks").exists():
            build(repo)
            skillbench.mine(repo, miner="replay", root=repo, python=python)
        todo += [(suite, task.id) for task in Suite(suite).load()]
    trials = score_all(out, todo, fix_bits=True, python=python, **options)
    print_pairs(trials)
    print_agreement(trials)


def score_all(
    out: Path, todo: Sequence[Job], tasks: int | None, jobs: int, **options: Any
) -> pd.DataFrame:
    """Each task has its own hint, and so its own run. The rows are returned as one run's."""
    out.mkdir(parents=True, exist_ok=True)
    if not (out / ".bench/lock.toml").exists():
        for model in MODELS:
            skillbench.pin(model, root=out)
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        csvs = list(pool.map(partial(score_one, out, **options), todo[:tasks]))
    return skillbench.load(csvs).assign(file="", run="", skills_sha256=lambda t: t["skills"])


def score_one(out: Path, job: Job, advice: bool, **options: Any) -> Path:
    suite, task = job
    if not (done := out / "results" / f"{task}.csv").exists():
        patch = skillbench.show(task, suite=suite).rpartition("== true fix ==")[2]
        added = "\n".join(re.findall(r"(?m)^\+(?!\+\+ )(.*)", patch))[:MAX_HINT]
        header = "---\nname: hint\ndescription: Use for this task.\n---\n"
        texts = {
            "hint": f"{header}The fix adds these lines:\n\n{fenced(added)}\n",
            ADVICE: (SAMPLE / f"{ADVICE}.md").read_text(),
        }
        skills = [out / "skills" / task / name for name in texts if advice or name == "hint"]
        for folder in skills:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "SKILL.md").write_text(texts[folder.name])
        options |= {"root": out, "label": task, "budget": None, "models": MODELS, "skills": skills}
        skillbench.score(suite, tasks=[task], **options).rename(done)
        click.echo(f"{task} is done", err=True)
    return done


def print_pairs(trials: pd.DataFrame) -> None:
    by_skill = skillbench.compare(trials)
    by_model = skillbench.compare(trials[trials["skills"] == ""], against=SMALL)
    print(f"{trials['task_id'].nunique()} tasks, on {', '.join(trials['backend'].unique())}")
    print(by_skill.to_frame("arms")[["arm", "pass_rate", "errors", "fix_bits"]].to_string())
    figures = ["arm", "against", "tasks", "difference", "low", "high", "wins", "losses"]
    for table in ("fix_bits", "pairs"):
        frames = [side.to_frame(table) for side in (by_model, by_skill) if getattr(side, table)]
        if frames:
            shown = pd.concat(frames)[[*figures, "p_value", "p_adjusted"]]
            print(table, shown.to_string(index=False, float_format="{:.3g}".format), sep="\n")


def print_calibration(trials: pd.DataFrame) -> None:
    """Draw smaller suites from the measured differences, whose mean is then the truth."""
    bits = trials.pivot_table("fix_bits", "task_id", ["model", "skills"])
    changes = [(bits[arm] - bits[base]).dropna() for arm, base in pairs_in(trials)]
    random = np.random.default_rng(0)
    for size in (10, 30):
        shares = []
        for change in changes:
            suites = random.choice(change, (DRAWS, size))
            drawn = (Differences.of(suite * FIX_BITS.scale, range(size)) for suite in suites)
            ends = (found.interval(found.p_value < SIGNIFICANCE) for found in drawn)
            truth = change.mean() * FIX_BITS.scale
            shares.append(np.mean([x[0] <= truth <= x[1] for x in ends if x]))
        print(f"With {size} tasks, intervals cover {min(shares):.1%} to {max(shares):.1%}.")


def print_agreement(trials: pd.DataFrame) -> None:
    trials = trials[trials["outcome"] != "error"]
    trials = trials.assign(passed=trials["outcome"] == "passed")
    passed, bits = (
        trials.pivot_table(column, "task_id", ["model", "skills"])
        for column in ("passed", "fix_bits")
    )
    for model in MODELS:
        print(
            f"{model} with no skill, across tasks: {spearman(bits[model, ''], passed[model, ''])}; "
            f"it passed {(passed[model, ''] > 0).sum()} at least once"
        )
    for arm, base in pairs_in(trials):
        gain, bits_saved = passed[arm] - passed[base], bits[base] - bits[arm]
        agree, moved = int((gain * bits_saved > 0).sum()), int((gain * bits_saved != 0).sum())
        print(
            f"{arm} against {base}: signs agree on {agree} of {moved} tasks that moved; "
            f"{spearman(bits_saved, gain)}"
        )


def pairs_in(trials: pd.DataFrame) -> list[tuple[Arm, Arm]]:
    """The larger model against the smaller, and each skill against none."""
    skills = [skill for skill in trials["skills"].unique() if skill]
    return [((LARGE, ""), (SMALL, "")), *(((m, s), (m, "")) for m in MODELS for s in skills)]


def spearman(one: "pd.Series[float]", other: "pd.Series[float]") -> str:
    found = scipy.stats.spearmanr(one, other)
    return f"Spearman {found.statistic:+.2f}, p = {found.pvalue:.2g}"


if __name__ == "__main__":
    main()
