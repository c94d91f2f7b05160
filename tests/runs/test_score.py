import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import skillbench
from skillbench.cli import main

from helpers import COMMAND, cli, column, git, rows, skill, wait_until, write

CONTROLS = ["--agent", "reference", "--agent", "noop"]
CONTRACT = """
    task_id arm repeat outcome score failure_mode run_id started_at kind commit model agent skills
    seed temperature engine backend sandbox task_sha256 model_sha256 pin_sha256 agent_sha256
    skills_sha256 prompt_tokens output_tokens seconds tool_sequence output_sha256 cached fix_bits
"""


def test_reference_passes_and_noop_fails(calc):
    done = cli(calc.path, "score", *CONTROLS)
    path = Path(done.stdout.splitlines()[-1])
    assert re.fullmatch(r"\d{8}T\d{6}Z-reference-noop\.csv", path.name)
    assert set(CONTRACT.split()) <= set(rows(path)[0])
    assert column(rows(path), "task_id", "arm", "outcome", "score", "regression_scope") == [
        (calc.add, "reference", "passed", "100", "suite"),
        (calc.add, "noop", "failed", "0", ""),
        (calc.sign, "reference", "passed", "100", "suite"),
        (calc.sign, "noop", "failed", "0", ""),
    ]
    assert git(calc.path, "status", "-s", "-uall", "results") == f"?? results/{path.name}"
    assert f"[2/2] {calc.sign}: reference 1/1, noop 0/1" in done.stderr


def test_the_real_model_with_and_without_a_skill(calc, tiny, tmp_path):
    score = ["score", "--model", tiny.name, "--skill", skill(tmp_path), "--max-tokens", "12"]
    score += ["--temperature", "2.5", "--seed", "5", "--skill-in", "system", "--no-cache"]
    score += ["--repeats", "1", "--min-p", "0", "--top-p", "1"]
    done = cli(calc.path, *score)
    found, path = rows(done), done.stdout.splitlines()[-1]
    assert column(found, "arm", "skills", "skill_in") == 2 * [
        ("none", "", ""),
        ("careful", "careful", "system"),
    ]
    assert set(column(found, "model_sha256", "temperature", "seed", "cached")) == {
        (tiny.pin.sha256, "2.5", "5", "false")
    }
    assert all(row["outcome"] != "error" and int(row["output_tokens"]) > 0 for row in found)
    assert "can't show what a skill about process does" in " ".join(skillbench.compare(path).notes)

    bare, skilled = (
        cli(calc.path, "show", path, calc.add, "--arm", arm).stdout for arm in ("none", "careful")
    )
    assert ("zebra" in bare, "zebra" in skilled) == (False, True)
    request = re.search(r"(?s)<\|im_start\|>user.*?<\|im_end\|>", bare)[0]
    assert "return a - b" in request
    assert request in skilled

    hashes = column(found, "output_sha256")
    assert column(rows(cli(calc.path, *score)), "output_sha256") == hashes
    alone = [*score, "--task", calc.sign]
    assert column(rows(cli(calc.path, *alone)), "output_sha256") == hashes[2:]
    assert column(rows(cli(calc.path, *alone, "--seed", "6")), "output_sha256") != hashes[2:]


def test_a_budget_cuts_between_tasks_and_resume_finishes(calc):
    done = cli(calc.path, "score", *CONTROLS, "--budget", "0.01s")
    first, path = rows(done), done.stdout.splitlines()[-1]
    assert column(first, "task_id") == [(calc.add,)] * 2
    assert f"left out {calc.sign}" in done.stderr
    finished = rows(cli(calc.path, "score", "--resume", path))
    assert (finished[:2], len(finished)) == (first, 4)
    assert rows(cli(calc.path, "score", *CONTROLS, "--resume", path)) == finished


def test_a_long_overrun_stops_between_repeats(calc, monkeypatch):
    monkeypatch.setattr("skillbench.runs.budget.GRACE", 0)
    path = skillbench.score(root=calc.path, agents=["noop", "reference"], repeats=3, budget=0.01)
    assert column(rows(path), "arm", "repeat") == [("noop", "1"), ("reference", "1")]


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_resumes(calc, sent, code):
    command = [*COMMAND, "score", *CONTROLS, "--out", "out"]
    with subprocess.Popen(command, cwd=calc.path, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: any(map(rows, calc.path.glob("out/*.csv"))), process)
        paths = list(calc.path.glob("out/*.csv"))
        process.send_signal(sent)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == code
    kept = rows(paths[0])
    assert 0 < len(kept) < 4
    with paths[0].open("a") as file:
        file.write("fix-torn,no")  # as a power cut might leave it
    finished = rows(cli(calc.path, "score", "--resume", paths[0]))
    assert finished[: len(kept)] == kept
    assert len(set(column(finished, "sitting"))) == 1
    assert len(set(column(finished, "task_id", "arm"))) == len(finished) == 4


