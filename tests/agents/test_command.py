import shutil

import pytest

import skillbench

from helpers import cli, git, rows, skill, write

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
        ("touch log git~1; exit 3", "failed", "agent command failed"),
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
