"""Time `score --jobs` against a slow server, and simulate how far jobs overshoot a budget.

\b
    python benchmarks/jobs.py

The server is on loopback, takes 2 seconds for each reply, and answers any number at once. It has
`tools` look at the files, read one, write one and finish. The tasks are the 12 starter tasks, with
and without a skill, and pytest grades them. Half of them are given their solution.
Exits 1 if 8 jobs are under 5 times as fast as 1, or if their rows differ.
"""

import json
import os
import random
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from statistics import median, quantiles

import click
import pandas as pd

import skillbench
from skillbench.cpus import usable_cpus
from skillbench.runs.budget import Work
from skillbench.runs.spending import Amount, Batch, Spending
from skillbench.tasks.suite import STARTER, Suite
from skillbench.tasks.written import WrittenTask

SKILL = Path(__file__).resolve().parent / "skills/sensible"
JOBS, TARGET = 8, 5
OWN_TO_A_RUN = ["run_id", "started_at", "sitting", "trial_id", "seconds", "grade_seconds"]

Call = tuple[str, dict[str, str]]


def scripts(steps: int) -> dict[str, list[Call]]:
    """The calls to make for each statement."""
    found = {}
    for number, task in enumerate(Suite(STARTER).load()):
        assert isinstance(task, WrittenTask)
        path, blob = min(task.solution.items())
        assert blob is not None
        content = blob.text() if number % 2 else "# Left for later.\n"
        calls: list[Call] = [
            ("list", {}),
            ("read", {"path": path}),
            ("write", {"path": path, "content": content}),
            ("finish", {"reply": "Done."}),
        ]
        found[task.statement.strip()] = calls[-steps:]
    return found


@contextmanager
def slow_server(seconds: float, calls: dict[str, list[Call]]) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send({"data": [{"id": "slow"}]})

        def do_POST(self) -> None:
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            own = next(own for text, own in calls.items() if text in messages[1]["content"])
            name, arguments = own[sum(message["role"] == "assistant" for message in messages)]
            function = {"name": name, "arguments": json.dumps(arguments)}
            message = {"tool_calls": [{"id": "call", "type": "function", "function": function}]}
            time.sleep(seconds)
            self.send({"choices": [{"message": message, "finish_reason": "tool_calls"}]})

        def send(self, data: object) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 2 * JOBS
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"slow@http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def timed(model: str, root: str, jobs: int) -> tuple[float, pd.DataFrame]:
    started = time.monotonic()
    csv = skillbench.score("starter", root=root, models=[model], skills=[SKILL], jobs=jobs)
    seconds, rows = time.monotonic() - started, pd.read_csv(csv, dtype=str)
    click.echo(
        f"--jobs {jobs}: {seconds:.1f} s for {len(rows)} trials, of which "
        f"{(rows['outcome'] == 'passed').sum()} passed. "
        f"Load average {os.getloadavg()[0]:.1f} on {usable_cpus()} cores."
    )
    return seconds, rows.drop(columns=OWN_TO_A_RUN)


def share_spent(tasks: int, jobs: int, chance: random.Random) -> float:
    """Of a budget that covers this many average tasks of two arms. Dearer trials take longer."""
    limit, work, now = tasks * 2 * 1000, Work("commit", 2), 0.0
    spending, running = Spending(limit, None, Amount()), list[tuple[float, float, Batch]]()
    for started in count():
        while running and (len(running) > jobs - 2 or not spending.has_room(work)):
            running.sort(key=lambda trial: trial[0])
            now, tokens, batch = running.pop(0)
            spending.add(batch, Amount(tokens))
        if started and not spending.has_room(work):
            break
        batch, tokens = spending.start(work, 2), 1000 * chance.lognormvariate(-0.5, 1)
        running += [(now + tokens, tokens, batch)] * 2
    return spending.spent.tokens / limit


@click.command(help=__doc__)
@click.option("--seconds", default=2.0, show_default=True, help="For each reply.")
@click.option("--steps", type=click.IntRange(2, 4), default=4, show_default=True)
def main(seconds: float, steps: int) -> None:
    click.echo("Spent, as a share of the budget, in 1,000 simulated runs of log-normal tasks:")
    for tasks in (10, 100):
        for jobs in (1, JOBS):
            shares = [share_spent(tasks, jobs, random.Random(seed)) for seed in range(1000)]
            click.echo(
                f"  a budget for {tasks} tasks, --jobs {jobs}: median {median(shares):.0%}, "
                f"95th percentile {quantiles(shares, n=20)[-1]:.0%}, most {max(shares):.0%}"
            )
    with tempfile.TemporaryDirectory() as root, slow_server(seconds, scripts(steps)) as model:
        # So that neither run has to build the test environment.
        skillbench.score("starter", root=root, agents=["noop"], budget=0.01)
        (slow, expected), (quick, rows) = timed(model, root, 1), timed(model, root, JOBS)
    is_same = rows.equals(expected)
    click.echo(f"{slow / quick:.1f} times as fast, with {'the same' if is_same else 'other'} rows.")
    sys.exit(int(slow / quick < TARGET or not is_same))


if __name__ == "__main__":
    main()
