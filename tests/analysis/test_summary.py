"""What `compare` prints: the verdict, one table, and only the notes that matter."""

import json

import pytest
from click.testing import CliRunner

from skillbench import compare
from skillbench.cli import main

from helpers import run

pytestmark = pytest.mark.quick

ABLATION = {
    "ablated": lambda arm, *_: arm.partition("-without-")[2],
    "variant_of": lambda arm, *_: "skills" if "-without-" in arm else "",
}


@pytest.fixture
def printed(tmp_path):
    def printed(scores, *flags, **columns):
        """The verdicts, the table and the notes, each as lines."""
        path = run(tmp_path / "a.csv", scores, **columns)
        done = CliRunner().invoke(main, ["compare", str(path), *flags], catch_exceptions=False)
        return [block.splitlines() for block in done.stdout.split("\n\n")]

    return printed


def two_commits_then_mutants(_arm, task, _repeat):
    return "replay" if task < 2 else "mutate"


def test_the_verdict_comes_first_with_commits_and_mutants_apart(printed):
    scores = {"none": [0, 100] + [100] * 10, "a": [100, 100] + [0] * 10}
    (verdict,), (heading, _, *rows), (hint,) = printed(scores, miner=two_commits_then_mutants)
    assert verdict.startswith("a hurts: -75.0 points against none on 10 mutants and 2 commits")
    assert heading.split() == ["arm", "tasks", "passed", "against", "change", "95%", "interval"]
    assert [" ".join(row.split()[:5]) for row in rows] == [
        *("none 12 92%", "commits 2 50%", "mutants 10 100%"),
        *("a 12 17% none -75.0", "commits 2 100% +50.0", "mutants 10 0% -100.0"),
    ]
    assert "--verbose" in hint


def test_an_origins_difference_is_over_the_tasks_that_both_arms_have(printed):
    scores = {"none": [0, None, 0], "a": [40, 100, 100]}
    (lines,) = printed(scores, "--json", miner=two_commits_then_mutants)
    result = json.loads("".join(lines))
    found = [(x["origin"], x["tasks"], x["difference"]) for x in result["pairs_by_origin"]]
    assert found == [("commit", 1, 40), ("mutant", 1, 100)]
    commits = {"arm": "a", "origin": "commit", "tasks": 2, "pass_rate": 0.5, "score": 70}
    assert commits in result["arms_by_origin"]


def test_partial_credit_gets_a_column(printed):
    _, (heading, _, row), _ = printed({"none": [50, 100]}, miner="mutate")
    assert (heading.split()[2:], row.split()[2:]) == (["passed", "score"], ["50%", "75"])


def test_pairs_that_cannot_be_told_apart_share_a_line(printed):
    arms = ["none", "careful-fix", "systematic-debugging", "test-driven-development"]
    scores = {f"smollm2-{size}/{arm}": [0, 100] for size in ("135m", "360m") for arm in arms}
    columns = {
        "model": lambda arm, *_: arm.partition("/")[0],
        "skills": lambda arm, *_: arm.partition("/")[2].replace("none", ""),
    }
    (verdict,), table, _ = printed(scores, **columns)
    assert verdict.startswith("Can't tell yet: all 6 pairs, on 2 tasks.")
    assert [row.split()[0] for row in table[2:7]] == ["smollm2-135m/", *arms]
    assert max(map(len, table)) <= 80

    verdicts, *tables, notes = printed(scores, "--verbose", **columns)
    assert (len(verdicts), tables[0][0], tables[1][0]) == (6, "Arms", "Paired by task")
    assert "has no tools" in notes[-1]


def test_a_pipe_keeps_a_long_name_whole(printed):
    _, table, _ = printed({"none": [0], "a" * 100: [50]})
    assert table[-1].split()[0] == "a" * 100


def test_a_model_with_no_skill_to_compare_meets_the_other_model(printed):
    columns = {
        "model": lambda arm, *_: arm.partition("/")[0],
        "skills": lambda arm, *_: arm.partition("/")[2].replace("none", ""),
    }
    scores = {"a/none": [0] * 12, "a/tdd": [0] * 12, "b/none": [100] * 12}
    verdicts, *_ = printed(scores, **columns)
    assert verdicts[0].startswith("b/none is better")


