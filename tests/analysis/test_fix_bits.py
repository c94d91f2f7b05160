"""`fix_bits` in comparisons and at the gate."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy

import skillbench
from skillbench import SkillbenchError, compare

from helpers import cli, run

BITS = [0.3 + task / 10 for task in range(12)]


def measured(path, bits, scores=None, **columns):
    """`bits` is by arm and task. With no `scores`, it is a run of the quick mode."""
    columns = {"fix_bits": lambda arm, task, _: bits[arm][task], "temperature": 0} | columns
    if scores is None:
        scores, columns["outcome"] = {arm: [None] * len(bits[arm]) for arm in bits}, "ungraded"
    return run(path, scores, **columns)


def times(factor):
    return [round(bits * factor, 4) for bits in BITS]


def test_a_quick_run_compares_by_itself(tmp_path):
    path = measured(tmp_path / "a.csv", {"none": BITS, "a": times(0.9)})
    result = json.loads(cli(tmp_path, "compare", path, "--json").stdout)
    (pair,), expected = result["fix_bits"], scipy.stats.ttest_rel(times(0.9), BITS)
    assert (pair["direction"], pair["wins"], pair["p_value"]) == (
        "lower",
        12,
        pytest.approx(2**-11),
    )
    low, high = expected.confidence_interval()
    assert (pair["low"] < low, pair["high"]) == (True, pytest.approx(high))
    assert [(a["errors"], a["pass_rate"], a["failure_modes"]) for a in result["arms"]] == [
        (0, None, {})
    ] * 2
    assert (result["pairs"], "Nothing" in " ".join(result["notes"])) == ([], False)
    page = skillbench.report(path, out=tmp_path / "a.html").read_text()
    assert "By the proxy, a finds the true fix more likely: -0.085 bits a byte" in page
    assert "Task by arm" not in page


@pytest.mark.quick
def test_the_columns_keep_their_order(tmp_path):
    result = compare(measured(tmp_path / "a.csv", {"none": BITS, "a": times(0.9)}))
    assert list(result.to_frame("fix_bits")) == list(result.to_json()["fix_bits"][0])
    assert " ".join(result.to_frame("fix_bits")) == (
        "arm against tasks clusters was now difference low high wins losses ties differs_in "
        "p_value p_adjusted direction summary mix sittings"
    )
    assert " ".join(result.to_frame("pairs")) == (
        "arm against tasks clusters wins losses ties difference low high p_value p_adjusted "
        "detectable tasks_needed token_growth time_growth differs_in habits verdict summary "
        "mix sittings disagreement"
    )


@pytest.mark.quick
def test_the_smallest_differences_keep_their_exact_p(tmp_path):
    changes = np.random.default_rng(0).integers(-9, 15, 12) / 10_000
    path = measured(tmp_path / "a.csv", {"none": BITS, "a": (BITS + changes).round(4)})
    expected = scipy.stats.permutation_test([changes], np.mean, permutation_type="samples")
    assert compare(path).fix_bits[0].p_value == pytest.approx(expected.pvalue)


@pytest.mark.quick
@pytest.mark.parametrize(("size", "p_value", "has_interval"), [(4, 0.25, True), (12, 1, False)])
def test_tasks_of_one_commit_are_one_piece_of_evidence(tmp_path, size, p_value, has_interval):
    bits, commits = {"none": BITS, "a": times(2)}, lambda arm, task, _: task // size
    (pair,) = compare(measured(tmp_path / "a.csv", bits, commit=commits)).fix_bits
    assert (pair.p_value, pair.low is not None) == (p_value, has_interval)
    assert pair.direction == "can't tell yet"


@pytest.mark.quick
def test_the_proxy_changes_no_verdict(tmp_path):
    scores = {"none": [0] * 6, "a": [100] * 6}
    plain = compare(run(tmp_path / "plain.csv", scores))
    both = compare(measured(tmp_path / "both.csv", {"none": BITS, "a": times(2)}, scores))
    assert (both.pairs, both.fix_bits[0].direction) == (plain.pairs, "higher")

    quick = run(
        tmp_path / "quick.csv",
        dict.fromkeys(["none", "a", "b"], [None] * 12),
        outcome=lambda arm, task, _: "ungraded" if task < 6 else "error",
        fix_bits=lambda arm, task, _: 1 if task < 6 else "",
    )
    mixed = compare([tmp_path / "plain.csv", quick])
    assert (mixed.pairs, len(mixed.fix_bits)) == (plain.pairs, 2)
    assert [(arm.pass_rate, arm.trials) for arm in mixed.arms] == [(0, 6), (1, 6), (None, 0)]


@pytest.mark.quick
def test_only_like_is_paired_with_like(tmp_path):
    result = compare(measured(tmp_path / "a.csv", {"none": BITS, "a": [*BITS[:9], "", "", ""]}))
    assert (result.fix_bits[0].tasks, result.fix_bits[0].difference) == (9, 0)
    assert "no fix_bits to pair on 3 of 12 tasks" in " ".join(result.notes)
    bits, versions = {"none": BITS, "a": BITS}, lambda arm, *_: arm
    assert compare(measured(tmp_path / "b.csv", bits, fix_bits_sha256=versions)).fix_bits == []


@pytest.mark.quick
@pytest.mark.parametrize(
    ("score", "columns", "suggests"),
    [(0, {}, True), (100, {}, False), (0, {"fix_bits": 1}, False), (0, {"agent": "tools"}, False)],
)
def test_the_quick_mode_is_suggested_where_it_would_help(tmp_path, score, columns, suggests):
    notes = compare(run(tmp_path / "a.csv", {"none": [0], "a": [score]}, **columns)).notes
    assert ("--fix-bits-only" in " ".join(notes)) == suggests


@pytest.fixture
def gate(tmp_path):
    def gate(bits, was=None, now=None, columns=None, before=BITS, **options):
        """`was` and `now` are scores."""
        old = measured(tmp_path / "old.csv", {"a": before}, was and {"a": was}, fix_bits_sha256=1)
        new = measured(tmp_path / "new.csv", {"a": bits}, now and {"a": now}, **columns or {})
        skillbench.baseline(old, root=tmp_path)
        return skillbench.gate(new, root=tmp_path, **options)

    return gate


@pytest.mark.quick
@pytest.mark.parametrize(
    ("bits", "code"),
    [
        pytest.param(BITS, 0, id="no change"),
        pytest.param(times(0.5), 0, id="better"),
        pytest.param(times(1.04), 0, id="within the limit"),
        pytest.param(times(1.06), 1, id="past it"),
        pytest.param([9, *BITS[1:]], 0, id="one task is no evidence"),
        pytest.param(["", *times(2)[1:]], 1, id="one has none"),
        pytest.param(["", "", *BITS[2:]], 3, id="too many have none"),
        pytest.param([""] * 12, 3, id="all have none"),
        pytest.param(BITS[:11], 3, id="a task is missing"),
    ],
)
def test_a_limit_on_growth(gate, bits, code):
    assert gate(bits, max_bits_growth=5, confirm=True).exit_code == code


@pytest.mark.quick
def test_the_gate_uses_the_proxy_only_when_asked(gate):
    full, worse = [100] * 12, times(2)
    assert [gate(worse, full, full, max_bits_growth=x).exit_code for x in (None, 5)] == [0, 1]
    assert gate(times(0.5), full, [0] * 12, max_bits_growth=5).exit_code == 1
    for was, now in ((full, None), (None, full), (None, None)):
        assert gate(BITS, was, now).exit_code == 3
        (arm,) = gate(BITS, was, now, max_bits_growth=5).arms
        assert (arm.status, arm.notes) == ("passed", ["Only fix_bits were checked, and no scores."])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ({"columns": {"commit": lambda arm, task, _: task % 5}}, "from 5 clusters"),
        ({"columns": {"fix_bits_sha256": 2}}, "in another way"),
        ({"columns": {"model": "other"}}, "pin differs"),
        ({"before": [""] * 12, "was": [0] * 12}, "the baseline has none"),
        ({"max_token_growth": 5}, "a limit on tokens"),
    ],
)
def test_what_cannot_be_gated(gate, setup, reason):
    result = gate(BITS, max_bits_growth=5, **setup)
    assert (result.exit_code, reason in " ".join(result.arms[0].reasons)) == (3, True)


@pytest.mark.quick
def test_growth_that_formatting_alone_has_caused_does_not_fail(tmp_path):
    noise = run(
        tmp_path / "noise.csv",
        {"a": [[None, None]] * 12},
        outcome="ungraded",
        variant=lambda arm, task, repeat: "x" * (repeat - 1),
        fix_bits=lambda arm, task, repeat: times(0.8 + repeat / 5)[task],
    )
    assert json.loads(skillbench.baseline(noise, root=tmp_path).read_text())["variants"] == 1
    runs = (measured(tmp_path / "a.csv", {"a": times(factor)}) for factor in (1.09, 1.11))
    assert [skillbench.gate(x, root=tmp_path, max_bits_growth=1).exit_code for x in runs] == [0, 1]


@pytest.mark.quick
def test_every_output_names_the_proxy(gate, tmp_path):
    files = {name: tmp_path / name for name in ("markdown", "junit", "svg")}
    gate(times(2), max_bits_growth=5, **files)
    assert "a proxy, rose from 0.8500 to 1.7000" in files["markdown"].read_text()
    junit = ElementTree.parse(files["junit"]).getroot()
    assert [junit.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("2101")


@pytest.mark.quick
def test_a_baseline_needs_figures(gate):
    with pytest.raises(SkillbenchError, match="fix_bits for few or no tasks"):
        gate(BITS, before=[""] * 12)
