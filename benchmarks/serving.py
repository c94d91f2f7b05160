"""Compare the speed of llama-server with that of our engine, by CPU time on one thread.

    python benchmarks/serving.py MODEL [PROGRAM...]

It tries the server that `serve` would use, and each PROGRAM. They take turns, so that a busy
machine slows them alike. Exits 1 if the first takes over 1.5 times as long as the engine.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import openai
import psutil

import skillbench
from skillbench.models.engine import Engine
from skillbench.models.server import PROGRAM_VARIABLE
from skillbench.models.template import Message

ROUNDS = 3
MAX_RATIO = 1.5
REPLY_TOKENS = 16
REQUEST = "Continue this code at length.\n\n" + Path(__file__).read_text()[:1200]

Ask = Callable[[str], tuple[float, int, int]]  # CPU seconds, and tokens in and out


def through_engine(engine: Engine) -> Ask:
    def ask(text: str) -> tuple[float, int, int]:
        start = time.process_time()
        turn = engine.complete([Message("user", text)], seed=0, timeout=3600).turn
        return time.process_time() - start, turn.prompt_tokens or 0, turn.output_tokens or 0

    engine.load()
    return ask


def through_server(url: str, process: psutil.Process) -> Ask:
    client = openai.OpenAI(base_url=url, api_key="any", timeout=3600)

    def ask(text: str) -> tuple[float, int, int]:
        start = sum(process.cpu_times()[:2])
        usage = client.chat.completions.create(
            model="any", messages=[{"role": "user", "content": text}]
        ).usage
        assert usage
        return sum(process.cpu_times()[:2]) - start, usage.prompt_tokens, usage.completion_tokens

    return ask


def main(name: str, *programs: str) -> int:
    os.environ["SKILLBENCH_THREADS"] = "1"
    with ExitStack() as stack:
        root = stack.enter_context(TemporaryDirectory())
        model = skillbench.pin(
            name, root=root, context=2048, max_tokens=REPLY_TOKENS, temperature=0, draft_tokens=0
        )
        ways = {"engine": through_engine(stack.enter_context(closing(Engine(model))))}
        for program in ("", *programs):
            if program:
                os.environ[PROGRAM_VARIABLE] = program
            url = stack.enter_context(skillbench.serve(port=0, root=root)).url
            newest = max(psutil.Process().children(), key=psutil.Process.create_time)
            ways[program or "serve"] = through_server(url, newest)
        seconds: dict[str, list[float]] = {way: [] for way in ways}
        for number in range(ROUNDS):
            for way, ask in ways.items():
                took, read, written = ask(f"{number}. {REQUEST}")  # so that little is cached
                seconds[way].append(took)
                print(f"{way}: {read} tokens in and {written} out, in {took:.2f} s", flush=True)
    ratios = {way: median(found) / median(seconds["engine"]) for way, found in seconds.items()}
    for way, ratio in ratios.items():
        print(f"{way}: {ratio:.2f} times the engine's time")
    return ratios["serve"] > MAX_RATIO


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