def test_a_verdict_of_no_effect_says_what_edit_cannot_show(printed):
    columns = {"agent": "edit", "skills": lambda arm, *_: arm.replace("none", "")}
    (verdict,), _, notes = printed({"none": [0, 100] * 50, "tdd": [0, 100] * 50}, **columns)
    assert "no difference" in verdict.lower()
    assert "has no tools" in notes[0]


def test_an_ablation_takes_a_few_lines(printed):
    full = [100] * 20 + [0] * 10
    without = {"idle": full, "vital": [0] * 30, "x": [0] * 3 + full[3:], "y": [0] * 4 + full[4:]}
    scores = {"skills": full} | {f"skills-without-{name}": own for name, own in without.items()}
    (effect, standings, unsure), _, (_, _, _, *ranked), _ = printed(scores, **ABLATION)
    assert [row.split()[1] for row in ranked] == ["vital", "y", "x", "idle"]
    assert effect.startswith("skills-without-vital hurts")
    assert standings.startswith("In skills, vital is load-bearing; idle is dead weight")
    assert unsure.startswith("Can't tell yet: skills-without-x and skills-without-y against skills")


def test_the_proxy_alone_has_a_verdict_and_a_table(printed):
    columns = {"outcome": "ungraded", "fix_bits": lambda arm, *_: 2 if arm == "a" else 1}
    (verdict,), table, _ = printed({"none": [None] * 12, "a": [None] * 12}, **columns)
    assert verdict.startswith("By the proxy, a finds the true fix less likely")
    assert table[-1].split()[:5] == ["a", "12", "2.000", "none", "+1.000"]


@pytest.mark.parametrize(
    ("last", "columns", "note"),
    [
        (None, {"failure_mode": "engine failed"}, "1 trial ended in an error (engine failed)"),
        (100, {"detail": "suspect: it names the input"}, "game the tests: 1 in none, 2 in a."),
        (0, {"engine": lambda arm, *_: arm}, "differ in: engine, skills"),
    ],
)
def test_what_bears_on_trust_is_always_printed(printed, last, columns, note):
    *_, notes = printed({"none": [100, 0], "a": [100, last]}, "--against=none", **columns)
    assert note in notes[0]


@pytest.mark.parametrize(
    ("scores", "columns", "expected"),
    [
        ([0], {}, []),
        ([[0] * 20], {}, []),
        ([0] * 10, {"agent": "noop"}, []),
        ([0] * 10, {"miner": "mutate"}, ["too hard for this model"]),
        ([0] * 10, {"kind": "fix"}, ["`skillbench mine` adds mutants"]),
        ([0] * 10, {"failure_mode": "unreadable edit"}, ["10 of 10 trials gave a reply that"]),
        ([0] * 10, {"failure_mode": "no edit"}, ["changed nothing"]),
        ([0] * 10, {"failure_mode": "agent timed out"}, ["`agent.timeout`"]),
        ([0] * 10, {"failure_mode": "reply cut off", "kind": "fix"}, ["--max-tokens", "mutants"]),
        ([0, 100] * 5, {"failure_mode": lambda _, task, __: "no edit" * (task in (0, 2))}, []),
        ([40] * 10, {}, []),
        ([100] * 10, {"miner": "mutate"}, ["Real commits are harder"]),
    ],
)
def test_advice_fits_the_failures(tmp_path, scores, columns, expected):
    advice = compare(run(tmp_path / "a.csv", {"none": scores}, **columns)).advice
    assert len(advice) == len(expected)
    assert all(part in line for part, line in zip(expected, advice, strict=True))


def test_beside_a_verdict_only_a_limit_gets_advice(tmp_path):
    def advice(outcome, mode):
        columns = {
            "outcome": lambda arm, *_: outcome if arm == "a" else "passed",
            "failure_mode": lambda arm, *_: mode if arm == "a" else "",
        }
        return compare(run(tmp_path / "a.csv", {"none": [100] * 9, "a": [0] * 9}, **columns)).advice

    assert advice("failed", "no edit") == []
    assert advice("limit", "reply cut off")[0].startswith("9 of 18 trials had their reply cut off")


def test_tasks_that_only_one_arm_reached_are_no_second_cause(printed):
    (verdict,), _, notes = printed({"none": [0] * 12, "a": [100] * 10})
    assert verdict.startswith("a helps")
    assert "not scored on the same tasks" in notes[0]
    assert not any("more than one thing" in note for note in notes)
