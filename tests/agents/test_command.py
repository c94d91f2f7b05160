import shutil

import pytest

import skillbench

from helpers import cli, git, rows, skill, task, write

FIX = "sed -i 's/a - b/a + b/' src/calc/__init__.py"

pytestmark = pytest.mark.usefixtures("sandbox")


def attempt(calc, command, **options):
    run = skillbench.score(root=calc.path, tasks=[calc.add], agent_cmd=command, **options)
    return rows(run), skillbench.show(calc.add, run=run)


def test_a_command_reads_the_statement_and_edits_the_tree(calc):
    (row,), shown = attempt(calc, f'grep -q "Make add add" "$SKILLBENCH_PROMPT_FILE" && {FIX}')
    assert (row["outcome"], row["agent"], row["model"]) == ("passed", "command", "")
    assert "+    return a + b" in shown
    assert not (calc.path / ".bench/lock.toml").exists()


def test_the_tree_holds_no_answer_and_no_guidance(calc):
    commit = git(calc.path, "rev-parse", "HEAD~")
    command = f"""
        echo files: $(find . -name .git -prune -o -type f -print | sort)
        echo commits: $(git rev-list --all --reflog --count) dirty: $(git status -s | wc -l)
        git cat-file -e {commit} 2>/dev/null || echo no such commit
        test -e {calc.path} || echo no such repository
        cat CHANGES.md
    """
    _, shown = attempt(calc, command)
    files = "./CHANGES.md ./pyproject.toml ./src/calc/__init__.py ./tests/test_calc.py"
    assert f"files: {files} ./tests/test_other.py\n" in shown
    assert "commits: 1 dirty: 0\nno such commit\nno such repository\n# Changes\n\n==" in shown


def test_only_its_own_arm_has_the_skill(calc, tmp_path):
    folder = skill(tmp_path)
    write(folder, {"scripts/fix.sh": FIX})
    found, _ = attempt(calc, "sh .agents/skills/careful/scripts/fix.sh || true", skills=[folder])
    assert [(row["arm"], row["outcome"]) for row in found] == [
        ("none", "failed"),
        ("careful", "passed"),
    ]


@pytest.mark.parametrize(
    ("command", "outcome", "failure_mode"),
    [
        ("no-such-program > log", "error", "agent command not found"),
        ("touch log git~1; echo I give up; exit 3", "failed", "agent command failed"),
        (f"{FIX}; mkdir env; cd env; touch pyvenv.cfg $(seq 2100)", "passed", ""),
        ("sleep 600", "limit", "agent timed out"),
        (f"{FIX}; sleep 600", "passed", ""),
    ],
)
def test_a_command_that_goes_wrong(calc, command, outcome, failure_mode):
    write(calc.path, {".bench/config.toml": "[agent]\ntimeout = '2s'"})
    (row,), _ = attempt(calc, command)
    assert (row["outcome"], row["failure_mode"]) == (outcome, failure_mode)


def test_with_no_sandbox_a_shell_needs_consent(calc, tmp_path):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    score, no_bwrap = ["score", "--task", calc.add, "--agent-cmd", FIX], {"PATH": str(tmp_path)}
    assert "--unsandboxed-shell" in cli(calc.path, *score, env=no_bwrap, code=2).stderr
    score.append("--unsandboxed-shell")
    assert "required" in cli(calc.path, *score, "--require-sandbox", env=no_bwrap, code=2).stderr
    done = cli(calc.path, *score, env=no_bwrap)
    assert "No sandbox" in done.stderr
    assert [(row["outcome"], row["sandbox"]) for row in rows(done)] == [("passed", "none")]


def verdict(root, command, **options):
    found = rows(skillbench.score(root=root, agent_cmd=command, **options))
    return found[-1]["outcome"], found[-1]["failure_mode"]


UNAVAILABLE, CRASHED = ("error", "agent's model unavailable"), ("error", "agent crashed")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo 'Credit balance is too low'; exit 1", UNAVAILABLE),
        ("echo x > a.py; echo 'API Error: 529' >&2; exit 1", UNAVAILABLE),
        ("(echo 'Error: invalid API key'; exit 1) | cat", UNAVAILABLE),
        ("echo 'Rate limit reached, retrying' >&2; sleep 600", UNAVAILABLE),
        ("echo Starting; python3 -c 'import absent'", CRASHED),
        ("echo 'Bitte anmelden' >&2; exit 1", CRASHED),
        ("exit 22", CRASHED),
        ("echo Thinking; sh -c 'kill -KILL $$'", CRASHED),
        ("echo 'I could not work it out.'; exit 1", ("failed", "agent command failed")),
        (
            "echo 'Retried after error 429' >&2; echo 'No idea.'",
            ("failed", "artifact check failed"),
        ),
        ("echo x > a.py; echo 'Error: out of turns'; exit 1", ("failed", "artifact check failed")),
        ("echo 'The quota is in a.py'; exit 1", ("failed", "agent command failed")),
        ("touch done.txt; echo 'Error 429 is now retried.'", ("passed", "")),
    ],
)
def test_only_its_models_faults_count_against_a_command(tmp_path, command, expected):
    task(tmp_path, statement="Raise the quota.")
    write(tmp_path, {".bench/config.toml": f"[agent]\ntimeout = {1 if 'sleep' in command else 60}"})
    assert verdict(tmp_path, command) == expected


def test_a_quota_is_no_regression(tmp_path):
    for name in "abc":
        task(tmp_path, name=name)
    command = "if test -n \"$SPENT\"; then echo '429 Too Many Requests'; exit 1; fi; touch done.txt"
    write(tmp_path, {".bench/config.toml": "[agent]\npass_env = ['SPENT']"})
    skillbench.baseline(skillbench.score(root=tmp_path, agent_cmd=command), root=tmp_path)
    run = cli(tmp_path, "score", "--agent-cmd", command, env={"SPENT": "yes"})
    assert {row["outcome"] for row in rows(run)} == {"error"}
    cli(tmp_path, "gate", run.stdout.splitlines()[-1], code=3)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sh .agents/skills/careful/run.sh", ("failed", "agent command failed")),
        ("cat .agents/skills/*/run.sh | sh", ("failed", "agent command failed")),
        ("touch done.txt a.py; sh .agents/skills/careful/run.sh", ("passed", "")),
        ("no-such-agent --skills .agents/skills", ("error", "agent command not found")),
    ],
)
def test_a_skills_script_that_needs_a_missing_program(tmp_path, command, expected):
    task(tmp_path)
    write(folder := skill(tmp_path), {"run.sh": "no-such-linter"})
    assert verdict(tmp_path, command, skills=[folder], arms=["careful"]) == expected
