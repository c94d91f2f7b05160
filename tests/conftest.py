import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import skillbench
from skillbench.config import SandboxSettings
from skillbench.mining import validation
from skillbench.models.chat import Completion
from skillbench.models.engine import Engine
from skillbench.models.lock import LOCK, Lock
from skillbench.tasks.trace import Turn
from skillbench.workspace.sandbox import Sandbox

from helpers import Repo, wait_until

# Kept between runs, since it holds the real model, but apart from the developer's own cache.
os.environ.setdefault("SKILLBENCH_CACHE", str(Path.home() / ".cache" / "skillbench-tests"))
# The tests write their own configs. Those of consent itself take this away.
os.environ["SKILLBENCH_TRUST_CONFIG"] = "1"
os.environ.pop("SKILLBENCH_UNSANDBOXED", None)
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("SKILLBENCH_THREADS", "1")
# A shell's `&` has Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Reruns look for flaky tests, and are most of the time that mining takes. See `every_rerun`.
ROUNDS, validation.ROUNDS = validation.ROUNDS, 1

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

CALC = """\
def add(a, b):
    return a - b


def double(x):
    return add(x, x) if x < 0 else 2 * x


def sign(x):
    return 1 if x > 0 else 0
"""
TESTS = """\
import pytest

import calc


def test_add_zero():
    assert calc.add(1, 0) == 1
"""
ADD_TESTS = """

@pytest.mark.parametrize("b", [2, 3], ids=["a b", "a c"])
def test_add(b):
    assert calc.add(1, b) == 1 + b
"""
SIGN_TEST = """

def test_sign():
    assert calc.sign(-5) == -1
"""


@pytest.fixture(scope="session", autouse=True)
def state_of_shared_fixtures(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["SKILLBENCH_TRIALS_DIR"] = str(tmp_path_factory.mktemp("trials"))


@pytest.fixture(autouse=True)
def trial_cache(tmp_path_factory, monkeypatch):
    """It is on, as users have it, and empty, so that no test's trials stand in for another's."""
    folder = tmp_path_factory.mktemp("trials")
    monkeypatch.setenv("SKILLBENCH_TRIALS_DIR", str(folder))
    return folder


@pytest.fixture
def every_rerun(monkeypatch):
    """Mine as the command does, for a test of tests that vary from run to run."""
    monkeypatch.setattr(validation, "ROUNDS", ROUNDS)


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture(scope="session")
def mined_calc(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("calc"))
    first = {
        "pyproject.toml": '[project]\nname = "calc"\nversion = "1.0"\n',
        "src/calc/__init__.py": CALC,
        "tests/test_calc.py": TESTS,
        "tests/test_other.py": "import calc\ndef test_double():\n    assert calc.double(2) == 4\n",
        "CHANGES.md": "# Changes\n",
        "AGENTS.md": "Guidance.\n",
        ".claude/skills/old/SKILL.md": "An old skill.\n",
        "skills/tidy/SKILL.md": "Another.\n",
        "skills/tidy/notes.txt": "Its notes.\n",
        ".bench/notes.txt": "Committed beside the suite.\n",
        "results/renamed.csv": "task_id\n",
        "out/20250101T000000Z-old/run.json": "{}",
    }
    repo.commit("Start", first)
    fixed = CALC.replace("a - b", "a + b")
    add = repo.commit(
        "Make add add\n\nSigned-off-by: test <test@localhost>",
        {
            "src/calc/__init__.py": fixed,
            "tests/test_calc.py": TESTS + ADD_TESTS,
            "CHANGES.md": "# Changes\n\nadd now uses a plus.\n",
        },
    )
    sign = repo.commit(
        "Give negative numbers a sign",
        {
            "src/calc/__init__.py": fixed.replace(
                "    return 1 if", "    if x < 0:\n        return -1\n\n    return 1 if"
            ),
            "tests/test_calc.py": TESTS + ADD_TESTS + SIGN_TEST,
        },
    )
    mined = skillbench.mine(repo.path, miner="replay", root=repo.path)
    assert len(mined.tasks) == 2, mined.skipped
    return SimpleNamespace(path=repo.path, add=f"fix-{add[:10]}", sign=f"fix-{sign[:10]}")


@pytest.fixture
def calc(mined_calc, tmp_path):
    """A moved copy of a repository with two mined tasks, `add` and then the larger `sign`."""
    path = shutil.copytree(mined_calc.path, tmp_path / "calc")
    return SimpleNamespace(**vars(mined_calc) | {"path": path})


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The real 135M model."""
    return skillbench.pin(
        "smollm2-135m", root=tmp_path_factory.mktemp("pin"), max_tokens=16, temperature=0
    )


@pytest.fixture
def sandbox(tmp_path):
    sandbox = Sandbox(SandboxSettings(require="CI" in os.environ), tmp_path)
    if sandbox.name != "bubblewrap":
        pytest.skip("bubblewrap does not work here")
    return sandbox


@pytest.fixture
def cluster(tmp_path):
    """A real Dask scheduler on loopback. `add_worker` starts a process, and waits for it."""
    started, file = [], tmp_path / "scheduler.json"

    def start(role, *arguments, env=None):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *local, *arguments]
        home = tmp_path / f"{role}-{len(started)}"
        home.mkdir()
        with (home / "log").open("w") as log:
            env = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(home)} | (env or {})
            started.append(subprocess.Popen(command, cwd=home, env=env, stderr=log))
        ready = "Registered to" if role == "worker" else "dashboard at"
        wait_until(lambda: ready in (home / "log").read_text(), started[-1])
        return started[-1]

    def add_worker(**env):
        options = ["--no-nanny", "--nthreads", "1", "--memory-limit", "0"]
        return start("worker", *options, state.address, env=env)

    try:
        state = SimpleNamespace(add_worker=add_worker)
        state.scheduler = start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), state.scheduler)
        state.address = json.loads(file.read_text())["address"]
        yield state
    finally:
        for process in started:
            process.kill()
            process.wait()


@pytest.fixture
def scripted_engine(tiny, tmp_path, monkeypatch):
    """The real model's vocabulary and pin, with replies that force a path.

    `replies` is a list, or a function of the messages. A dict is sent as JSON.
    """
    state = SimpleNamespace(replies=[], heard=[], stop="end")

    def complete(self, messages, seed, timeout, grammar=None, enough=None):
        prompt = self.vocabulary.prompt(messages)
        if len(prompt.tokens) > self.settings.prompt_room:
            return Completion(Turn(prompt=prompt.text, reply=""), "context")
        state.heard.append([message.content for message in messages])
        reply = state.replies(state.heard[-1]) if callable(state.replies) else state.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        text = reply if isinstance(reply, str) else json.dumps(reply)
        counts = {"prompt_tokens": len(prompt.tokens), "output_tokens": len(text)}
        return Completion(Turn(prompt=prompt.text, reply=text, **counts), state.stop)

    monkeypatch.setattr(Engine, "complete", complete)
    monkeypatch.setattr("skillbench.agents.edit.prompt.can_begin_replies", lambda chat: False)
    monkeypatch.setattr(Engine, "load", lambda self: None)
    monkeypatch.setattr(
        "skillbench.models.pinning._open", lambda name, root: replace(tiny, name=name)
    )
    Lock(default=tiny.name, models={tiny.name: tiny.pin}).write(tmp_path / LOCK)
    return state