def test_resume_refuses_a_changed_set_up(calc, tmp_path):
    path = skillbench.score(root=calc.path, agents=["noop"], skills=[skill(tmp_path)], budget=0.01)
    before = path.read_bytes()
    resume = ["score", "--resume", path]
    assert "--seed is not what it was" in cli(calc.path, *resume, "--seed", "1", code=2).stderr
    skill(tmp_path, body="Reworded.")
    assert "another skills_sha256" in cli(calc.path, *resume, code=2).stderr
    assert path.read_bytes() == before


def test_fix_bits_alone_and_beside_a_score(calc, tiny, tmp_path):
    hint = skill(tmp_path, "hint", "The fix is:\n\n    return a + b")
    given = {"root": calc.path, "models": [tiny.name], "skills": [hint], "tasks": [calc.add]}
    given |= {"max_tokens": 64, "repeats": 2}
    write(calc.path, {".bench/config.toml": "[tests]\nsetup = 'false'"})  # so no test could pass
    quick = rows(skillbench.score(**given, fix_bits_only=True))
    assert column(quick, "outcome", "score", "output_tokens") == [("ungraded", "", "")] * 2
    assert float(quick[0]["fix_bits"]) > float(quick[1]["fix_bits"]) > 0

    write(calc.path, {".bench/config.toml": None})
    both = rows(skillbench.score(**given | {"repeats": 1}, agents=["edit", "noop"], fix_bits=True))
    assert column(both, "fix_bits") == [*column(quick, "fix_bits"), ("",), ("",)]
    assert all(row["score"] for row in both)


def test_resume_runs_errors_again(calc):
    write(calc.path, {".bench/config.toml": "[tests.env]\nPYTEST_ADDOPTS = '--no-such-flag'"})
    path = skillbench.score(root=calc.path, agents=["reference"], tasks=[calc.add])
    assert column(rows(path), "outcome") == [("error",)]
    write(calc.path, {".bench/config.toml": None})
    assert column(rows(skillbench.score(root=calc.path, resume=path)), "outcome") == [("passed",)]


def test_a_write_that_fails_halfway_loses_nothing(calc):
    def tiny_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, resource.RLIM_INFINITY))

    score = ["score", "--agent", "noop", "--task", calc.add, "--repeats", "60", "--out", "out"]
    assert "No space left" in cli(calc.path, *score, preexec_fn=tiny_disk, code=2).stderr
    (path,) = calc.path.glob("out/*.csv")
    assert path.read_text().endswith("\n")
    assert 0 < len(rows(path)) < 60
    assert len(rows(cli(calc.path, "score", "--resume", path))) == 60


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--suite", "empty"], "Run `skillbench mine` first"),
        (["--task", "nope"], "match 'nope'"),
        (["--skill", "absent"], "does not exist"),
        (["--skill", "src"], "holds no SKILL.md"),
        (["--placebo"], "need a --skill"),
        (["--agent", "tool"], "Unknown agent 'tool'"),
        (["--skill", "skills/tidy"], "no front matter"),
        (["--model", "smollm-135m"], "Did you mean smollm2-135m?"),
        (["--model", "absent.gguf"], "does not exist"),
        (["--budget", "soon"], "not a duration"),
        (["--agent", "noop", "--fix-bits"], "has no such trial"),
        (["--agent", "edit", "--agent", "noop", "--fix-bits-only"], "only the `edit` agent"),
        (["--repeats", "0"], "`repeats`"),
        (["--resume", "absent.csv"], "no CSV"),
        (["--agent", "noop", "--out", "CHANGES.md"], "CHANGES.md"),
    ],
)
def test_bad_input(calc, arguments, message, monkeypatch):
    monkeypatch.chdir(calc.path)
    done = CliRunner().invoke(main, ["score", *arguments])
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_suite_without_its_commits(calc, tmp_path):
    git(tmp_path, "clone", "--depth=1", calc.path.as_uri(), "shallow")
    (calc.path / ".bench/tasks").rename(tmp_path / "shallow/.bench/tasks")
    assert "--unshallow" in cli(tmp_path / "shallow", "score", *CONTROLS, code=2).stderr
