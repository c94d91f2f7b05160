"""The words of a verdict agree with its numbers, and rest on nothing in doubt."""

from itertools import product

import pytest

from skillbench import compare
from skillbench.analysis.tables import tables_of

from helpers import run

pytestmark = pytest.mark.quick

UNSURE = "can't tell yet"


@pytest.fixture
def pair(tmp_path):
    def pair(none, skill, **columns):
        return compare(run(tmp_path / "a.csv", {"none": none, "a": skill}, **columns)).pairs[0]

    return pair


@pytest.mark.parametrize(
    ("none", "skill", "verdict"),
    [
        ([50] * 6, [51] * 6, UNSURE),
        ([50] * 6, [49] * 6, UNSURE),
        ([50] * 10, [70] * 10, "helps"),
        ([70] * 10, [50] * 10, "hurts"),
        ([50] * 30, [55] * 30, "helps"),
        ([0] * 5, [100] * 5, UNSURE),
    ],
)
def test_a_verdict_agrees_with_its_interval(pair, none, skill, verdict):
    found = pair(none, skill)
    assert found.verdict == verdict
    assert (found.low > 0, found.high < 0) == (verdict == "helps", verdict == "hurts")
    assert "+0 to" not in found.summary


def test_the_interval_agrees_after_the_correction_for_several_pairs(tmp_path):
    scores = {"none": [0] * 6, "a": [100] * 6, "b": [0] * 6}
    found = compare(run(tmp_path / "a.csv", scores)).pairs[0]
    assert (found.verdict, found.low) == (UNSURE, 0)


def test_errors_cannot_make_a_winner(pair):
    found = pair([[100, 100, 0, 0, 0]] * 30, [[100, *[None] * 4]] * 30)
    assert (found.verdict, found.low < -20, "120 errors" in found.summary) == (UNSURE, True, True)
    assert pair([[100, None, None]] * 30, [[100, 100, 0]] * 30).verdict == UNSURE
    assert pair([[0, 100]] * 100, [[0, 100, None]] * 100).verdict == UNSURE


@pytest.mark.parametrize(("wins", "verdict"), [(7, UNSURE), (10, "helps")])
def test_a_verdict_stands_only_if_every_outcome_of_the_errors_gives_it(pair, wins, verdict):
    def with_last(none, skill):
        return pair([0] * wins + [none], [100] * wins + [skill]).verdict

    outcomes = {with_last(*scores) for scores in product([0, 100], repeat=2)}
    assert (with_last(None, None), outcomes == {"helps"}) == (verdict, verdict == "helps")


def test_a_stale_task_stands_in_no_verdicts_way(pair):
    none, skill = [0] * 6 + [None] * 3, [100] * 6 + [None] * 3
    assert pair(none, skill, failure_mode="stale task").verdict == "helps"


@pytest.mark.parametrize(("judged", "verdict"), [(20, UNSURE), (8, UNSURE), (1, "helps")])
def test_a_judge_no_better_than_chance_decides_nothing(pair, judged, verdict):
    checks = {"judge_check": lambda arm, task, _: "chance" if task < judged else ""}
    found = pair([0] * 20, [100] * 20, **checks)
    assert (found.verdict, "judge" in found.summary) == (verdict, verdict == UNSURE)


@pytest.mark.parametrize("suspects", [1, 8])
def test_suspect_passes_are_counted_and_named_if_they_decide(tmp_path, suspects):
    def detail(arm, task, _):
        return "suspect: special-cases 1900" if task < suspects else ""

    result = compare(run(tmp_path / "a.csv", {"none": [0] * 10, "a": [100] * 10}, detail=detail))
    assert [arm.suspect_passes for arm in result.arms] == [0, suspects]
    assert ("rests on suspect passes" in result.pairs[0].summary) == (suspects == 8)


def test_passes_that_faced_only_related_tests_are_said_aloud(pair):
    found = pair([0] * 8, [100] * 8, regression_scope="related")
    assert "Only related tests checked 8 of the passes" in found.summary


def test_a_claim_of_no_effect_names_what_is_ruled_out(pair, tmp_path):
    level, tokens = [0, 100] * 15, lambda arm, *_: 900 if arm == "a" else 400
    assert "for no gain above 10 points" in pair(level, level, prompt_tokens=tokens).summary
    assert "no difference above 3 points" in pair(level * 4, level * 4).summary
    columns = {
        "ablated": lambda arm, *_: arm.partition("-without-")[2],
        "variant_of": lambda arm, *_: "" if arm == "set" else "set",
    }
    result = compare(run(tmp_path / "b.csv", {"set": level, "set-without-x": level}, **columns))
    cells = [cell for table in tables_of(result) for row in table.rows for cell in row]
    assert "dead weight (no gain above 10 points)" in cells


