"""A skill that is too long for the context is refused, and never scored as harmful."""

import json
import re

import pytest

import skillbench
from skillbench import SkillbenchError

from helpers import FINISH, call, column, rows, skill, task
from scripted import says, scripted

FIX = "```python\ndef add(a, b):\n    return a + b\n```"


@pytest.fixture
def model():
    with scripted() as model:
        yield model


def needed_context(**given):
    with pytest.raises(SkillbenchError, match="too long for the context") as raised:
        skillbench.score(**given)
    assert not list(given["root"].glob("results/*/run.json"))
    return int(re.search(r"--context (\d+)", str(raised.value))[1])


@pytest.mark.parametrize("arm", ["careful", "placebo"])
def test_edit(calc, tmp_path, model, arm):
    model.replies, long = [says(FIX)], skill(tmp_path, body="Be careful. " * 2500)
    given = {"root": calc.path, "tasks": [calc.add], "models": [model.model], "skills": [long]}
    given |= {"placebo": True, "arms": [arm]}
    context = needed_context(**given)
    assert (context, model.heard) == (12288, [])
    assert column(rows(skillbench.score(**given, context=context)), "outcome") == [("passed",)]


@pytest.mark.parametrize("forced", [False, True])
def test_tools(tmp_path, model, forced):
    task(tmp_path, force_skills=forced)
    steps = [call("skill", name="careful"), call("write", path="done.txt", content="x"), FINISH]
    model.replies = [says(json.dumps(step)) for step in steps[forced:]]
    given = {"root": tmp_path, "models": [model.model], "arms": ["careful"]}
    given["skills"] = [skill(tmp_path, body="Be careful. " * 2500)]
    path = skillbench.score(**given, context=needed_context(**given))
    assert column(rows(path), "outcome", "skills_loaded") == [("passed", "careful")]


def test_a_model_in_this_process(calc, tiny, tmp_path):
    long = skill(tmp_path, body="Be careful. " * 600)
    given = {"root": calc.path, "models": [tiny.name], "skills": [long]}
    assert needed_context(**given, context=1024, max_tokens=2) == 3072


def test_skills_that_overflow_only_together_are_an_error(tmp_path, model):
    task(tmp_path)
    for name in "ab":
        skill(tmp_path / "set", name, "Be careful. " * 1000)
    model.replies = [says(json.dumps(call("skill", name=name))) for name in "ab"]
    given = {"root": tmp_path, "models": [model.model], "skills": [tmp_path / "set"]}
    found = rows(skillbench.score(**given, arms=["set"]))
    assert column(found, "outcome", "failure_mode") == [("error", "context too small")]
