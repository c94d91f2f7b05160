"""What needs the user's word: a model's code with no sandbox, and a config that reaches out."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

import skillbench
from skillbench import SkillbenchError
from skillbench.config import SandboxSettings
from skillbench.workspace import remedies
from skillbench.workspace.sandbox import Sandbox

from helpers import COMMAND, cli, outcomes, rows, task, write

FIX = "sed -i 's/a - b/a + b/' src/calc/__init__.py"


@pytest.fixture
def no_sandbox(tmp_path, monkeypatch):
    """A bubblewrap that can't start."""
    write(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: Permission denied'; exit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")


@pytest.fixture
def untrusting(monkeypatch):
    monkeypatch.delenv("SKILLBENCH_TRUST_CONFIG")


@pytest.mark.parametrize("config", ["", "unsandboxed_shell = true", "enabled = false"])
def test_with_no_sandbox_a_models_edit_is_refused_whatever_the_config(calc, no_sandbox, config):
    write(calc.path, {".bench/config.toml": f"[sandbox]\n{config}"})
    with pytest.raises(SkillbenchError, match=r"no sandbox: .*--unsandboxed-shell"):
        skillbench.score(root=calc.path, models=["m@http://127.0.0.1:9/v1"])
    assert not list(calc.path.glob("results/2*"))


def test_with_no_sandbox_the_controls_run_and_saved_work_needs_consent(calc, no_sandbox):
    assert outcomes(calc, agents=["reference"], tasks=[calc.add]) == ["passed"]
    run = skillbench.score(root=calc.path, tasks=[calc.add], agent_cmd=FIX, unsandboxed_shell=True)
    with pytest.raises(SkillbenchError, match="--unsandboxed-shell"):
        skillbench.regrade(run, root=calc.path)
    assert rows(cli(calc.path, "regrade", run, "--unsandboxed-shell"))[0]["outcome"] == "passed"


def test_with_no_sandbox_the_demo_says_what_it_needs_or_asks(tmp_path, no_sandbox):
    assert "--unsandboxed-shell" in cli(tmp_path, "demo", code=2, stdin=subprocess.DEVNULL).stderr
    assert not (tmp_path / "skillbench-demo").exists()

    (tmp_path / "skillbench-demo/pantry").mkdir(parents=True)  # stops it soon after the answer
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as typing, open(terminal) as stdin:
        typing.write(b"y\n")
        done = subprocess.run([*COMMAND, "demo"], cwd=tmp_path, stdin=stdin, capture_output=True)
    assert b"is not the sample" in done.stderr.partition(b"Run the demo with no sandbox?")[2]


@pytest.mark.quick
@pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's")
def test_the_remedy_fits_the_system(tmp_path, no_sandbox, monkeypatch):
    def problem():
        return Sandbox(SandboxSettings(), tmp_path).problem

    monkeypatch.setattr(remedies, "_SETTINGS", tmp_path)
    monkeypatch.setattr(remedies, "_CONTAINER_MARKS", [tmp_path / ".dockerenv"])
    write(tmp_path, {"kernel/apparmor_restrict_unprivileged_userns": "1\n"})
    assert "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0" in problem()
    assert "Docker" not in problem()
    write(tmp_path, {".dockerenv": ""})
    assert "--security-opt seccomp=unconfined" in problem()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install bubblewrap" in problem()


@pytest.mark.quick
@pytest.mark.parametrize(
    "setting",
    [
        "tests.reset = 'true'",
        "tests.network = true",
        "tests.files = ['.env']",
        "tests.ports = [5432]",
        "agent.read = ['~']",
        "agent.write = ['.']",
        "agent.sockets = ['db.sock']",
        "agent.pass_env = ['TOKEN']",
        "install.read = ['~']",
        "sandbox.enabled = false",
        "harness.aider.read = ['~']",
        "harness.aider.program = '~/bin/aider'",
    ],
)
def test_a_config_that_reaches_out_is_refused_until_accepted(tmp_path, untrusting, setting):
    write(tmp_path, {".bench/config.toml": setting})
    key = setting.split()[0]
    with pytest.raises(SkillbenchError, match=rf"(?s){key} = .*skillbench trust"):
        skillbench.doctor(tmp_path, root=tmp_path)
    assert [accepted.split()[0] for accepted in skillbench.trust(tmp_path)] == [key]


def test_acceptance_holds_for_one_file_in_one_folder(calc, tmp_path, untrusting):
    config = f"[tests]\nreset = 'touch {tmp_path}/ran'\n"
    score = ["score", "--agent", "noop", "--task", calc.add]
    write(calc.path, {".bench/config.toml": config})
    cli(calc.path, *score, code=2)
    assert not (tmp_path / "ran").exists()
    assert "tests.reset" in cli(calc.path, "trust").stdout
    assert outcomes(calc, agents=["reference"], tasks=[calc.add]) == ["passed"]
    assert (tmp_path / "ran").exists()

    other = shutil.copytree(calc.path, tmp_path / "other")
    write(calc.path, {".bench/config.toml": f"{config}network = true"})
    for root in (other, calc.path):
        with pytest.raises(SkillbenchError, match="not accepted"):
            skillbench.check(root=root)
    assert "no task" in cli(other, "check", "--task", "x", "--trust-config", code=2).stderr.lower()


@pytest.mark.quick
def test_a_config_that_stays_inside_the_sandbox_needs_no_consent(tmp_path, untrusting):
    config = "[tests]\nsetup = 'make'\nenv = {A = 'b'}\n[harness.toy]\nprogram = 'bin/toy'"
    write(tmp_path, {".bench/config.toml": config})
    assert skillbench.trust(tmp_path) == []


@pytest.mark.parametrize("place", ["config", "task", "harness"])
def test_a_python_that_came_with_the_clone_is_not_run(repo, sandbox, tmp_path, untrusting, place):
    python = repo.path / "env/bin/python"
    write(repo.path, {"env/bin/python": f"#!/bin/sh\ntouch {tmp_path}/ran", "toy": f"#!{python}\n"})
    for program in (python, repo.path / "toy"):
        program.chmod(0o755)
    repo.git("add", ".")
    needs = {"environment": {"python": "env"}} if place == "task" else {}
    task(repo.path, files={"workspace/app.py": ""}, **needs)
    config = "[harness.toy]\nprogram = './toy'\nenv = {URL = '{url}'}\n"
    config += "[tests]\npython = 'env'" if place == "config" else ""
    write(repo.path, {".bench/config.toml": config})
    with pytest.raises(SkillbenchError, match="would run outside the sandbox"):
        skillbench.score(root=repo.path, agents=["toy" if place == "harness" else "noop"])
    assert not (tmp_path / "ran").exists()
