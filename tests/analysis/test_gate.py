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
        pytest.param([*[STEADY] * 9, SHAKY], ONE_LOST, GREEDY, [], id="noise in another task"),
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
    result = gate(TEN, [[100, 0]] * 10, GREEDY, {"variant": lambda a, t, r: "x" * (r - 1)})
    assert result
    assert "Left out: 10 trials in variants" in result.notes[0]
    assert "10 did not pass" in result.notes[0]


@pytest.mark.quick
def test_what_a_harness_chose_to_send_to_an_endpoint_is_no_change_of_pin(gate):
    harness = GREEDY | {"pinned": "false", "agent_version": "1", "max_tokens": 32000}
    assert gate(TEN, TEN, harness, {"max_tokens": lambda a, task, r: 32000 if task else 20000})


@pytest.mark.quick
def test_formatting_that_moves_every_task_widens_the_band(gate):
    variants = {"variant": lambda arm, task, repeat: repeat}
    before = [[100, 100, 100, 100, 50]] * 30
    codes = [gate(before, [now] * 30, GREEDY | variants).exit_code for now in (75, 50, 40)]
    assert codes == [0, 3, 1]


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
    (arm,) = gate([0, *TEN[1:]], [None, *TEN[1:], 0]).arms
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


@pytest.mark.quick
@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        pytest.param(TEN[:5], [0] * 5, 3, id="five tasks can't show it"),
        pytest.param(TEN[:5], ONE_LOST[:5], 3, id="nor any smaller fall"),
        pytest.param(TEN[:5], TEN[:5], 0, id="but they did not fall"),
        pytest.param(TEN, [0] * 5 + TEN[:5], 3, id="half are lost"),
        pytest.param(TEN[:6] + [0] * 24, [100] + [0] * 29, 3, id="most of a low score"),
        pytest.param([[0, *TEN[:4]]] * 30, [[0] * 5] * 30, 1, id="one bad repeat is no excuse"),
        pytest.param([[85, *TEN[:4]]] * 30, [[85] * 5] * 30, 1, id="for a lasting fall"),
        pytest.param([[0, *TEN[:4]]] * 30, [0] * 30, 3, id="one repeat can't show that"),
        pytest.param([[0, *TEN[:4]]] * 30, [[0, 0, *TEN[:3]]] * 30, 0, id="two bad repeats"),
        pytest.param([[0, *TEN * 2], *[TEN] * 40], [[0] * 20, *[TEN] * 40], 1, id="in one task"),
    ],
)
def test_a_large_fall_never_passes(gate, before, after, code):
    result = gate(before, after, SAMPLED)
    assert result.exit_code == code
    assert ("skillbench noise" in " ".join(result.arms[0].reasons)) == (code == 3)


@pytest.mark.quick
def test_an_unchanged_greedy_run_passes_though_other_formatting_did_better(gate):
    variants = GREEDY | {"variant": lambda arm, task, repeat: "x" * (repeat - 1)}
    before = [[0, 0, 100, 100, 100, 100]] * 8
    assert all(gate(before, [before[0][:repeats]] * 8, variants) for repeats in (1, 2, 3, 6))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("before", "after", "columns", "code"),
    [
        pytest.param(TEN, [None, *TEN[1:]], GREEDY, 3, id="it could hide a drop"),
        pytest.param(TEN, [None, *ONE_LOST[:9]], GREEDY, 1, id="another task fell"),
        pytest.param([STEADY] * 10, [[None, *TEN[:4]], *[STEADY] * 9], SAMPLED, 0, id="harmless"),
        pytest.param(
            [STEADY] * 9, [[None, None, 0, 0, 0], *[STEADY] * 8], SAMPLED, 3, id="or make one"
        ),
    ],
)
def test_errors_decide_nothing(gate, before, after, columns, code):
    assert gate(before, after, columns).exit_code == code


@pytest.mark.quick
def test_errors_cannot_raise_a_baseline(gate):
    with pytest.raises(skillbench.SkillbenchError, match="20 errors could skew"):
        gate([[100, 100, 100, None, None]] * 10, [SHAKY] * 10, SAMPLED)


