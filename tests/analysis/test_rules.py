"""Verdicts and the gate on rules, skills' pickup and costs."""

import json

import pytest
from click.testing import CliRunner

import skillbench
from skillbench.cli import main

from helpers import run

pytestmark = pytest.mark.quick

ALWAYS, NEVER = "1" * 12, "0" * 12


def ruled(path, results, version="v1", **columns):
    """`results` has, by rule and arm, a mark for each task: 1, 0, ?, or - if it didn't apply."""

    def checks(arm, task, _repeat):
        marks = {rule: arms[arm][task] for rule, arms in results.items()}
        values = {"1": True, "0": False, "?": None}
        return json.dumps({rule: values[mark] for rule, mark in marks.items() if mark != "-"})

    scores = {arm: [100] * len(marks) for arm, marks in next(iter(results.values())).items()}
    rules = json.dumps(dict.fromkeys(results, version))
    return run(path, scores, checks=checks, rules=rules, **columns)


def printed(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stdout


def test_each_rule_gets_a_verdict_where_the_scores_are_level(tmp_path):
    results = {
        "small diff": {"none": ALWAYS, "tdd": ALWAYS},
        "adds a test": {"none": "110000000000", "tdd": "111111111110"},
        "no <b>except": {"none": NEVER, "tdd": NEVER},
        "rare": {"none": "1" + "-" * 11, "tdd": "1" + "-" * 11},
        "reads first": {"none": "?" * 12, "tdd": "?" * 12},
    }
    csv = ruled(tmp_path / "a.csv", results)
    caused, anyway, ignored, rare, unknown, score = printed("compare", csv).splitlines()[:6]
    assert caused.startswith(
        '"adds a test": tdd causes it. Followed in 11 of 12 with tdd, and in 2'
    )
    assert anyway.startswith('"small diff": followed anyway.')
    assert ignored.startswith('"no <b>except": ignored. Followed in 0 of 12')
    assert rare.startswith('"rare": can\'t tell yet.')
    assert (unknown[:7], score[:14]) == ("Unknown", "Can't tell yet")
    assert skillbench.compare(csv).moves == []
    page = skillbench.report(csv, out=tmp_path / "report.html", traces=False).read_text()
    assert ("11 of 12" in page, "<b>" in page) == (True, False)


def test_only_rules_that_could_give_a_verdict_share_the_chance_of_a_false_one(tmp_path):
    def verdict(other):
        results = {"a": {"none": NEVER, "tdd": "111111000000"}, "b": other}
        return skillbench.compare(ruled(tmp_path / "a.csv", results)).rule_pairs[0].verdict

    assert verdict({"none": NEVER, "tdd": "111000000000"}) == "caused"
    assert verdict({"none": "000111000000", "tdd": "111000000000"}) == "can't tell yet"


def test_a_placebo_is_never_said_to_cause_or_ignore_a_rule(tmp_path):
    results = {"a": {"none": NEVER, "tdd": ALWAYS, "placebo": NEVER}}
    csv = ruled(tmp_path / "a.csv", results, variant_of=lambda arm, *_: "tdd" * (arm == "placebo"))
    assert {(p.arm, p.against): p.verdict for p in skillbench.compare(csv).rule_pairs} == {
        ("tdd", "none"): "caused",
        ("tdd", "placebo"): "caused",
        ("placebo", "none"): "can't tell yet",
    }


@pytest.mark.parametrize(("none", "placebo"), [(NEVER, ALWAYS), (ALWAYS, NEVER)])
def test_a_skill_is_the_cause_only_if_it_beats_both_controls(tmp_path, none, placebo):
    results = {"a": {"none": none, "tdd": ALWAYS, "placebo": placebo}}
    csv = ruled(tmp_path / "a.csv", results, variant_of=lambda arm, *_: "tdd" * (arm == "placebo"))
    verdicts = {p.verdict for p in skillbench.compare(csv).rule_pairs if p.arm == "tdd"}
    assert ("followed more" in verdicts, "caused" in verdicts) == (True, False)


def test_a_skill_that_was_seldom_loaded_is_not_said_to_be_ignored(tmp_path):
    csv = ruled(
        tmp_path / "a.csv",
        {"a": {"none": NEVER, "tdd": NEVER}},
        skill_in=lambda arm, *_: "catalog" * (arm == "tdd"),
        skills_loaded=lambda arm, task, _: "tdd" * (arm == "tdd" and task == 0),
    )
    (pair,) = skillbench.compare(csv).rule_pairs
    assert pair.verdict == "can't tell yet"
    assert pair.summary.endswith("No skill was loaded in 11 trials.")


def test_a_difference_says_so_if_it_covers_fewer_tasks_than_the_tallies(tmp_path):
    results = {"a": {"none": "111111000000", "tdd": "111111------"}}
    (pair,) = skillbench.compare(ruled(tmp_path / "a.csv", results)).rule_pairs
    assert "6 of 12 with none (+0 points on the 6 tasks where both applied" in pair.summary


def test_two_versions_of_a_rule_are_not_paired(tmp_path):
    old = ruled(tmp_path / "1.csv", {"a": {"none": NEVER}})
    new = ruled(tmp_path / "2.csv", {"a": {"tdd": ALWAYS}}, "v2")
    result = skillbench.compare([old, new])
    assert (result.rule_pairs, [rule.arm for rule in result.rules]) == ([], ["tdd"])
    assert any("regrade" in warning for warning in result.warnings)


def test_sections_are_ranked_by_the_rules_that_they_cause(tmp_path):
    results = {"a": {"s": "1" * 30, "s-without-idle": "1" * 30, "s-without-vital": "0" * 30}}
    csv = ruled(
        tmp_path / "a.csv",
        results,
        ablated=lambda arm, *_: arm.partition("-without-")[2],
        variant_of=lambda arm, *_: "s" * (arm != "s"),
        prompt_tokens=lambda arm, *_: {"s": 100, "s-without-idle": 30}.get(arm, 90),
    )
    found = [(p.skill, p.standing, p.rules, p.tokens) for p in skillbench.compare(csv).ablation]
    assert found == [("vital", "load-bearing", {"a": 100}, 10), ("idle", "dead weight", {}, 70)]


def test_costs_get_verdicts_but_seconds_only_from_one_sitting(tmp_path):
    def costs(sitting):
        csv = run(
            tmp_path / "a.csv",
            {"none": [0] * 12, "a": [0] * 12},
            prompt_tokens=lambda arm, task, _: 100 + 50 * (arm == "a") + task,
            seconds=lambda arm, task, _: 10 + (arm == "a") * (-1) ** task / 100,
            sitting=sitting,
        )
        return [(pair.cost, pair.verdict) for pair in skillbench.compare(csv).costs]

    assert costs(lambda arm, *_: arm) == [("tokens", "more")]
    assert costs("one") == [("tokens", "more"), ("seconds", "no difference")]
    assert "a takes 47% more tokens (+50 to " in printed("compare", tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("before", "after", "temperature", "status"),
    [
        (ALWAYS, NEVER, 0.7, "regression"),
        (ALWAYS, "111111000000", 0.7, "regression"),
        (ALWAYS, "111111111000", 0.7, "passed"),
        (ALWAYS, "111111111110", 0, "passed"),
        (NEVER, ALWAYS, 0.7, "passed"),
        ("111", "000", 0, "regression"),
        ("111", "000", 0.7, "not comparable"),
        ("11-", "00-", 0, "passed"),
        ("11110", "00001", 0, "not comparable"),  # the one that rose shows that there is noise
    ],
)
def test_the_gate_fails_on_a_rule_that_fell(tmp_path, before, after, temperature, status):
    old, new = (
        ruled(tmp_path / name, {"changelog": {"tdd": marks}}, temperature=temperature)
        for name, marks in (("old.csv", before), ("new.csv", after))
    )
    skillbench.baseline(old, root=tmp_path)
    result = skillbench.gate(new, root=tmp_path)
    assert result.status == status
    named = "Rule changelog: followed in" in " ".join(result.arms[0].reasons)
    assert named == (status != "passed")


def test_the_gate_is_undecided_on_a_rule_that_it_can_no_longer_see(tmp_path):
    def gated(marks):
        new = ruled(tmp_path / "new.csv", {"a": {"tdd": marks}, "b": {"tdd": "?" * 12}})
        return skillbench.gate(new, root=tmp_path).arms[0]

    old = ruled(tmp_path / "old.csv", {"a": {"tdd": ALWAYS}, "b": {"tdd": "?" * 12}})
    skillbench.baseline(old, root=tmp_path)
    assert gated("1" + "?" * 11).reasons[0].startswith('Most trials no longer show "a".')
    mostly_seen = gated("1" * 10 + "??")
    assert mostly_seen.status == "passed"
    assert "Not checked, since no trial shows it: b." in mostly_seen.notes


def test_a_rule_cannot_be_edited_or_deleted_to_pass_the_gate(tmp_path):
    skillbench.baseline(ruled(tmp_path / "old.csv", {"a": {"tdd": ALWAYS}}), root=tmp_path)
    edited = ruled(tmp_path / "new.csv", {"a": {"tdd": ALWAYS}}, "v2")
    for csv in (edited, run(tmp_path / "bare.csv", {"tdd": [100] * 12})):
        assert (
            'Rules changed, or are gone: "a"'
            in skillbench.gate(csv, root=tmp_path).arms[0].reasons[0]
        )


def test_the_gate_fails_on_a_skill_that_is_no_longer_loaded(tmp_path):
    def loading(name, skills, offered="tdd;plan", skill_in="catalog"):
        columns = {"skill_in": skill_in, "skills_offered": offered, "skills_loaded": skills}
        meant = lambda arm, task, _: "tdd" if task < 8 else "plan"  # noqa: E731
        return run(tmp_path / name, {"set": [100] * 16}, task_skills=meant, **columns)

    skillbench.baseline(loading("old.csv", "tdd;plan"), root=tmp_path)
    for offered in ("tdd;plan", "plan"):
        (arm,) = skillbench.gate(loading("new.csv", "plan", offered), root=tmp_path).arms
        assert arm.status == "regression"
        assert arm.reasons == ["Pickup of tdd: loaded in 100%, now 0%."]
    assert skillbench.gate(loading("forced.csv", "tdd;plan", skill_in="system"), root=tmp_path)


def test_the_gate_names_a_tasks_check_that_fell(tmp_path):
    old = run(tmp_path / "old.csv", {"a": [100]}, temperature=0, checks='{"changelog": true}')
    new = run(tmp_path / "new.csv", {"a": [0]}, temperature=0, checks='{"changelog": false}')
    accepted = skillbench.baseline(old, root=tmp_path)
    assert "changelog: passed in 100%, now 0%" in printed("gate", new, "--baseline", accepted)
