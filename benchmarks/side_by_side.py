"""Compare `edit` with that of an earlier skillbench, on real commits.

\b
    python benchmarks/side_by_side.py EARLIER CLONE MODEL

EARLIER is the other version's `skillbench` program, which has mined CLONE. MODEL is a GGUF's path.
This counts the commits that it finishes in 30 minutes with and without a skill, to set beside
`thirty_minutes.py`. Then both versions try the smallest commits once, at temperature 0.
Exits 1 if this version passes fewer.
"""

import subprocess
import sys
from pathlib import Path

import click
import pandas as pd

import skillbench
from skillbench.tasks.suite import Suite

SKILL = Path(__file__).resolve().parent / "skills/sensible"
THIS = [sys.executable, "-m", "skillbench"]

_PATH = click.Path(exists=True, resolve_path=True, path_type=Path)


def score(program: list[str], clone: Path, label: str, *flags: str) -> pd.DataFrame:
    command = [*program, "score", f"--label={clone.name}-{label}", *flags]
    done = subprocess.run(command, cwd=clone, stdout=subprocess.PIPE, text=True, check=True)
    return skillbench.load(clone / done.stdout.splitlines()[-1])


@click.command(help=__doc__)
@click.argument("earlier", type=_PATH)
@click.argument("clone", type=_PATH)
@click.argument("model", type=_PATH)
@click.option("--commits", default=20, show_default=True)
def main(earlier: Path, clone: Path, model: Path, commits: int) -> None:
    paced = score([str(earlier)], clone, "earlier-pace", f"--model={model}", f"--skill={SKILL}")
    print(f"In 30 minutes, the earlier version finished {paced['commit'].nunique()} commits.")

    tasks = Suite(clone / ".bench/tasks").runnable()[:commits]
    flags = [f"--model={model}", "--temperature=0", "--repeats=1", "--budget=none"]
    flags += (f"--task={task.id}" for task in tasks)
    passed = {}
    for name, program in {"earlier": [str(earlier)], "this": THIS}.items():
        trials = score(program, clone, f"{name}-commits", *flags)
        passed[name] = (trials["outcome"] == "passed").sum()
        means = trials[["prompt_tokens", "output_tokens", "seconds"]].mean()
        print(
            f"{name}: passed {passed[name]} of {len(trials)}. A trial read "
            "{:.0f} tokens, wrote {:.0f} and took {:.0f} s.".format(*means)
        )
    sys.exit(int(passed["this"] < passed["earlier"]))


if __name__ == "__main__":
    main()
