"""The revert miner, and tasks that go stale."""

import json

import skillbench

from helpers import cli, outcomes, rows, write

OLD = "def f():\n    return {}\n\n\ndef filler():\n    pass\n\n\ndef g():\n    return {}\n"
TEST = "import {0}\n\ndef test_f():\n    assert {0}.f() == 2\n"


def test_a_change_with_no_test_is_undone_on_todays_code(repo, sandbox):
    repo.commit("Start", {"app.py": OLD.format(1, 1), "CHANGES.md": "Old\n"})
    fix = repo.commit("Make f two", {"app.py": OLD.format(2, 1), "CHANGES.md": "Old\nTwo\n"})
    lost = repo.commit("Change g", {"app.py": OLD.format(2, 5)})
    repo.commit("Change g again", {"app.py": OLD.format(2, 7), "CHANGES.md": "Old\nTwo, 7\n"})
    repo.commit("Move", {"app.py": None, "core.py": OLD.format(2, 7)})
    head = repo.commit("Test f", {"tests/test_core.py": TEST.format("core")})
    assert not skillbench.mine(repo.path, miner="replay", root=repo.path).tasks

    mined = skillbench.mine(
        repo.path, commits=[fix, lost], miner="revert", kinds=["fix", "test"], root=repo.path
    )
    assert [task.id for task in mined.tasks] == [f"{k}-{fix[:10]}-revert" for k in ("fix", "test")]
    assert [item.reason for item in mined.skipped] == ["later commits rewrote the change"]
    task = mined.tasks[0]
    assert (task.origin.base, task.origin.source) == (head, ["core.py"])
    assert task.tests.fail_to_pass == ["tests/test_core.py::test_f"]

    repo.commit("Later work", {"core.py": ""})
    assert outcomes(repo, agents=["reference", "noop"]) == ["passed"] * 2 + ["no edit"] * 2
    run = skillbench.score(root=repo.path, kinds=["fix"], agent_cmd="cat core.py CHANGES.md")
    assert f"== reply ==\n{OLD.format(1, 7)}Old\n\n" in skillbench.show(task.id, run=run)


def test_check_marks_unmarks_and_prunes(calc):
    config = {".bench/config.toml": "[tests]\nenv = {PYTEST_ADDOPTS = '-k \"not sign\"'}"}
    write(calc.path, config)
    assert list(json.loads(cli(calc.path, "check", "--json").stdout)["stale"]) == [calc.sign]
    assert "[stale]" in cli(calc.path, "show").stdout
    done = cli(calc.path, "score", "--agent=noop")
    assert [row["task_id"] for row in rows(done)] == [calc.add]
    assert "Leaving out 1 task marked stale" in done.stderr

    write(calc.path, {".bench/config.toml": None})
    assert skillbench.check(root=calc.path, tasks=[calc.sign]).sound == [calc.sign]
    assert "[stale]" not in cli(calc.path, "show").stdout
    write(calc.path, config)
    assert skillbench.check(root=calc.path, prune=True).pruned == [calc.sign]
    assert [path.name for path in (calc.path / ".bench/tasks").iterdir()] == [calc.add]


def test_a_broken_machine_prunes_nothing(calc):
    path = calc.path / ".bench/tasks" / calc.add / "task.toml"
    path.write_text(text := path.read_text().replace("pytest==", "pytest==0.0.0.0."))
    done = cli(calc.path, "check", "--prune", "--task", calc.add, code=2)
    assert "could not be checked" in done.stderr
    assert path.read_text() == text


def test_tests_that_cannot_start_prune_nothing(calc):
    write(calc.path, {".bench/config.toml": "[tests]\nsetup = 'false'"})
    checked = skillbench.check(root=calc.path, prune=True)
    assert (checked.pruned, set(checked.unchecked)) == ([], {calc.add, calc.sign})


def test_a_skipped_commit_is_tried_again_on_a_new_head(repo):
    repo.commit("Start", {"app.py": OLD.format(1, 1), "test_b.py": "def test(): pass"})
    repo.commit("Make f two", {"app.py": OLD.format(2, 1)})
    assert not skillbench.mine(repo.path, miner="revert", root=repo.path).tasks
    repo.commit("Test f", {"test_a.py": TEST.format("app")})
    assert len(skillbench.mine(repo.path, miner="revert", root=repo.path).tasks) == 1
