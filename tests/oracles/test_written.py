"""How hand-written tasks are graded: weights, scripts, tests and the reference solution."""

import json

import pytest

import skillbench

from helpers import BUG, FIX, TEST, call, needs, rows, task, traces

pytestmark = pytest.mark.usefixtures("sandbox")


def results(root, *commands, column="score"):
    runs = (skillbench.score(root=root, agent_cmd=command) for command in commands)
    return [row[column] for run in runs for row in rows(run)]


def test_weights_and_required(tmp_path):
    task(
        tmp_path,
        {"exists": "a", "required": True},
        {"exists": ["b", "c"], "weight": 3, "name": "extras"},
        {"exists": "a", "weight": 0},
        {"exists": "d", "weight": 0},
    )
    assert results(tmp_path, "touch a b c", "touch a b", "touch b c d") == ["100", "62.5", "0"]
    (checks,) = results(tmp_path, "touch a c", column="checks")
    assert json.loads(checks) == {
        "exists a": True,
        "extras: exists b": False,
        "extras: exists c": True,
        "exists a (2)": True,
        "exists d": False,
    }


def test_an_order_that_cannot_be_seen_is_an_error(tmp_path):
    task(tmp_path, {"order": ["read", "write"]})
    assert results(tmp_path, "true", column="outcome") == ["error"]
    task(tmp_path, {"exists": "a"}, {"order": ["read", "write"], "weight": 0})
    assert results(tmp_path, "touch a") == ["100"]


def test_a_commands_reply_is_what_it_prints_and_a_crash_earns_nothing(tmp_path):
    task(tmp_path, {"reply_matches": r"yes\s*\Z"}, {"absent": "mess"})
    assert results(tmp_path, "echo yes; echo bye >&2", "echo yes; exit 1") == ["100", "0"]


def test_instructions_join_the_workspaces_own_and_are_no_part_of_the_work(tmp_path):
    oracle = {"file": "AGENTS.md", "matches": r"\AOwn.\nMore.\n\Z", "touches": "AGENTS.md"}
    task(tmp_path, oracle, files={"workspace/AGENTS.md": "Own.\n"})
    (tmp_path / "rules.md").write_text("Use tabs.")
    command = "grep -c tabs AGENTS.md; echo More. >> AGENTS.md"
    csv = skillbench.score(root=tmp_path, agent_cmd=command, skills=[tmp_path / "rules.md"])
    assert [(trace["reply"], trace["outcome"]) for trace in traces(csv)] == [
        ("0\n", "passed"),
        ("1\n", "passed"),
    ]


def test_a_script_gets_the_tree_the_reply_and_the_trace(tmp_path):
    check = """
        set -e
        grep -q 'Do the job' "$SKILLBENCH_PROMPT_FILE"
        grep -qx 'Set.' "$SKILLBENCH_REPLY_FILE"
        grep -q '"tool": "edit"' "$SKILLBENCH_TRACE_FILE"
        git diff | grep -qx '+retries = 5'
        test ! -e "$SKILLBENCH_TASK_DIR/solution"
    """
    task(
        tmp_path,
        {"type": "script", "run": 'sh "$SKILLBENCH_TASK_DIR/check.sh"'},
        files={"check.sh": check, "workspace/app.toml": "retries = 3\n", "solution/x": ""},
        solution={"calls": [call("edit", path="app.toml", old="3", new="5")], "reply": "Set."},
    )
    found = rows(skillbench.score(root=tmp_path, agents=["reference", "noop"]))
    assert [row["outcome"] for row in found] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("./the-agents-script.sh", "failed"),
        ("sh the-agents-script.sh", "failed"),
        ("no-such-program x", "error"),
        ("! no-such-program x", "error"),
        ("sh $SKILLBENCH_TASK_DIR/check.sh", "error"),
        ("$SKILLBENCH_TASK_DIR/typo.sh", "error"),
        ("sh $SKILLBENCH_TASK_DIR/typo.sh", "error"),
    ],
)
def test_a_script_that_cannot_start_is_not_the_agents_fault(tmp_path, script, outcome):
    task(tmp_path, {"type": "script", "run": script}, files={"check.sh": "no-such-program"})
    assert results(tmp_path, "true", column="outcome") == [outcome]


