"""The edit agent's paths, forced with a scripted model and graded by real tests."""

import pytest

import skillbench
from skillbench.models.chat import Completion, EngineError
from skillbench.models.engine import Engine
from skillbench.tasks.trace import Turn

from helpers import rows, skill

RIGHT = "```python\ndef add(a, b):\n    return a + b\n```"
WRONG = RIGHT.replace("+", "*")
PATCH = "<<<<<<< SEARCH\n    return a {} b\n=======\n    return a + b\n>>>>>>> REPLACE"


@pytest.fixture
def scripted(calc, tiny, monkeypatch):
    def run(*replies, stop="end", **options):
        script, prompts = list(replies), []

        def complete(self, messages, seed, timeout, enough):
            prompts.append(messages[-1].content)
            if isinstance(reply := script.pop(0), Exception):
                raise reply
            turn = Turn(prompt="", reply=reply, output_tokens=5)
            return Completion(turn, (enough and enough(reply)) or stop)

        monkeypatch.setattr(Engine, "complete", complete)
        path = skillbench.score(root=calc.path, tasks=[calc.add], models=[tiny.name], **options)
        assert script == []
        return rows(path)[0], prompts

    return run


@pytest.mark.parametrize(
    ("reply", "stop", "outcome", "failure_mode"),
    [
        (RIGHT, "end", "passed", ""),
        (RIGHT + "\nAnd so", "length", "passed", ""),
        (RIGHT[:-4], "length", "limit", "reply cut off"),
        ("So. " * 100, "end", "limit", "reply in a loop"),
        (WRONG, "end", "failed", "tests failed"),
        (RIGHT.replace("+", "-"), "end", "failed", "no edit"),
        ("Use a plus.", "end", "failed", "unreadable edit"),
        (EngineError("llama_decode returned -1"), "end", "error", "engine failed"),
    ],
)
def test_outcomes(scripted, reply, stop, outcome, failure_mode):
    row, _ = scripted(reply, stop=stop)
    assert (row["outcome"], row["failure_mode"]) == (outcome, failure_mode)


def test_stopping_early_can_be_turned_off(scripted):
    row, _ = scripted("So. " * 100, stop_early=False)
    assert row["failure_mode"] == "unreadable edit"


def test_a_bug_in_our_parser_is_an_error_and_not_a_score(scripted, monkeypatch):
    monkeypatch.setattr("skillbench.agents.edit.agent.parse_reply", lambda *_, **__: 1 / 0)
    row, _ = scripted(RIGHT, repair=True)
    assert (row["outcome"], row["score"]) == ("error", "")
    assert "ZeroDivisionError" in row["detail"]


@pytest.mark.parametrize("second", [RIGHT, PATCH.format("*"), PATCH.format("-")])
def test_a_repair_turn_sees_the_test_output(scripted, second):
    row, prompts = scripted(WRONG, second, repair=True)
    assert "E   assert 2 == (1 + 2)" in prompts[1]
    assert (row["outcome"], row["output_tokens"]) == ("passed", "10")


def test_a_repair_turn_hears_why_an_edit_did_not_apply(scripted):
    row, prompts = scripted(PATCH.format("/"), RIGHT, repair=True)
    assert "`return a / b`, are not in the code" in prompts[1]
    assert row["outcome"] == "passed"


def test_a_right_answer_gets_no_repair_turn(scripted):
    row, prompts = scripted(RIGHT, repair=True)
    assert (row["outcome"], len(prompts)) == ("passed", 1)


@pytest.mark.parametrize(("max_tokens", "request_"), [(99, "new version of `add`"), (9, "an edit")])
def test_a_rewrite_is_asked_for_only_if_it_fits_the_reply(scripted, max_tokens, request_):
    _, (prompt,) = scripted(RIGHT, max_tokens=max_tokens)
    assert prompt.endswith(f"{request_} that makes this change: Make add add")


@pytest.mark.parametrize("place", ["user", "system"])
def test_the_pin_says_where_a_skill_goes(scripted, calc, tiny, tmp_path, place):
    skillbench.pin(tiny.name, root=calc.path, skill_in=place)
    row, (prompt,) = scripted(RIGHT, skills=[skill(tmp_path)], arms=["careful"])
    assert (row["skill_in"], "zebra" in prompt) == (place, place == "user")
    assert "zebra" not in prompt.partition("return a - b")[0]
    assert prompt.endswith("Make add add")
