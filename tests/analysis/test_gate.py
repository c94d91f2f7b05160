import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import skillbench

from helpers import cli, run

GREEDY, SAMPLED = {"temperature": 0}, {"temperature": 0.7}
TEN, ONE_LOST = [100] * 10, [0] + [100] * 9
STEADY, SHAKY = [100] * 5, [100, 0, 100, 100, 0]


@pytest.fixture
def gate(tmp_path):
    def gate(before, after, was=GREEDY, now=None, **options):
        before, after = (x if isinstance(x, dict) else {"tdd": x} for x in (before, after))
        skillbench.baseline(run(tmp_path / "old.csv", before, **was), root=tmp_path)
        csv = run(tmp_path / "new.csv", after, **was | (now or {}))
        return skillbench.gate(csv, root=tmp_path, **options)

    return gate


@pytest.mark.quick
@pytest.mark.parametrize(
    ("before", "after", "columns", "failing"),
    [
        pytest.param(TEN, TEN, GREEDY, [], id="no change"),
        pytest.param(TEN, ONE_LOST, GREEDY, ["suite", "t0"], id="greedy: any drop is real"),
        pytest.param([100, 0], [0, 100], GREEDY, ["t0"], id="and a gain does not hide it"),
        pytest.param(TEN, [97] * 10, GREEDY, [], id="not past the threshold"),
        pytest.param(TEN, ONE_LOST, SAMPLED, [], id="one sampled repeat is no evidence"),
        pytest.param(TEN, ONE_LOST, {}, [], id="nor is an unknown temperature"),
        pytest.param(TEN, [0] * 10, SAMPLED, ["suite"], id="but ten drops are"),
        pytest.param([STEADY, SHAKY], [0, 100], GREEDY, [], id="noise in another task"),
        pytest.param([SHAKY] * 9, [[0, 100, 0, 100, 0]] * 9, SAMPLED, [], id="within the band"),
        pytest.param(
            [STEADY, *[SHAKY] * 30], [[0] * 5, *[SHAKY] * 30], SAMPLED, ["t0"], id="one collapses"
        ),
    ],
)
def test_what_fails(gate, before, after, columns, failing):
    result = gate(before, after, columns)
    (arm,) = result.arms
    failed_tasks = [task.task_id for task in arm.tasks if task.failed]
    assert (["suite", *failed_tasks] if arm.failed else failed_tasks) == failing
    assert (result.exit_code, bool(result)) == (int(bool(failing)), not failing)


@pytest.mark.quick
def test_identical_greedy_repeats_are_one_piece_of_evidence(gate):
    variants = {"variant": lambda arm, task, repeat: "" if repeat <= 5 else repeat}
    before = [STEADY + STEADY] * 5 + [STEADY + SHAKY]
    assert gate(before, [[0] * 5, *[STEADY] * 5], GREEDY | variants)
    assert not gate(before, [0, 0, 0, 100, 100, 100], GREEDY | variants)


@pytest.mark.quick
def test_formatting_that_the_baseline_never_had_is_left_out(gate):
    assert gate(TEN, [[100, 0]] * 10, GREEDY, {"variant": lambda a, t, repeat: "x" * (repeat - 1)})


@pytest.mark.quick
def test_formatting_that_moves_every_task_widens_the_band(gate):
    variants = {"variant": lambda arm, task, repeat: repeat}
    before = [[100, 100, 100, 100, 50]] * 30
    assert gate(before, [50] * 30, GREEDY | variants)
    assert not gate(before, [40] * 30, GREEDY | variants)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("after", "now", "reason"),
    [
        (TEN, {"pin_sha256": "2"}, "pin differs in: model settings"),
        (TEN, {"backend": "cuda"}, "pin differs in: back end"),
        (TEN, {"model": "other"}, "pin differs in: model"),
        (TEN, {"temperature": 1}, "temperature"),
        (TEN[1:], {}, "lacks 1 task: t9"),
        (TEN, {"task_sha256": "2"}, "10 tasks changed"),
        (TEN, {"judge_sha256": "2"}, "another judge"),
        ([None] * 2 + TEN[2:], {}, "Too many trials ended in an error: 2 of 10"),
        (TEN, {"model": "", "agent": "reference", "pin_sha256": ""}, "pin differs in: model"),
        ([None] * 10, {}, "Every trial ended in an error"),
        ({"other": TEN}, {}, "no arm like this"),
    ],
)
def test_what_cannot_be_compared(gate, after, now, reason):
    was = GREEDY | dict.fromkeys(["pin_sha256", "backend", "task_sha256", "judge_sha256"], "1")
    result = gate(TEN, after, was, now)
    assert (result.exit_code, reason in " ".join(result.arms[0].reasons)) == (3, True)


@pytest.mark.quick
def test_new_tasks_and_a_few_errors_are_reported_and_do_not_fail(gate):
    (arm,) = gate(TEN, [None, *TEN[1:], 0]).arms
    assert (arm.status, arm.new_tasks, arm.notes) == (
        "passed",
        ["t10"],
        ["Not checked, for errors: t0."],
    )


@pytest.mark.quick
def test_errors_on_the_few_tasks_that_scored_are_too_many(gate):
    assert gate([100] + [0] * 29, [None] + [0] * 29).exit_code == 3


