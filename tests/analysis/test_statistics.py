"""Our statistics against brute force, and against SciPy's."""

from itertools import combinations, product
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from skillbench.analysis.statistics import (
    Differences,
    NullDistribution,
    holm,
    p_of_each,
    p_of_sum,
    reshuffled,
)

pytestmark = pytest.mark.quick

SCORES = st.sampled_from([0, 25, 100 / 3, 50, 100])


def differences(changes):
    return Differences.of(changes, range(len(changes)), span=100)


def interval(found):
    return found.interval(found.p_value < 0.05)


@settings(max_examples=40)
@given(st.lists(st.builds(lambda a, b: a - b, SCORES, SCORES), min_size=1, max_size=8))
def test_the_p_value_counts_every_choice_of_signs(changes):
    sums = [np.dot(signs, changes) for signs in product([1, -1], repeat=len(changes))]
    expected = fmean(abs(total) >= abs(sum(changes)) - 1e-6 for total in sums)
    assert differences(changes).p_value == pytest.approx(expected)


@pytest.mark.parametrize("size", [30, 3000])
def test_many_tasks_agree_with_scipy(size):
    wins = size // 2 + int(size**0.5)
    expected = stats.binomtest(wins, size).pvalue
    assert differences([100] * wins + [-100] * (size - wins)).p_value == pytest.approx(expected)
    changes = np.random.default_rng(0).normal(40 / size**0.5, 20, size)
    expected = stats.ttest_1samp(changes, 0).pvalue
    assert differences(changes).p_value == pytest.approx(expected, abs=0.005)


@settings(max_examples=25)
@given(st.lists(st.lists(SCORES, min_size=2, max_size=4), min_size=1, max_size=3))
def test_the_gates_test_counts_every_reshuffle(tasks):
    def changes(scores):
        for chosen in combinations(range(len(scores)), size := len(scores) // 2):
            own = sum(scores[index] for index in chosen)
            yield own / size - (sum(scores) - own) / (len(scores) - size)

    options = [list(changes(scores)) for scores in tasks]
    observed, worlds = [own[0] for own in options], list(product(*options))
    nulls = [reshuffled(tuple(sorted(scores)), len(scores) // 2) for scores in tasks]
    expected = fmean(sum(world) <= sum(observed) + 1e-6 for world in worlds)
    assert p_of_sum(nulls, observed) == pytest.approx(expected)


def test_simes_rule_agrees_with_scipy_where_every_p_value_can_occur():
    uniform = NullDistribution(tuple(range(1, 101)), (0.01,) * 100)
    observed = [1, 40, 2, 2, 90]
    expected = stats.false_discovery_control([value / 100 for value in observed])
    assert p_of_each([uniform] * 5, observed) == pytest.approx(list(expected))
    steady = NullDistribution((0,), (1,))
    assert p_of_each([uniform, steady], [1, 0]) == pytest.approx([0.01, 1])


@pytest.mark.parametrize(("tasks", "share"), list(product([10, 30], [0.05, 0.1, 0.5, 0.9])))
def test_the_interval_covers_an_effect_that_few_tasks_hold(tasks, share):
    def covers(wins):
        low, high = interval(differences([100] * wins + [0] * (tasks - wins)))
        return low <= 100 * share <= high

    assert sum(stats.binom.pmf(w, tasks, share) for w in range(tasks + 1) if covers(w)) >= 0.93


def test_partial_changes_need_no_padding():
    changes = np.random.default_rng(0).choice([-50, -25, 0, 25, 50], 80)
    expected = stats.ttest_1samp(changes, 0).confidence_interval()
    assert interval(differences(changes)) == pytest.approx(tuple(expected), abs=0.05)


@pytest.mark.parametrize("noise", [0, 10, 20])
def test_the_interval_covers_rare_whole_changes_among_partial_ones(noise):
    random = np.random.default_rng(0)
    suites = np.where(random.random((600, 60)) < 0.045, 100, random.normal(0, noise, (600, 60)))
    ends = [differences(suite).interval(is_significant=False) for suite in suites]
    assert fmean(low <= 4.5 <= high for low, high in ends) >= 0.93


def test_the_interval_narrows_to_the_textbook_one():
    changes = np.random.default_rng(0).choice([-100, 0, 100], 2000, p=[0.2, 0.5, 0.3])
    expected = stats.ttest_1samp(changes, 0).confidence_interval()
    assert interval(differences(changes)) == pytest.approx(tuple(expected), abs=0.05)


@pytest.mark.parametrize("shift", [0, -1])
def test_the_interval_covers_skewed_differences_with_no_bounds(shift):
    suites = np.random.default_rng(0).lognormal(0, 1, (150, 10)) + shift
    ends = [interval(Differences.of(suite, range(10))) for suite in suites]
    assert fmean(low <= np.exp(0.5) + shift <= high for low, high in ends) >= 0.93


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
