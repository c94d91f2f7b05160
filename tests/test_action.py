"""The GitHub Action: linted, and its script run on the real model."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

import skillbench

from helpers import git, needs, skill, task, write
from scripted import says, scripted, use

ACTION = Path(__file__).parents[1] / "action"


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