@pytest.mark.quick
def test_a_new_task_for_another_agent_changes_nothing(gate):
    agents = {"agent": lambda arm, task, _: "tools" if task == 10 else "edit"}
    (arm,) = gate(TEN, {"m/tdd": [*TEN, 0]}, GREEDY | agents | {"skills": "tdd"}).arms
    assert (arm.status, arm.changed, arm.against) == ("passed", [], "tdd")


@pytest.mark.quick
def test_more_broken_tasks_are_no_excuse_for_one(gate):
    before = [SHAKY] * 20 + [STEADY] * 180
    for broken in (1, 6, 12):
        assert not gate(before, before[:-broken] + [[0] * 5] * broken, SAMPLED)


@pytest.mark.quick
def test_a_gate_that_could_not_fail_says_so(gate):
    def says_so(*arguments):
        return "Even a score of zero" in " ".join(gate(*arguments).arms[0].notes)

    assert (says_so(TEN[:5], TEN[:5], SAMPLED), says_so(TEN, TEN, SAMPLED)) == (True, False)


@pytest.mark.quick
def test_variants_of_a_sampled_model_only_widen_the_band(gate):
    variants = {"variant": lambda arm, task, repeat: "" if repeat <= 5 else repeat}
    (arm,) = gate([[50] * 5 + STEADY] * 30, [[50] * 5] * 30, SAMPLED | variants).arms
    assert (arm.was, arm.status) == (50, "passed")


@pytest.mark.quick
def test_arms_are_matched_by_what_they_are(gate):
    before, after = {"none": TEN, "tdd": TEN}, {"m/none": TEN, "tdd": ONE_LOST, "new": TEN}
    result = gate(before, after)
    assert [(a.arm, a.status) for a in result.arms] == [("m/none", "passed"), ("tdd", "regression")]
    assert result.notes == ["Not in the baseline: new."]
    assert gate(before, after, arm="none")
    with pytest.raises(skillbench.SkillbenchError, match="It has: none, tdd"):
        gate(before, after, arm="typo")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("limit", "more"),
    [
        ("max_token_growth", {"output_tokens": 150}),
        ("max_time_growth", {"seconds": 3}),
        ("max_call_growth", {"tool_sequence": "read read finish"}),
    ],
)
def test_limits_on_growth(gate, limit, more):
    was = GREEDY | {"output_tokens": 100, "seconds": 2, "tool_sequence": "read finish"}
    assert [gate(TEN, TEN, was, more, **{limit: x}).exit_code for x in (None, 50, 49)] == [0, 0, 1]
    assert gate(TEN, TEN, GREEDY, **{limit: 50}).exit_code == 3


@pytest.mark.quick
def test_the_baseline_has_a_line_for_each_task(gate, tmp_path):
    gate([SHAKY, STEADY], TEN, SAMPLED | {"pin_sha256": "abc"})
    text = (tmp_path / ".bench/baseline.json").read_text()
    assert '\n  "t0": {"scores": [100.0, 0.0, 100.0, 100.0, 0.0], "dead_band": 60.0},\n' in text
    (arm,) = json.loads(text)["arms"]
    assert (arm["dead_band"], arm["setup"]["pin_sha256"]) == (30, "abc")


def test_the_command_names_what_fell_and_text_stays_text(gate, tmp_path):
    name = "<b>|[a](http://x) @all `&\x1b]0;\x07\uffff"
    columns = {
        "task_id": lambda arm, task, _: f"00{task}",
        "task_skills": name,
        "failure_mode": name,
    }
    gate(
        {name: TEN},
        {name: ONE_LOST},
        GREEDY | columns | {"skills_sha256": "1"},
        {"skills_sha256": "2"},
    )
    files = ["--markdown", "a.md", "--junit", "a.xml", "--svg", "a.svg"]
    said = cli(tmp_path, "gate", "new.csv", *files, code=1).stdout
    assert "FAIL 000: 100 to 0" in said
    assert "<b>|[a](http://x)" in said.partition("(skills:")[2]
    assert "baseline: skills." in said
    assert "\x1b" not in said

    html = MarkdownIt().enable("table").render((tmp_path / "a.md").read_text())
    assert [html.count(part) for part in ("<td", "<b>", "<a ", "<code", "@all")] == [6, 0, 0, 0, 0]
    junit, svg = (ElementTree.parse(tmp_path / file).getroot() for file in ("a.xml", "a.svg"))
    assert (junit.get("tests"), junit.get("failures")) == ("11", "2")
    assert junit[0].get("name").startswith("<b>|[a]")
    assert {"90", "regression, baseline 100"} <= set(svg.itertext())


def test_exit_codes(tmp_path):
    (tmp_path / "empty.csv").write_text("task_id,arm,repeat,outcome,score\n")
    (tmp_path / "a.csv").write_text("task_id,arm,repeat,outcome,score\n1e3,none,1,passed,100\n")
    assert "skillbench baseline CSV" in cli(tmp_path, "gate", "a.csv", code=2).stderr
    assert "few or no scored trials" in cli(tmp_path, "baseline", "empty.csv", code=2).stderr
    cli(tmp_path, "baseline", "a.csv")
    result = json.loads(cli(tmp_path, "gate", "a.csv", "--json").stdout)
    assert (result["status"], result["arms"][0]["tasks"][0]["task_id"]) == ("passed", "1e3")
    assert "holds no trials" in cli(tmp_path, "gate", "empty.csv", code=3).stdout
