"""What skillbench itself costs, apart from its model.

    python benchmarks/footprint.py start         # `--help`, against importing click
    python benchmarks/footprint.py memory OUT    # peak memory over 100 and 1,000 trials

Each exits 1 if it misses its target.
"""

import compileall
import os
import secrets
import statistics
import subprocess
import sys
import time
from pathlib import Path

import click

import skillbench
from skillbench.commands.demo import build_sample
from skillbench.storage import MB

MAX_START_RATIO = 2
MAX_GROWTH = 1.05
TASKS = 5


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--runs", default=100)
def start(runs: int) -> None:
    compileall.compile_dir(Path(skillbench.__file__).parent, quiet=1)  # as an install does
    commands = {
        "skillbench --help": [str(Path(sys.executable).with_name("skillbench")), "--help"],
        'python -c "import click"': [sys.executable, "-c", "import click"],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(runs):  # in turns, so that both meet the same load
        for name, command in commands.items():
            started = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            times[name].append(time.perf_counter() - started)
    ours, floor = map(statistics.median, times.values())
    for name, seconds in zip(times, (ours, floor), strict=True):
        print(f"{name}: median {1000 * seconds:.1f} ms")
    print(f"ratio {ours / floor:.2f}")
    sys.exit(ours > MAX_START_RATIO * floor)


@main.command()
@click.argument("out", type=Path)
@click.option("--model", default="smollm2-135m")
def memory(out: Path, model: str) -> None:
    """Real trials on the demo's tasks. Short replies and a fine grid make them quick."""
    build_sample(out)
    tasks = [
        f"--task={task.id}" for task in skillbench.mine(out, miner="replay", root=out).tasks[:TASKS]
    ]
    skillbench.pin(model, root=out, temperature=1.0, max_tokens=4, chunk_tokens=16)
    peaks = []
    for trials in (100, 1000):
        seed = secrets.randbelow(2**31)  # so that the cache is filled, but has nothing to give
        score = ["score", *tasks, f"--repeats={trials // TASKS}", f"--seed={seed}", "--budget=none"]
        command = [sys.executable, "-m", "skillbench", *score]
        with (out / f"{trials}.log").open("w") as log:
            process = subprocess.Popen(command, cwd=out, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise click.ClickException(f"`score` failed: see {log.name}.")
        peaks.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        print(f"{trials:,} trials: peak {peaks[-1] / MB:.0f} MB")
    print(f"ratio {peaks[1] / peaks[0]:.3f}")
    sys.exit(peaks[1] > MAX_GROWTH * peaks[0])


if __name__ == "__main__":
    main()
