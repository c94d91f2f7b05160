"""Time `score` against a plain llama-cpp-python loop and llama-server, on the same prompts.

    python benchmarks/inference.py CLONE SUITE SKILL LLAMA_BIN OUT

SUITE holds tasks mined from CLONE, and LLAMA_BIN is the folder of llama.cpp's programs. The arms
are no skill, SKILL and its placebo. Exits 1 if a reply depends on reuse or on order.
"""

import csv
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

import skillbench
from skillbench.cpus import model_threads
from skillbench.models.pinning import Model
from skillbench.models.template import Message
from skillbench.storage import MB, cache_dir
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Trace

Contender = Callable[[str], int]  # answers a prompt, and returns the length of its reply in tokens


@dataclass(frozen=True)
class ScoreProcess:
    """One finished `skillbench score`."""

    path: Path
    rows: list[dict[str, str]]
    seconds: float
    peak_bytes: int

    def total(self, column: str) -> float:
        return sum(float(row[column] or 0) for row in self.rows)

    def prompts(self) -> list[str]:
        traces = [Trace.read(path) for path in self.path.with_suffix("").glob("*/**/*.json")]
        by_trial = {(trace.task_id, trace.arm): trace.turns[0].prompt for trace in traces}
        return [by_trial[row["task_id"], row["arm"]] for row in self.rows]

    def hashes(self) -> set[tuple[str, ...]]:
        return {(row["task_id"], row["arm"], row["output_sha256"]) for row in self.rows}


