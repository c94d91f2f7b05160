"""The edit agent's paths, forced with a scripted model and graded by real tests."""

from types import SimpleNamespace

import pytest

import skillbench
from skillbench.agents.edit.agent import EditAgent
from skillbench.models.chat import Completion, EngineError
from skillbench.models.lock import Settings
from skillbench.skills.sets import SkillSet
from skillbench.skills.styles import PLAIN
from skillbench.tasks.suite import Suite
from skillbench.tasks.trace import Turn
from skillbench.tasks.trees import Trees

from helpers import rows, skill, traces
from scripted import WRITTEN, says, scripted

RIGHT = "```python\ndef add(a, b):\n    return a + b\n```"
WRONG = RIGHT.replace("+", "*")
PATCH = "<<<<<<< SEARCH\n    return a {} b\n=======\n    return a + b\n>>>>>>> REPLACE"


@pytest.fixture
def run(calc):
    """Scores `add` on an endpoint that gives these replies. Returns the row and the prompts."""

    def run(*replies, cut=False, **options):
        model.replies = [says(reply, cut=cut) for reply in replies]
        path = skillbench.score(root=calc.path, tasks=[calc.add], models=[model.model], **options)
        prompts = [request["messages"][-1]["content"] for request in model.heard]
        assert len(prompts) == len(replies)
        return rows(path)[0], prompts

    with scripted() as model:
        yield run


@pytest.mark.parametrize(
    ("reply", "cut", "outcome", "failure_mode"),
    [
        (RIGHT, False, "passed", ""),
        (RIGHT + "\nAnd so", True, "passed", ""),
        (RIGHT[:-4], True, "limit", "reply cut off"),
        (WRONG, False, "failed", "tests failed"),
        (RIGHT.replace("+", "-"), False, "failed", "no edit"),
        ("Use a plus.", False, "failed", "unreadable edit"),
    ],
)
def test_outcomes(run, reply, cut, outcome, failure_mode):
    row, _ = run(reply, cut=cut)
    assert (row["outcome"], row["failure_mode"]) == (outcome, failure_mode)


def test_code_that_finds_no_place_is_named_if_the_rest_fails(run):
    row, _ = run(WRONG + "\n```python\n        total = nowhere(7)\n        count += 1\n```")
    assert row["failure_mode"] == "edit does not apply"
    assert "total = nowhere(7)" in row["detail"]


def test_a_failing_engine_is_an_error(calc, tiny, scripted_engine):
    scripted_engine.replies = [EngineError("llama_decode returned -1")]
    (row,) = rows(skillbench.score(root=calc.path, tasks=[calc.add], models=[tiny.name], repeats=1))
    assert (row["outcome"], row["failure_mode"]) == ("error", "engine failed")


@pytest.mark.parametrize(
    ("stop_early", "outcome", "failure_mode"),
    [(True, "limit", "reply in a loop"), (False, "failed", "unreadable edit")],
)
def test_a_loop_is_stopped_unless_that_is_turned_off(mined_calc, stop_early, outcome, failure_mode):
    def complete(messages, seed, timeout, enough):
        reply = "So. " * 100
        return Completion(Turn(prompt="", reply=reply), (enough and enough(reply)) or "end")

    settings = Settings(stop_early=stop_early)
    chat = SimpleNamespace(settings=settings, has_system_role=True, measure=len, complete=complete)
    suite = Suite(mined_calc.path / ".bench/tasks")
    task = suite.get(mined_calc.add)
    trees = Trees.of(suite.history_of(task), task)
    assignment = SimpleNamespace(
        task=task, trees=trees, skill_set=SkillSet(), style=PLAIN, seed_for=lambda turn: 0
    )
    setback = EditAgent(chat, [chat], False, 60).attempt(assignment).transcript.setback
    assert (setback.outcome, setback.failure_mode) == (outcome, failure_mode)


def test_a_reply_that_crashes_our_parser_is_an_error_and_not_a_score(run):
    too_deep_to_unparse = RIGHT.replace("a + b", "+".join("a" * 600))
    row, _ = run(too_deep_to_unparse, repair=True)
    assert (row["outcome"], row["score"]) == ("error", "")
    assert "RecursionError" in row["detail"]


@pytest.mark.parametrize("second", [RIGHT, PATCH.format("*"), PATCH.format("-")])
def test_a_repair_turn_sees_the_test_output(run, second):
    row, prompts = run(WRONG, second, repair=True)
    assert "E   assert 2 == (1 + 2)" in prompts[1]
    assert (row["outcome"], row["output_tokens"]) == ("passed", str(2 * WRITTEN))


def test_a_repair_turn_hears_why_an_edit_did_not_apply(run):
    row, prompts = run(PATCH.format("/"), RIGHT, repair=True)
    assert "`return a / b`, are not in the code" in prompts[1]
    assert row["outcome"] == "passed"


def test_a_right_answer_gets_no_repair_turn(run):
    row, prompts = run(RIGHT, repair=True)
    assert (row["outcome"], len(prompts)) == ("passed", 1)


def test_an_endpoint_is_told_where_the_fault_is(run):
    row, (prompt,) = run("```diff\n-    return a - b\n+    return a + b\n```")
    assert "@@ -1 +1 @@\n def add(a, b):\n-    return a - b\n```" in prompt
    assert "return a + b" not in prompt
    assert row["outcome"] == "passed"


def test_a_model_in_this_process_writes_only_the_new_lines(calc, tiny):
    csv = skillbench.score(root=calc.path, tasks=[calc.add], models=[tiny.name], repeats=1)
    (row,), (trace,) = rows(csv), traces(csv)
    (turn,) = trace["turns"]
    assert "This line is wrong:\n```python\n    return a - b\n```" in turn["prompt"]
    assert turn["reply"].startswith("```python\n   ")
    assert 0 < int(row["output_tokens"]) < len(turn["reply"]) - 10


@pytest.mark.parametrize("place", ["user", "system"])
def test_the_pin_says_where_a_skill_goes(calc, tiny, tmp_path, place):
    skillbench.pin(tiny.name, root=calc.path, skill_in=place, max_tokens=1)
    arm = {"models": [tiny.name], "skills": [skill(tmp_path)], "arms": ["careful"]}
    csv = skillbench.score(root=calc.path, tasks=[calc.add], repeats=1, **arm)
    (row,), (trace,) = rows(csv), traces(csv)
    system, user, _ = trace["turns"][0]["prompt"].split("<|im_end|>")
    assert row["skill_in"] == place
    assert ("zebra" in system, "zebra" in user) == (place == "system", place == "user")
    assert "zebra" not in user.partition("return a - b")[0]
    assert user.endswith("Reply with only the new line.")