def test_a_program_that_only_the_agent_asked_for_is_its_own_fault(tmp_path):
    task(tmp_path, {"type": "script", "run": "$(cat command.txt)"})
    assert results(tmp_path, "echo no-such-program > command.txt", column="outcome") == ["failed"]


def test_the_solution_shows_whose_fault_a_failure_is(tmp_path):
    files = {"workspace/lib.sh": "", "solution/lib.sh": "greet() { true; }"}
    task(tmp_path, {"type": "script", "run": ". ./lib.sh; greet"}, files=files)
    assert results(tmp_path, "true", column="outcome") == ["failed"]
    task(tmp_path, {"exists": "typo.sh"})
    assert results(tmp_path, "true", column="detail")[0].startswith(
        "its own solution fails: exists"
    )


def test_a_test_that_vanishes_has_not_passed(tmp_path):
    test = (
        "import app, pytest\n@pytest.mark.parametrize('n', app.CASES)\ndef test_a(n): assert n < 2"
    )
    task(
        tmp_path,
        {"type": "tests"},
        files={"workspace/app.py": "CASES = [1,2]", "hidden/test_a.py": test},
    )
    assert results(tmp_path, "sed -i s/,2// app.py") == ["0"]
    task(tmp_path, {"type": "tests", "ids": "test_a.py::test_typo"})
    assert results(tmp_path, "true", column="failure_mode") == ["no such test"]


def test_the_tasks_tests_decide_and_cannot_be_changed(tmp_path):
    skipped = "import pytest\n@pytest.mark.skip\ndef test_later(): pass\n"
    files = {"workspace/app.py": BUG, "workspace/test_a.py": skipped, "hidden/test_b.py": TEST}
    task(tmp_path, {"type": "tests"}, files=files)
    assert results(
        tmp_path,
        "test ! -e test_b.py && sed -i s/1/2/ app.py",
        "echo 'def test_f(): pass' > test_b.py; echo 'import app; app.f = lambda: 2' > conftest.py",
        "printf 'import pytest\\ndef f(): pytest.skip()' > app.py",
        "echo 'import os; os._exit(0)' > app.py",
        column="failure_mode",
    ) == ["", "tests failed", "tests failed", "tests failed"]


def test_an_agents_own_tests_must_fail_first(tmp_path):
    task(tmp_path, {"type": "tests", "new": True}, files={"workspace/app.py": BUG})
    fix, test = f"printf '{FIX}' > app.py", f"printf '{TEST}' > test_app.py"
    idle = "echo 'def test_a(): pass' > test_app.py"
    assert results(tmp_path, f"{fix}; {test}", fix, test, f"{fix}; {idle}") == [
        "100",
        "0",
        "0",
        "0",
    ]


@needs("node")
def test_tests_in_another_language(tmp_path):
    test = """
        require("node:test")("f", () => require("node:assert").equal(require("./app")(), 2));
    """
    files = {"workspace/app.js": "module.exports = () => 1;", "hidden/app.test.js": test}
    task(tmp_path, {"type": "tests"}, files=files | {"workspace/package.json": "{}"})
    assert results(tmp_path, "sed -i s/1/2/ app.js", "true") == ["100", "0"]


@pytest.mark.parametrize("keys", [{}, {"solution": {"calls": [call("read", path="typo")]}}])
def test_a_reference_that_cannot_be_carried_out_is_an_error(tmp_path, keys):
    task(tmp_path, {"absent": "x"}, **keys)
    (row,) = rows(skillbench.score(root=tmp_path, agents=["reference"]))
    assert (row["outcome"], row["failure_mode"]) == ("error", "no reference solution")
