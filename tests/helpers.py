"""Real git repositories, and the real command line."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest
import tomli_w

import skillbench
from miners.tree import Blob

COMMAND = [sys.executable, "-m", "skillbench"]
BUG, FIX = "def f():\n    return 1\n", "def f():\n    return 2\n"
TEST = "from app import f\n\ndef test_f():\n    assert f() == 2\n"
FINISH = {"tool": "finish", "reply": "Done."}
GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **dict.fromkeys(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"], "test"),
    **dict.fromkeys(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"], "test@localhost"),
    # One date, so that every test shares one environment.
    **dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2025-09-05T12:00:00Z"),
}


def git(folder, *arguments, stdin=None):
    done = subprocess.run(
        ["git", *map(str, arguments)], cwd=folder, env=GIT_ENV, input=stdin, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def write(folder, files):
    """None deletes a file."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())


def tree_of(files):
    return {
        path: Blob.of(content if isinstance(content, bytes) else dedent(content).encode())
        for path, content in files.items()
    }


class Repo:
    def __init__(self, path, *options):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main", *options)

    def git(self, *arguments):
        return git(self.path, *arguments)

    def commit(self, message, files):
        write(self.path, files)
        self.git("add", "--force", "--", *files)
        self.git("commit", "-q", "--allow-empty-message", "-m", message)
        return self.git("rev-parse", "HEAD")


def cli(folder, *arguments, env=None, code=0, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=folder,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return done


def rows(run):
    """The rows of a CSV, given its path or the `score` process that wrote it."""
    path = run if isinstance(run, Path) else Path(run.stdout.splitlines()[-1])
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def column(found, *names):
    return [tuple(row[name] for name in names) for row in found]


def run(path, scores, **columns):
    """A CSV. `scores` maps each arm to its score on each task, or a list of its repeats' scores.

    None is an error. A column may be a function of the arm, the task and the repeat.
    """
    found = [
        {"task_id": f"t{task}", "arm": arm, "repeat": repeat, "score": score}
        | {"outcome": {100: "passed", None: "error"}.get(score, "failed")}
        | {"model": "m", "agent": "edit", "agent_sha256": "a"}
        | {"skills": "" if arm.endswith("none") else arm}
        | {name: x(arm, task, repeat) if callable(x) else x for name, x in columns.items()}
        for arm, tasks in scores.items()
        for task, own in enumerate(tasks)
        for repeat, score in enumerate(own if isinstance(own, list) else [own], start=1)
    ]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, found[0])
        writer.writeheader()
        writer.writerows(found)
    return path


def skill(folder, name="careful", body="Always check the operator, says the zebra."):
    write(folder / name, {"SKILL.md": f"---\nname: {name}\ndescription: Fix bugs.\n---\n{body}\n"})
    return folder / name


def task(root, *oracles, files=None, name="job", **keys):
    """An oracle with no type is an artifact, and `files` start at the task's folder."""
    oracles = [{"type": "artifact"} | oracle for oracle in oracles or [{"exists": "done.txt"}]]
    text = tomli_w.dumps({"statement": "Do the job.", "oracle": oracles} | keys)
    write(root / ".bench/tasks" / name, {"task.toml": text.encode(), **(files or {})})
    return root / ".bench/tasks" / name


def call(tool, **arguments):
    return {"tool": tool, **arguments}


def traces(csv):
    paths = sorted(csv.with_suffix("").glob("*/*.json"))
    return [json.loads(path.read_text()) for path in paths]


def mine_one(repo, before, after, message="Make f two", **options):
    repo.commit("Start", before)
    repo.commit(message, after)
    mined = skillbench.mine(repo.path, last=1, root=repo.path, **{"miner": "replay"} | options)
    return [*mined.tasks, *mined.skipped][0]


def outcomes(repo, *commands, agents=(), **options):
    """For each agent and command, each task's failure mode, or `passed`."""
    runs = [{"agents": [name]} for name in agents] + [{"agent_cmd": line} for line in commands]
    found = (rows(skillbench.score(root=repo.path, **run, **options)) for run in runs)
    return [row["failure_mode"] or row["outcome"] for run in found for row in run]


def wait_until(condition, process=None, seconds=180):
    """Fails if time runs out, or if `process` ends first."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, f"{process.args} ended early"
        assert time.monotonic() < deadline, f"nothing happened in {seconds} s"
        time.sleep(0.01)


def needs(program):
    """In CI, a missing tool fails its tests."""
    is_missing = not shutil.which(program) and "CI" not in os.environ
    return pytest.mark.skipif(is_missing, reason=f"{program} is not installed")