def score(root: Path, tasks: list[MinedTask], *flags: str, **variables: str) -> ScoreProcess:
    """Run `skillbench score` as a process of its own, on a suite of just these tasks."""
    suite = root / ".bench/tasks"
    shutil.rmtree(suite, ignore_errors=True)
    for task in tasks:
        task.write(suite / task.id / "task.toml")
    command = [sys.executable, "-m", "skillbench", "score", "--budget=none", *flags]
    started, env = time.monotonic(), os.environ | variables
    with subprocess.Popen(command, cwd=root, env=env, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    if status:
        sys.exit("score failed")
    path = root / printed.splitlines()[-1]
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return ScoreProcess(
        path, rows, seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    )


@contextmanager
def plain_loop(model: Model) -> Iterator[Contender]:
    from llama_cpp import Llama

    settings, threads = model.pin.settings, model_threads()
    llama = Llama(
        str(model.path),
        n_ctx=settings.context,
        n_threads=threads,
        n_threads_batch=threads,
        verbose=False,
    )

    def answer(prompt: str) -> int:
        llama.reset()
        done: Any = llama.create_completion(prompt, max_tokens=settings.max_tokens, temperature=0)
        return int(done["usage"]["completion_tokens"])

    with closing(llama):
        yield answer


@contextmanager
def llama_server(model: Model, programs: Path, home: Path) -> Iterator[Contender]:
    """With its defaults, which include the prompt cache and flash attention."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def ask(path: str, body: object = None) -> Any:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            return json.load(connection.getresponse())

    def is_ready() -> bool:
        with suppress(OSError):
            return bool(ask("/health").get("status") == "ok")
        return False

    def answer(prompt: str) -> int:
        options = {"n_predict": model.pin.settings.max_tokens, "temperature": 0}
        done = ask("/completion", {"prompt": prompt, "cache_prompt": True, **options})
        return int(done["tokens_predicted"])

    command = [*_command(programs / "llama-server", model), "--offline", "--no-ui"]
    command += ["-c", str(model.pin.settings.context), "--host", "127.0.0.1", "--port", str(port)]
    with (
        (home / "llama-server.log").open("w") as log,
        subprocess.Popen(command, env=_bare_environment(home), stdout=log, stderr=log) as server,
    ):
        try:
            while not is_ready():
                if server.poll() is not None:
                    sys.exit(f"llama-server failed. See {log.name}.")
                time.sleep(0.1)
            yield answer
        finally:
            server.terminate()


def _command(program: Path, model: Model) -> list[str]:
    return [str(program), "-m", str(model.path), "-t", str(model_threads())]


def _bare_environment(home: Path) -> dict[str, str]:
    return {"HOME": str(home), "OMP_NUM_THREADS": str(model_threads())}


def race(first: ScoreProcess, contenders: dict[str, Contender]) -> None:
    """Time each on `first`'s prompts. They take turns, so that a slow spell falls on both."""
    seconds, tokens = dict.fromkeys(contenders, 0.0), dict.fromkeys(contenders, 0)
    for number, prompt in enumerate(first.prompts(), start=1):
        for name, answer in contenders.items():
            started = time.monotonic()
            tokens[name] += answer(prompt)
            seconds[name] += time.monotonic() - started
        so_far = ", ".join(f"{name} {seconds[name]:.0f} s" for name in contenders)
        click.echo(f"[{number}/{len(first.rows)}] {so_far}", err=True)
    for name in contenders:
        ratio = seconds[name] / first.seconds
        click.echo(f"{name}: {seconds[name]:.0f} s, {tokens[name]} tokens out; ratio {ratio:.2f}")


def compare_speeds(first: ScoreProcess, model: Model, programs: Path, home: Path) -> None:
    """Report our tokens a second against llama-bench's best, with or without flash attention."""
    command = [*_command(programs / "llama-bench", model), "-p", "512", "-n", "64", "-fa", "0,1"]
    printed = subprocess.check_output(
        [*command, "-r", "1", "-o", "json"], env=_bare_environment(home)
    )
    reads, writes = (
        max(test["avg_ts"] for test in json.loads(printed) if test[size])
        for size in ("n_prompt", "n_gen")
    )
    ours = _speeds(model)
    for verb, mine, theirs in zip(("reads", "writes"), ours, (reads, writes), strict=True):
        click.echo(f"{verb} {mine:.1f} tokens/s, {mine / theirs:.0%} of llama-bench's {theirs:.1f}")
    seconds = first.total("prompt_tokens") / reads + first.total("output_tokens") / writes
    click.echo(f"the whole run went at {seconds / first.seconds:.0%} of those speeds")


def _speeds(model: Model) -> tuple[float, float]:
    """Tokens a second, read and written, with nothing reused or drafted."""
    from skillbench.models.engine import Engine

    def timed(request: str, max_tokens: int) -> tuple[int, int, float]:
        changes = {"max_tokens": max_tokens, "draft_tokens": 0}
        pin = model.pin.model_copy(
            update={"settings": model.pin.settings.model_copy(update=changes)}
        )
        with closing(Engine(replace(model, pin=pin))) as engine:
            turn = engine.complete([Message("user", request)], 1, 3600).turn
        return turn.prompt_tokens or 0, turn.output_tokens or 0, turn.seconds

    read, _, seconds = timed("word " * 480, 1)
    _, _, short = timed("Write a long story.", 1)
    _, written, long = timed("Write a long story.", 65)
    return read / seconds, (written - 1) / (long - short)


def context_bytes(model: Model) -> int:
    """What a full context's keys and values take."""
    from skillbench.models.context import Context

    with closing(Context(model)) as context:
        context.feed([0])
        one = context.snapshot_bytes(partial=False)
        context.feed([0])
        return one + (context.snapshot_bytes(partial=False) - one) * (
            model.pin.settings.context - 1
        )


@click.command(help=__doc__)
@click.argument("clone", type=click.Path(exists=True, resolve_path=True))
@click.argument("suite", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("skill", type=click.Path(exists=True, resolve_path=True))
@click.argument("llama_bin", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("out", type=click.Path(resolve_path=True, path_type=Path))
@click.option("--model", "name", default="smollm2-360m", show_default=True)
@click.option("--tasks", "count", default=20, show_default=True, help="The smallest fix tasks.")
@click.option("--recheck", default=2, show_default=True, help="Tasks to score in other ways.")
@click.option("--max-tokens", type=int, help="For every contender.  [default: the pin's]")
def main(
    clone: str,
    suite: Path,
    skill: str,
    llama_bin: Path,
    out: Path,
    name: str,
    count: int,
    recheck: int,
    max_tokens: int | None,
) -> None:
    mined = [task for task in Suite(suite).load() if isinstance(task, MinedTask)]
    tasks = [task for task in mined if task.kind == "fix"][:count]
    out.mkdir(parents=True)
    root = out / "clone"
    subprocess.run(["git", "clone", "-q", "--shared", clone, root], check=True)
    # Whole, greedy replies, since the other contenders write those.
    settings: dict[str, Any] = {"max_tokens": max_tokens, "temperature": 0, "stop_early": False}
    model = skillbench.pin(name, root=root, **settings)
    os.environ["SKILLBENCH_CACHE"] = str(out / "cache")  # so the trial cache starts empty
    model = skillbench.pin(model.path, root=root, **settings)
    score(root, tasks, "--agent=noop", "--no-cache")  # builds the environments, as `mine` has
    shutil.rmtree(cache_dir() / "trials", ignore_errors=True)

    arms = [f"--skill={skill}", "--placebo"]
    first = score(root, tasks, *arms)
    click.echo(
        f"score: {first.seconds:.0f} s for {len(first.rows)} trials on {model_threads()} threads, "
        f"{first.total('prompt_tokens'):.0f} tokens in and {first.total('output_tokens'):.0f} out"
    )
    again, weights = score(root, tasks, *arms), model.path.stat().st_size
    click.echo(
        f"rerun: {again.seconds:.1f} s; ratio {first.seconds / again.seconds:.0f}; "
        f"{sum(row['cached'] == 'true' for row in again.rows)} rows cached; "
        f"peak {again.peak_bytes / MB:.0f} MB, where the weights alone take {weights / MB:.0f}"
    )

    # Tasks run smallest first, so new sizes are what turns their order round.
    backwards = [task.model_copy(update={"size": n}) for n, task in enumerate(tasks[::-1], start=1)]
    rechecks = {
        "reuse off": score(root, tasks[:recheck], *arms, "--no-cache", SKILLBENCH_REUSE="0"),
        "reverse order": score(root, backwards[-recheck:], *arms, "--no-cache"),
    }
    for title, run in rechecks.items():
        same = len(run.hashes() & first.hashes())
        click.echo(f"{title}: {same} of {len(run.rows)} rows have the same output_sha256")

    # This process loads no model before now, since a child's peak memory would include it.
    context = context_bytes(model)
    click.echo(
        f"peak memory: {first.peak_bytes / MB:.0f} MB = weights {weights / MB:.0f} + context "
        f"{context / MB:.0f} + {(first.peak_bytes - weights - context) / MB:.0f}"
    )
    compare_speeds(first, model, llama_bin, out)
    with plain_loop(model) as plain, llama_server(model, llama_bin, out) as server:
        race(first, {"plain loop": plain, "llama-server": server})
    sys.exit(0 if all(run.hashes() <= first.hashes() for run in rechecks.values()) else 1)


if __name__ == "__main__":
    main()
