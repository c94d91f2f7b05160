import json

import pytest

import skillbench
from skillbench.models.chat import EngineError

from helpers import FINISH, call, cli, skill, write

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
    scripted_engine.replies = lambda heard: replies[heard[1]].pop(0)

    (found,) = skillbench.triggers(tmp_path / "set", root=tmp_path).skills
    assert (found.precision, found.recall, found.quiet, found.undecided) == (2 / 3, 1 / 2, 1, 1)
    assert (found.missed, found.wrongly_loaded) == (["never", "also never"], ["eager"])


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