@pytest.mark.quick
def test_a_command_that_always_fails_is_no_regression(gate):
    result = gate(TEN, [0] * 10, GREEDY, {"failure_mode": "agent command failed", "detail": "429"})
    assert (result.exit_code, "429" in result.arms[0].reasons[0]) == (3, True)


@pytest.mark.quick
def test_a_judge_no_better_than_chance_decides_nothing(gate, tmp_path):
    judged = GREEDY | {"judge_check": lambda arm, task, _: "chance" if task == 0 else ""}
    runs = (ONE_LOST[::-1], ONE_LOST, TEN)
    codes = [gate(TEN, after, judged, junit=tmp_path / "a.xml").exit_code for after in runs]
    assert codes == [1, 3, 3]
    assert ElementTree.parse(tmp_path / "a.xml").getroot().get("errors") == "1"
    assert gate(TEN, TEN, GREEDY | {"judge_check": "unchecked"})


@pytest.mark.quick
def test_passes_that_prove_less_are_said_aloud(gate):
    def notes(before, **now):
        return " ".join(gate(before, TEN, GREEDY, now).arms[0].notes)

    def detail(arm, task, repeat):
        return "suspect: special-cases 1900" if task == 0 else ""

    assert "game the tests: 1, in t0. The result rests on them" in notes(TEN, detail=detail)
    assert notes(ONE_LOST, detail=detail).endswith("game the tests: 1, in t0.")
    assert "Only related tests checked 10 of" in notes(TEN, regression_scope="related")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("AGENTS.md@HEAD~2", "AGENTS.md", 1),
        ("tdd@v9", "tdd@v10", 1),
        ("tdd@old", "tdd@new", 1),
        ("old.md", "new.md", 3),
    ],
)
def test_a_baseline_is_not_held_to_its_own_trials(tmp_path, old, new, code):
    csv = run(tmp_path / "a.csv", {"none": TEN, old: TEN, new: ONE_LOST}, **GREEDY)
    skillbench.baseline(csv, arm=old, root=tmp_path)
    assert skillbench.gate(csv, root=tmp_path).exit_code == code


@pytest.mark.quick
def test_gating_the_baselines_own_run_says_that_nothing_was_tested(tmp_path):
    own, later = (run(tmp_path / f"{n}.csv", {"none": TEN}, run_id=n, **GREEDY) for n in "ab")
    skillbench.baseline(own, root=tmp_path)
    assert "nothing was tested" in skillbench.gate(own, root=tmp_path).notes[0]
    assert skillbench.gate(later, root=tmp_path).notes == []


@pytest.mark.quick
def test_recording_one_arm_keeps_the_others(gate, tmp_path):
    gate({"none": TEN, "tdd": TEN}, {"none": [0] * 10, "m/tdd": ONE_LOST}, now={"skills": "tdd"})
    path = skillbench.baseline(tmp_path / "new.csv", arm="m/tdd", root=tmp_path)
    arms = json.loads(path.read_text())["arms"]
    scores = {arm["arm"]: arm["tasks"]["t0"]["scores"] for arm in arms}
    assert scores == {"none": [100], "m/tdd": [0]}


@pytest.mark.quick
@pytest.mark.parametrize(("old", "new"), [('"t1"', '"t0"'), ('"arm": "none"', '"arm": "t0"')])
def test_a_name_that_is_twice_in_the_baseline_is_refused(gate, tmp_path, old, new):
    gate({"none": TEN, "t0": TEN}, TEN)
    path = tmp_path / ".bench/baseline.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(skillbench.SkillbenchError, match="t0 twice"):
        skillbench.gate(tmp_path / "new.csv", root=tmp_path)
    skillbench.baseline(tmp_path / "new.csv", root=tmp_path)
    assert skillbench.gate(tmp_path / "new.csv", root=tmp_path)


@pytest.mark.quick
def test_tasks_that_were_never_graded_cannot_pass(gate):
    ungraded = {"outcome": lambda arm, task, repeat: "passed" if task < 2 else "ungraded"}
    result = gate(TEN, TEN, GREEDY, ungraded)
    assert result.exit_code == 3
    assert "got no score: t2" in result.arms[0].reasons[0]


