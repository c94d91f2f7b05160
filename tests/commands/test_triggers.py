import json

import pytest

import skillbench
from skillbench.models.chat import EngineError

from helpers import FINISH, call, cli, rows, skill, task, write

LOAD = call("skill", name="careful")


def test_precision_and_recall(tmp_path, scripted_engine):
    scripts = {
        ("at once", True): [LOAD, FINISH],
        ("after a look", True): [call("list"), call("skill", name="rival"), LOAD],
        ("never", True): [call("skill", name="rival"), FINISH],
        ("also never", True): [FINISH],
        ("eager", False): [LOAD, FINISH],
        ("calm", False): [FINISH],
        ("crash", False): [EngineError("out of memory")],
    }
    queries = [{"query": query, "should_trigger": should} for query, should in scripts]
    write(skill(tmp_path / "set"), {"evals/eval_queries.json": json.dumps(queries)})
    skill(tmp_path / "set", "rival")
    replies = {query: script for (query, _), script in scripts.items()}
    scripted_engine.replies = lambda heard: replies[heard[1].partition("\n")[0]].pop(0)

    result = skillbench.triggers(tmp_path / "set", root=tmp_path)
    (found,) = result.skills
    assert (found.precision, found.recall, found.quiet, found.undecided) == (2 / 3, 1 / 2, 1, 1)
    assert (found.missed, found.wrongly_loaded) == (["never", "also never"], ["eager"])
    assert found.rivals == {"never": ["rival"], "also never": []}
    endings = {row["detail"]: row["failure_mode"] for row in rows(result.csv)}
    assert endings['loaded rival for "never"'] == "missed"
    assert endings['loaded careful for "eager"'] == "false alarm"


def test_a_skill_that_only_users_may_invoke_is_hidden(tmp_path, scripted_engine, caplog):
    header = "name: careful\ndescription: Fix bugs.\ndisable-model-invocation: true"
    queries = [{"query": query, "should_trigger": True} for query in ("Fix it.", "/careful now")]
    files = {
        "SKILL.md": f"---\n{header}\n---\nZebra.",
        "evals/eval_queries.json": json.dumps(queries),
    }
    write(tmp_path / "careful", files)
    scripted_engine.replies = lambda heard: FINISH if heard[2:] else LOAD

    (found,) = skillbench.triggers(tmp_path / "careful", root=tmp_path).skills
    assert (found.hits, found.missed) == (1, ["Fix it."])
    assert "`disable-model-invocation` hides careful" in caplog.text

    task(tmp_path)
    for forced in (False, True):
        scripted_engine.heard.clear()
        options = {"skills": [tmp_path / "careful"], "force_skills": forced, "arms": ["careful"]}
        (row,) = rows(skillbench.score(root=tmp_path, **options))
        assert (bool(row["skills_loaded"]), "careful" in scripted_engine.heard[0][0]) == (
            forced,
        ) * 2


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([], "no queries for careful"),
        ([{"query": "a"}], "q.json: add the missing key `queries[1].should_trigger`"),
        ([{"query": "a", "should_trigger": True, "skill": "typo"}], "give query 1 a `skill`"),
    ],
)
def test_bad_queries(tmp_path, queries, message):
    write(tmp_path, {"q.json": json.dumps(queries)})
    assert (
        message in cli(tmp_path, "triggers", skill(tmp_path), "--queries", "q.json", code=2).stderr
    )
