"""A verdict allows for every earlier chance of one."""

from statistics import NormalDist

import numpy as np
import pytest

from skillbench import compare
from skillbench.analysis.looks import Looks

from helpers import run

pytestmark = pytest.mark.quick

UNSURE = "can't tell yet"


def pair(tmp_path, sitting, none=None, skill=None):
    scores = {"none": none or [0] * 7 + [100] * 13, "a": skill or [100] * 20}
    return compare(run(tmp_path / "a.csv", scores, sitting=sitting)).pairs[0]


@pytest.mark.parametrize(
    "sizes", [(30,), (30, 60), (100, 101, 102), (5, 500), tuple(range(10, 260, 10))]
)
def test_the_looks_together_keep_the_error_rate(sizes):
    steps = np.random.default_rng(0).normal(size=(100_000, len(sizes)))
    z = np.cumsum(steps * np.sqrt(np.diff([0, *sizes])), axis=1) / np.sqrt(sizes)
    levels = [Looks(sizes[:k]).level(0.05) for k in range(1, len(sizes) + 1)]
    bounds = [NormalDist().inv_cdf(1 - level / 2) for level in levels]
    expected = 0.05 - 0.01 / len(sizes)
    assert (np.abs(z) > bounds).any(axis=1).mean() == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    ("sitting", "sittings"),
    [
        pytest.param(lambda *_: "s1", 1, id="one run"),
        pytest.param(lambda arm, task, _: f"s{1 + (task >= 6)}", 2, id="resumed"),
        pytest.param(lambda arm, task, _: f"s{1 + (task >= 5)}", 1, id="too few to count"),
        pytest.param(lambda arm, task, _: "t" if arm == "a" else f"s{task}", 1, id="a cached base"),
    ],
)
def test_only_a_real_chance_of_a_verdict_costs_anything(tmp_path, sitting, sittings):
    found = pair(tmp_path, sitting)
    assert (found.p_value, found.sittings) == (1 / 64, sittings)
    assert (found.verdict, found.low > 0) == (("helps", True) if sittings == 1 else (UNSURE, False))
    assert ("allowing for 2 sittings" in found.summary) == (sittings == 2)


def test_runs_with_other_seeds_are_further_looks_and_exact_reruns_are_not(tmp_path):
    for day, seed in enumerate("1123", start=1):
        run(tmp_path / f"{day}.csv", {"none": [0] * 30, "a": [100] * 30}, sitting=day, seed=seed)
    (found,) = compare(tmp_path).pairs
    assert (found.verdict, found.sittings) == ("helps", 3)


def test_the_tasks_needed_are_for_the_next_look(tmp_path):
    scores = [0, 0, 100, 100, 0] * 8, [100, 100, 0, 100, 0] * 8
    plain, first = (pair(tmp_path, sitting, *scores) for sitting in ("", "s1"))
    assert (plain.low, plain.high) == (first.low, first.high)
    assert 1.3 < first.tasks_needed / plain.tasks_needed < 1.8