MUTANTS = SAMPLED | {"miner": "mutate", "cluster": lambda arm, task, _: f"a.py::f{task}"}
HALF, LESS, MORE = [100, 0] * 3, [100, 0, 100, 0, 0, 0], [100, 0, 100, 0, 100, 100]
STEADY_FALL = [[100] * 6, MORE, *[LESS] * 16, *[HALF] * 22]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("after", "columns", "code"),
    [
        pytest.param([[0] * 6, MORE, *[HALF] * 38], {}, 0, id="one falls and one rises"),
        pytest.param(STEADY_FALL, {}, 1, id="a steady fall"),
        pytest.param(STEADY_FALL, {"cluster": "f"}, 0, id="in one cluster"),
        pytest.param([[0, 0, 0]] * 40, {}, 1, id="with fewer repeats"),
    ],
)
def test_mutants_that_move_both_ways_are_judged_together(gate, after, columns, code):
    before = [[100] * 6, *[HALF, HALF[::-1]] * 19, HALF]
    assert gate(before, after, MUTANTS | columns).exit_code == code


@pytest.mark.quick
@pytest.mark.parametrize("repeats", [1, 6], ids=["greedy", "sampled"])
@pytest.mark.parametrize(
    ("first", "fallen", "risen", "code"),
    [
        pytest.param("replay", 1, 0, 1, id="a commit falls and nothing else moves"),
        pytest.param("replay", 5, 3, 0, id="a harmless edit"),
        pytest.param("", 5, 3, 1, id="a hand-written task is no sample"),
        pytest.param("replay", 14, 3, 1, id="a harmful edit"),
    ],
)
def test_an_edit_that_moves_tasks_at_random_is_no_regression(
    gate, repeats, first, fallen, risen, code
):
    before = [100] * 20 + [0] * 20
    after = [0] * fallen + [100] * (20 - fallen + risen) + [0] * (20 - risen)
    columns = MUTANTS | (GREEDY if repeats == 1 else SAMPLED)
    columns["miner"] = lambda arm, task, _: "mutate" if task else first
    sides = ([[score] * repeats for score in side] for side in (before, after))
    assert gate(*sides, columns).exit_code == code


@pytest.mark.quick
@pytest.mark.parametrize(("fallen", "code"), [(9, 0), (17, 1)])
def test_fewer_repeats_make_no_regression_of_tasks_that_move_both_ways(gate, fallen, code):
    before = [[100] * 6] * 40 + [[0] * 6] * 40
    after = [[0] * 3] * fallen + [[100] * 3] * (45 - fallen) + [[0] * 3] * 35
    assert gate(before, after, MUTANTS | SAMPLED).exit_code == code


@pytest.mark.quick
def test_a_baselines_unlucky_repeat_excuses_no_steady_fall_of_mutants(gate):
    before = [HALF] * 26 + [HALF[::-1]] * 14
    (arm,) = gate(before, [MORE, *[LESS] * 14, *before[15:]], MUTANTS).arms
    assert (arm.status, arm.allowed) == ("regression", 3)


@pytest.mark.quick
def test_only_a_few_fallen_mutants_are_listed(gate, tmp_path):
    gate([HALF] * 40, [[0] * 6] * 40, MUTANTS, markdown=tmp_path / "a.md")
    text = (tmp_path / "a.md").read_text()
    assert ("on 40 mutants" in text, text.count("\n| t"), "and 35 more" in text) == (True, 5, True)


@pytest.mark.quick
@pytest.mark.parametrize(("none", "code"), [(TEN, 1), (ONE_LOST, 3)])
def test_an_arm_that_has_not_moved_takes_no_share_of_the_error_rate(gate, none, code):
    before, after = {"none": TEN, "tdd": TEN}, {"none": none, "tdd": [0] * 6 + TEN[:4]}
    assert gate(before, after, SAMPLED).exit_code == code


@pytest.mark.quick
@pytest.mark.parametrize(("gates", "code"), [(1, 1), (2, 3)])
def test_gates_share_the_error_rate(gate, gates, code):
    assert gate(TEN, [0] * 6 + TEN[:4], SAMPLED, gates=gates).exit_code == code
