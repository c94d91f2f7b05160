"""The one comparison, on a metric that is neither the score nor `fix_bits`."""

import numpy as np
import pytest
from scipy import stats

from skillbench import load
from skillbench.analysis.arms import group_arms
from skillbench.analysis.metrics import (
    SECONDS,
    PairedTasks,
    TaskValues,
    change_by_task,
    compare_pairs,
    overall_change,
)

from helpers import run

pytestmark = pytest.mark.quick

BEFORE, AFTER = [10, 12, 9, 30, 14, 8, 11, 20], [8, 11, 9, 22, 15, 5, 7, 18]


def test_seconds_are_paired_with_an_exact_test(tmp_path):
    seconds = {"none": BEFORE, "a": AFTER}
    scores = dict.fromkeys(seconds, [0] * 8)
    path = run(tmp_path / "a.csv", scores, seconds=lambda arm, task, _: seconds[arm][task])
    base, arm = group_arms(load(path))
    (pair,) = compare_pairs([PairedTasks(SECONDS, arm, base)])
    changes = np.subtract(AFTER, BEFORE)
    exact = stats.permutation_test([changes], np.mean, permutation_type="samples")
    assert (pair.wins, pair.losses, pair.ties, pair.difference) == (6, 1, 1, changes.mean())
    assert pair.p_value == pytest.approx(exact.pvalue)
    low, high = stats.ttest_rel(AFTER, BEFORE).confidence_interval()
    assert pair.low < low < high <= pair.high + 1e-9


@pytest.mark.parametrize(
    ("after", "allowed", "clusters", "p_value", "failed"),
    [
        pytest.param(12, 1, 8, 2**-8, True, id="slower"),
        pytest.param(12, 2, 8, 2**-8, False, id="within what is allowed"),
        pytest.param(12, 1, 2, 2**-2, False, id="too few clusters"),
        pytest.param(8, 1, 8, 1, False, id="faster"),
    ],
)
def test_a_rise_in_seconds_fails(after, allowed, clusters, p_value, failed):
    tasks = [TaskValues([10], [after], cluster=str(task % clusters)) for task in range(8)]
    change = overall_change(SECONDS, tasks, allowed, alpha=0.025)
    assert (change.was, change.now, change.failed) == (10, after, failed)
    assert change.p_value == pytest.approx(p_value)


def test_one_task_can_fail_by_itself():
    tasks = [TaskValues([10] * 5, [after] * 5, cluster=str(after)) for after in (20, 10, 5)]
    changes = change_by_task(SECONDS, tasks, allowed=[1] * 3, alpha=0.02)
    assert [change.failed for change in changes] == [True, False, False]