@pytest.mark.parametrize(
    ("old", "new"),
    [("AGENTS.md@HEAD~2", "AGENTS.md"), ("x@main~10", "x@main^"), ("x@v9", "x@v10")],
)
def test_an_old_revision_is_paired_with_the_new(tmp_path, old, new):
    scores = {new: [100] * 2 + [0] * 10, "none": [100] * 5 + [0] * 7, old: [100] * 9 + [0] * 3}
    found = compare(run(tmp_path / "a.csv", scores)).pairs[-1]
    assert (found.arm, found.against, found.verdict) == (new, old, "hurts")


def test_an_edited_skill_is_paired_with_its_last_version(tmp_path):
    for day, score in (("1", 0), ("2", 100), ("3", 0)):
        run(tmp_path / f"{day}.csv", {"tdd": [score] * 8}, skills_sha256=day)
    (found,) = compare(tmp_path).pairs
    assert (found.arm, found.against, found.verdict) == ("tdd@3", "tdd@2", "hurts")


@pytest.mark.parametrize(
    ("column", "kind", "clusters"),
    [
        ("edit_sha256", "fix", 3),
        ("output_sha256", "fix", 3),
        ("task_sha256", "written", 3),
        ("output_sha256", "review", 6),
    ],
)
def test_the_same_change_counts_once(pair, column, kind, clusters):
    columns = {column: lambda arm, task, _: f"hash{task % 3}", "commit": lambda arm, task, _: task}
    found = pair([0] * 6, [100] * 6, kind=kind, **columns)
    assert (found.clusters, found.verdict) == (clusters, UNSURE if clusters == 3 else "helps")


@pytest.mark.parametrize("miner", ["mutate", "replay"])
def test_the_same_short_reply_does_not_join_two_tasks(pair, miner):
    columns = {"cluster": lambda arm, task, _: task, "output_sha256": lambda arm, *_: arm}
    assert pair([0] * 6, [100] * 6, kind="fix", miner=miner, **columns).clusters == 6


def test_mutants_are_clustered_by_function_and_named_in_the_verdict(pair):
    columns = {
        "miner": lambda arm, task, _: ["", "replay", "revert", *["mutate"] * 12][task],
        "cluster": lambda arm, task, _: f"a.py::f{task // 3}" if task > 2 else "",
        "commit": lambda arm, task, _: "head" if task else "",
    }
    found = pair([0] * 15, [100] * 15, **columns)
    assert (found.clusters, found.mix) == (6, {"mutant": 12, "commit": 2, "task": 1})
    assert "on 12 mutants, 2 commits and 1 other task (" in found.summary


@pytest.mark.parametrize(("on_commits", "is_said"), [([0] * 10, True), ([100] * 9 + [0], False)])
def test_commits_and_mutants_that_clearly_disagree_are_named(tmp_path, on_commits, is_said):
    miner = {"miner": lambda arm, task, _: "replay" if task < 10 else "mutate"}
    scores = {"none": [100] * 10 + [0] * 60, "a": on_commits + [100, 0, 0, 0] * 15}
    result = compare(run(tmp_path / "a.csv", scores, **miner))
    assert ("+25.0 on mutants, -100.0 on commits" in " ".join(result.warnings)) == is_said
    assert bool(result.pairs[0].disagreement) == is_said


def test_the_models_of_a_run_meet_each_other(tmp_path):
    scores = {"small": [0] * 8, "large": [100] * 8}
    (found,) = compare(run(tmp_path / "a.csv", scores, model=lambda arm, *_: arm, skills="")).pairs
    assert (found.verdict, found.differs_in) == ("hurts", ("model",))
    assert found.summary.startswith("small is worse: -100.0 points against large on 8 tasks (")


def test_what_is_left_out_is_counted(tmp_path):
    run(tmp_path / "a.csv", {"none": [100] * 7, "a": [100] * 9})
    run(tmp_path / "noise.csv", {"a": [[100, 0]] * 9}, variant=lambda a, t, r: "x" * (r - 1))
    notes = " ".join(compare(tmp_path).notes)
    assert "Left out: 9 trials in formatting" in notes
    assert "Left out of a against none: 2 tasks" in notes
