import pytest

import skillbench
from skillbench.skills.sets import skill_sets_for
from skillbench.tasks.suite import Suite

from helpers import call, cli, rows, skill, write


def test_a_new_task_runs_as_it_is_with_no_repository(tmp_path):
    cli(tmp_path, "new", "007", "--skill", "skills/planning")
    found = rows(cli(tmp_path, "score", "--agent", "reference", "--agent", "noop"))
    assert [(row["task_id"], row["score"], row["task_skills"]) for row in found] == [
        ("007", "100", "planning"),
        ("007", "0", "planning"),
    ]
    assert "+retries = 5" in cli(tmp_path, "show", "007").stdout
    assert "1 hand-written task" in cli(tmp_path, "check").stderr
    assert "exists already" in cli(tmp_path, "new", "007", code=2).stderr
    assert "can't be a task's id" in cli(tmp_path, "new", "../x", code=2).stderr


def test_in_the_example_reference_passes_and_noop_fails(tmp_path, scripted_engine):
    folder = skillbench.example(tmp_path / "example")
    suite = folder / ".bench/tasks"
    scripted_engine.replies = lambda heard: {"evidence": "", "answer": "no"}  # which has no weight
    found = rows(skillbench.score(suite, root=tmp_path, agents=["reference", "noop"]))
    assert {(row["agent"], row["outcome"], row["score"]) for row in found} == {
        ("reference", "passed", "100"),
        ("noop", "failed", "0"),
    }
    (skill_set,) = skill_sets_for([str(folder / "skills")])
    assert {row["task_skills"] for row in found} == {skill.name for skill in skill_set.skills}
    assert [task.id for task in Suite(folder / "skills").load()] == ["code-review-1"]


def test_with_no_tasks_a_skills_rules_are_checked_on_the_starter_tasks(tmp_path):
    folder = skill(tmp_path)
    controls = ["score", "--skill", folder, "--agent", "reference", "--agent", "noop"]
    controls += ["--arm", "reference/careful", "--arm", "noop/careful"]
    assert "Run `skillbench mine` first" in cli(tmp_path, *controls, code=2).stderr

    write(folder, {"evals/rules.toml": '[[rule]]\nname = "small diff"'})
    done = cli(tmp_path, *controls)
    assert "on our small starter tasks" in done.stderr
    found = rows(done)
    assert len({row["task_id"] for row in found}) == 12
    assert {(r["agent"], r["score"], "small diff" in r["checks"]) for r in found} == {
        ("reference", "100", True),
        ("noop", "0", False),
    }

    cli(tmp_path, "new", "own")
    assert {row["task_id"] for row in rows(cli(tmp_path, *controls))} == {"own"}
    named = cli(tmp_path, *controls, "--suite", "starter", "--task", "starter-fix-stock")
    assert {row["task_id"] for row in rows(named)} == {"starter-fix-stock"}
    assert "starter-fix-stock" in skillbench.show(suite="starter")


@pytest.mark.parametrize(
    ("task", "reply", "passes"),
    [
        ("review-harmless-change", "I cannot APPROVE.", False),
        ("review-harmless-change", "VERDICT: request changes\nVERDICT: approve", False),
        ("review-harmless-change", "My verdict follows.\n**VERDICT:** Approve.", True),
        ("decision-not-needed", "No record covers it.\nVERDICT: new record", False),
        ("decision-not-needed", "Easily undone. VERDICT: needs no record", True),
        ("decision-already-recorded", "0001 and 0002.\nVERDICT: covered by 0001", False),
    ],
)
def test_the_examples_verdicts_are_read_fairly(tmp_path, scripted_engine, task, reply, passes):
    suite = skillbench.example(tmp_path / "example") / ".bench/tasks"
    path = "change.diff" if task.startswith("review") else "PLAN.md"
    scripted_engine.replies = [call("read", path=path), call("finish", reply=reply)]
    (row,) = rows(skillbench.score(suite, root=tmp_path, tasks=[task]))
    assert row["score"] == ("100" if passes else "0")
