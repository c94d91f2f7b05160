"""How often does the gate fail the real model on a harmless rewording of the demo's skill?

    python benchmarks/rewordings.py OUT

Each rewording is gated against a baseline of one run, and against one from `noise`.
"""

import random
from itertools import product
from pathlib import Path

import click

import skillbench
from skillbench.commands.demo import MAX_TOKENS, SAMPLE, SKILL, build_sample

# Each step of the skill, and two ways to say the same. That they mean the same is model-labelled.
STEPS = [
    (
        "Compare the value that the test expects with the value that it got.",
        "Compare the test's expected value with the actual one.",
        "Look at how the value that the test got differs from the value that it expects.",
    ),
    (
        "Find the line that causes the difference, and change it.",
        "Locate the line responsible for the difference, then change it.",
        "Work out which line makes them differ, and edit that line.",
    ),
    (
        "Keep the function's name, and what it does for every other input.",
        "Leave the function's name, and its behaviour for all other inputs, as they are.",
        "Don't change the function's name, or what it does for any other input.",
    ),
]


@click.command(help=__doc__)
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--model", default="smollm2-360m", show_default=True)
@click.option("--count", default=20, show_default=True)
def main(out: Path, model: str, count: int) -> None:
    out.mkdir(parents=True)
    build_sample(repo := out / "pantry")
    skillbench.mine(repo, miner="replay", root=repo)
    skillbench.pin(model, root=repo, max_tokens=MAX_TOKENS)
    (out / SKILL).mkdir()
    original = (SAMPLE / f"{SKILL}.md").read_text()

    def score(steps: tuple[str, ...], label: str) -> Path:
        text = original
        for (old, *_), new in zip(STEPS, steps, strict=True):
            assert old in text
            text = text.replace(old, new)
        (out / SKILL / "SKILL.md").write_text(text)
        return skillbench.score(root=repo, skills=[out / SKILL], arms=[SKILL], label=label)

    unchanged, *rewordings = product(*STEPS)
    runs = {"one run": score(unchanged, "original")}
    runs["noise"] = skillbench.noise(root=repo, skills=[out / SKILL], arms=[SKILL]).csv
    baselines = {n: skillbench.baseline(csv, out=out / f"{n}.json") for n, csv in runs.items()}
    failures = dict.fromkeys(baselines, 0)
    for number, steps in enumerate(random.Random(0).sample(rewordings, count), start=1):
        csv = score(steps, f"rewording-{number}")
        gates = {name: skillbench.gate(csv, baseline=path) for name, path in baselines.items()}
        statuses = ", ".join(f"{name}: {gate.status}" for name, gate in gates.items())
        print(f"{number}: scored {gates['noise'].arms[0].now:.0f}; {statuses}", flush=True)
        for name, gate in gates.items():
            failures[name] += not gate
    for name, failed in failures.items():
        print(f"against the baseline from {name}, {failed} of {count} failed")


if __name__ == "__main__":
    main()
