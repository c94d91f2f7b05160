"""A cached or regraded row is no new evidence."""

import json
import shutil

import pytest

import skillbench
from skillbench import compare, load
from skillbench.analysis.plots import history

from helpers import run

pytestmark = pytest.mark.quick

SCORES = {"none": [[0, 100], [100, 100], [0, 0]], "a": [[100, 0], [100, 100], [100, 0]]}
SHAKY = [0, 100, 100, 100, 100]


def ids(arm, task, repeat):
    return f"{arm}-{task}-{repeat}"


def on_day(folder, day, scores, ran=None, **columns):
    """A run whose trials are copies of those that `ran` on an earlier day, if that is given."""
    facts = {"started_at": f"2026-01-0{ran or day}", "cached": bool(ran), "temperature": 0.7}
    facts["trial_id"] = lambda *trial: f"{ran or day}-{ids(*trial)}"
    return run(folder / f"{day}.csv", scores, **facts | columns)


@pytest.mark.parametrize("columns", [{}, {"trial_id": ""}], ids=["by id", "with no id"])
def test_a_trial_counts_once_across_runs(tmp_path, columns):
    alone = compare(on_day(tmp_path, 1, SCORES, **columns))
    on_day(tmp_path, 2, SCORES, ran=1, **columns)
    assert compare(tmp_path) == alone
    assert list(load(tmp_path)["superseded"]) == [True] * 12 + [False] * 12
    on_day(tmp_path, 3, SCORES, **columns)
    assert [(arm.trials, arm.k) for arm in compare(tmp_path).arms] == [(12, 4)] * 2


def test_an_arm_meets_the_verdicts_of_its_own_run(tmp_path):
    """The tests were mended between the runs, and the cached `none` was graded again."""
    on_day(tmp_path, 1, {"none": [0] * 12, "old": [0] * 12})
    on_day(tmp_path, 2, {"none": [100] * 12, "new": [100] * 12}, ran=1)
    assert {pair.arm: pair.difference for pair in compare(tmp_path).pairs} == {"old": 0, "new": 0}


def test_a_copy_that_could_not_be_graded_leaves_the_verdict(tmp_path):
    on_day(tmp_path, 1, {"none": [100]})
    on_day(tmp_path, 2, {"none": [None]}, ran=1)
    assert list(load(tmp_path)["superseded"]) == [False, True]


def test_a_copied_file_counts_once(tmp_path):
    path = on_day(tmp_path, 1, SCORES, run_id="one")
    assert compare([path, shutil.copy(path, tmp_path / "again.csv")]) == compare(path)


def test_arms_that_share_a_trial_each_count_it_and_say_so(tmp_path):
    scores = {"none": [0, 100], "a": [0, 100]}
    result = compare(on_day(tmp_path, 1, scores, trial_id=lambda arm, task, _: task))
    assert [arm.trials for arm in result.arms] == [2, 2]
    assert "a and none share 2 trials" in " ".join(result.notes)


def test_the_history_has_no_point_for_a_run_of_copies(tmp_path):
    on_day(tmp_path, 1, {"none": [0, 100]})
    on_day(tmp_path, 2, {"none": [0]}, ran=1)
    assert history(compare(tmp_path)) == {}
    on_day(tmp_path, 3, {"none": [100, 100]})
    on_day(tmp_path, 4, {"none": [100, 0]}, ran=3)  # graded again
    (line,) = history(compare(tmp_path)).values()
    assert (list(line["time"].dt.day), list(line["score"])) == ([1, 3], [50, 50])


def test_a_baseline_keeps_one_score_for_each_trial(tmp_path):
    path = on_day(tmp_path, 1, {"a": [[100] * 5]}, trial_id=lambda arm, task, repeat: repeat % 2)
    (arm,) = json.loads(skillbench.baseline(path, root=tmp_path).read_text())["arms"]
    assert arm["tasks"]["t0"]["scores"] == [100, 100]


def test_copies_of_the_baselines_own_trials_are_unchanged(tmp_path):
    def gate(scores, **columns):
        return skillbench.gate(on_day(tmp_path, 2, {"a": scores}, **columns), root=tmp_path)

    before = [SHAKY[task % 5 :] + SHAKY[: task % 5] for task in range(30)]
    skillbench.baseline(on_day(tmp_path, 1, {"a": before}), root=tmp_path)
    worst = [[0]] * 30
    numbers = {"trial_id": lambda arm, task, _: f"1-{ids(arm, task, before[task].index(0) + 1)}"}
    (arm,) = gate(worst, ran=1, **numbers).arms
    assert (arm.status, arm.now, arm.p_value) == ("passed", 80, 1)
    assert gate(worst).exit_code == 1  # the same scores, from trials of its own
    assert gate([[0] * 5] * 30, ran=1).exit_code == 1  # the same trials, graded otherwise
