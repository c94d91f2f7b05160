"""The GitHub Action: linted, and its script run on the real model."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import skillbench

from helpers import git, needs, skill, task, write
from scripted import says, scripted, use

ACTION = Path(__file__).parents[1] / "action"
# The first major version of each that runs on Node 24.
NODE_24 = {"cache": 5, "checkout": 5, "setup-python": 6, "upload-artifact": 6}
# What Bash 3.2 or BSD's tools lack. An array is here since `set -u` refuses an empty one.
NOT_ON_MACOS = re.compile(
    r"\b(mapfile|readarray|coproc|xargs -r)\b|\b(declare|local) -[Agn]|\[[@*]\]|&>>|\|&|;&"
    r"|\$\{\w+[,^@]"
)
# It logs each call, with a bar after each argument.
STAND_IN = """#!/bin/sh
printf '%s|' "$@" >>calls && echo >>calls
[ "$1" != "$BROKEN" ] || exit 2
[ "$1" != gate ] || [ "$2" != score.csv ] || exit 1
echo "$1.csv"
"""


@needs("actionlint")
def test_actionlint_accepts_the_workflow_and_the_actions_steps(repo):
    source = (ACTION / "action.yml").read_text()
    action, example = yaml.safe_load(source), (ACTION / "example-workflow.yml").read_text()
    # It looks inside no action, so the steps are given to it as a workflow's too.
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": action["runs"]["steps"]}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    files = {
        "action/action.yml": source,
        ".github/workflows/example.yml": example.replace(
            "OWNER/skillbench/action@main", "./action"
        ),
        ".github/workflows/steps.yml": yaml.safe_dump(steps),
    }
    write(repo.path, files)
    done = subprocess.run(["actionlint"], cwd=repo.path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_skill_edit_that_makes_the_real_model_worse_fails_the_gate(repo, tiny, tmp_path):
    oracle = {"reply_matches": "(?i)zebra"}
    task(
        repo.path, oracle, statement="What is the project's mascot?", skills=["mascot"], max_steps=1
    )
    skill(repo.path / "skills", "mascot", "The project's mascot is a zebra.")
    skillbench.pin(tiny.name, root=repo.path, max_tokens=60)
    repo.commit("Start", {"answer.toml": "tools = []"})
    repo.git("add", ".")
    repo.git("commit", "-m", "Add the suite")
    git(tmp_path, "clone", "--depth=1", repo.path.as_uri(), clone := tmp_path / "clone")
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "SCORE_ARGS": "--agent 'answer.toml' --skill skills/mascot --force-skills --arm mascot",
        "GITHUB_STEP_SUMMARY": str(summary := tmp_path / "summary.md"),
    }

    def action(mode, more=""):
        variables = env | {"MODE": mode, "SCORE_ARGS": env["SCORE_ARGS"] + more}
        return subprocess.run([ACTION / "run.sh"], cwd=clone, env=variables).returncode

    assert action("record", " --repeats 2 --variants 0") == 0
    assert git(clone, "rev-parse", "--is-shallow-repository") == "false"
    assert action("gate") == 0
    skill(clone / "skills", "mascot", "The project has a mascot.")
    assert action("gate") == 1
    assert "| job | 100 | 0 | yes | mascot |" in summary.read_text()

    lock = clone / ".bench/lock.toml"
    lock.write_text(lock.read_text().replace(tiny.pin.engine, "llama-cpp-python 0.0.1"))
    assert action("gate") == 3
    assert summary.read_text().endswith("The job's log says why.\n")


def test_trigger_tests_fail_the_gate_once_the_skill_is_missed(tmp_path):
    queries = '[{"query": "Fix it.", "should_trigger": true}]'
    write(skill(tmp_path), {"evals/eval_queries.json": queries})

    def action(mode, reply):
        server.replies = [reply]
        env = os.environ | {"MODE": mode, "TRIGGER_ARGS": f"careful --model {server.model}"}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        return subprocess.run([ACTION / "run.sh"], cwd=tmp_path, env=env).returncode

    with scripted() as server:
        assert action("gate", says("Unheard.")) == 2  # with no baseline, before any model is asked
        assert server.heard == []
        assert action("record", use("skill", name="careful")) == 0
        assert action("gate", says("No need.")) == 1
    assert "Pickup of careful" in (tmp_path / "results/summary.md").read_text()


@pytest.mark.quick
def test_the_action_needs_neither_node_20_nor_bash_4():
    code = re.sub(r"(?m)^\s*#.*", "", "".join(file.read_text() for file in ACTION.iterdir()))
    used = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", code)
    assert dict(used).keys() == NODE_24.keys()
    assert [name for name, major in used if int(major) < NODE_24[name]] == []
    assert NOT_ON_MACOS.search(code) is None


@pytest.mark.quick
def test_two_gates_share_the_false_alarms_and_get_their_flags_as_written(tmp_path):
    write(tmp_path, {"bin/skillbench": STAND_IN, ".bench/baseline-triggers.json": "{}"})
    (tmp_path / "bin/skillbench").chmod(0o755)

    def action(**more):
        env = {"PATH": f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}", "GATE_ARGS": " \n"}
        env |= {"SCORE_ARGS": "--skill 'a b'\n$(false) *", "TRIGGER_ARGS": "skills"} | more
        (tmp_path / "calls").write_text("")
        code = subprocess.run([ACTION / "run.sh"], cwd=tmp_path, env=env).returncode
        return code, (tmp_path / "calls").read_text().splitlines()

    code, (score, first, _, triggers, second) = action(MAX_BITS_GROWTH="5")
    assert code == 1  # the first gate's, although the second passed
    assert score.endswith("|--fix-bits|--skill|a b|$(false)|*|")
    assert triggers == "triggers|--out|results|skills|"
    assert first.startswith("gate|score.csv|--baseline|.bench/baseline.json|--gates|2|")
    assert first.endswith("|--max-bits-growth=5|")
    assert second.startswith(
        "gate|triggers.csv|--baseline|.bench/baseline-triggers.json|--gates|2|"
    )

    code, (score,) = action(BROKEN="score")
    assert (code, "--fix-bits" in score) == (2, False)
    assert action(GATE_ARGS="'unclosed") == (2, [])
