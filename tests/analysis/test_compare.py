import csv
import json
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillbench import SkillbenchError, compare, load

from helpers import cli, run

HEADER = "task_id,arm,repeat,outcome,score\n"
CLEAN = HEADER + "007,none,1,failed,33.5\n7,none,1,passed,100\n007,tdd,1,passed,100\n"


def test_arms_are_paired_by_task_and_errors_are_left_out(tmp_path):
    path = run(tmp_path / "a.csv", {"a": [100, 0, 50, None, 100], "none": [0, 100, 50, 100, 0]})
    result = compare(path)
    arm, (pair,) = result.arms[0], result.pairs
    assert (arm.tasks, arm.errors, arm.pass_rate, arm.score) == (4, 1, 0.5, 62.5)
    assert (pair.arm, pair.against, pair.wins, pair.losses, pair.ties) == ("a", "none", 2, 1, 1)
    assert (pair.difference, pair.verdict) == (25, "can't tell yet")
    (reverse,) = json.loads(cli(tmp_path, "compare", path, "--against", "a", "--json").stdout)[
        "pairs"
    ]
    assert (reverse["wins"], reverse["losses"], reverse["difference"]) == (1, 2, -25)


@pytest.mark.quick
def test_repeats_are_averaged_within_a_task(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "a,x,1,passed,100\na,x,2,passed,100\nb,x,1,limit,0\n")
    assert compare(tmp_path / "a.csv").arms[0].pass_rate == 0.5


@pytest.mark.quick
@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ({"none": [0] * 5, "a": [100] * 5}, "can't tell yet"),
        ({"none": [0] * 6, "a": [100] * 6}, "helps"),
        ({"none": [100] * 6, "a": [0] * 6}, "hurts"),
        ({"none": [0] * 6, "a": [100] * 6, "b": [0] * 6}, "can't tell yet"),
        ({"none": [0, 100] * 50, "a": [0, 100] * 50}, "no difference"),
        ({"none": [0] * 100, "a": [0] * 100}, "can't tell yet"),
        ({"none": [0] * 40, "a": [100] * 8 + [None] * 32}, "can't tell yet"),
        ({"none": [None, 0], "a": [0, None]}, "no task in common"),
    ],
)
def test_verdicts_need_evidence(tmp_path, scores, verdict):
    assert compare(run(tmp_path / "a.csv", scores)).pairs[0].verdict == verdict


@pytest.mark.quick
def test_tasks_of_one_commit_are_one_piece_of_evidence(tmp_path):
    scores = {"none": [0] * 12, "a": [100] * 12}
    (apart,) = compare(run(tmp_path / "a.csv", scores)).pairs
    (joined,) = compare(run(tmp_path / "b.csv", scores, commit=lambda a, t, r: t // 4)).pairs
    assert (apart.verdict, apart.p_value) == ("helps", pytest.approx(2 / 2**12))
    assert (joined.clusters, joined.p_value, joined.detectable) == (3, 0.25, None)
    assert joined.low < 0 < apart.low


@pytest.mark.quick
def test_it_says_how_many_tasks_it_would_take(tmp_path):
    def pair(times):
        scores = {"none": [0, 0, 100, 0, 0] * times, "a": [100, 100, 0, 0, 0] * times}
        return compare(run(tmp_path / "a.csv", scores)).pairs[0]

    few = pair(2)
    assert f"about {few.tasks_needed} tasks to show a true 20 points" in few.summary
    enough = pair(few.tasks_needed // 5)
    assert (enough.verdict, enough.detectable) == ("helps", pytest.approx(20, abs=1))


def test_costs(tmp_path):
    scores = {"none": [100, 0] * 15, "a": [100, 0] * 15}
    tokens = {"prompt_tokens": lambda arm, *_: 900 if arm == "a" else 400, "output_tokens": 100}
    path = run(tmp_path / "a.csv", scores, seconds=3, **tokens)
    result = json.loads(cli(tmp_path, "compare", ".", "--price", "m=1,10", "--json").stdout)
    (pair,), arm = result["pairs"], result["arms"][1]
    assert (pair["verdict"], pair["token_growth"]) == ("costs more for no gain", 1)
    assert (arm["tokens_per_solved"], arm["seconds_per_solved"]) == (2000, 6)
    assert arm["cost_per_solved"] == pytest.approx(2 * 1900 / 1e6)
    assert "no arm has" in cli(tmp_path, "compare", path, "--price", "typo=1,2", code=2).stderr


@pytest.mark.quick
def test_pass_at_k_and_pass_hat_k(tmp_path):
    path = run(tmp_path / "a.csv", {"none": [[100, 0, 0, 100], [100] * 4, [100, None, None, None]]})
    usual, two = compare(path).arms[0], compare(path, k=2).arms[0]
    assert (usual.k, usual.pass_at_k, usual.pass_hat_k) == (4, 1, 0.5)
    assert (two.pass_at_k, two.pass_hat_k) == pytest.approx((11 / 12, 7 / 12))


@pytest.mark.quick
def test_an_ablation_is_ranked(tmp_path):
    full = [100] * 20 + [0] * 10
    without = {"idle": full, "vital": [0] * 30, "bad": [100] * 30, "some": [0] * 3 + full[3:]}
    scores = {"set": full} | {f"set-without-{name}": own for name, own in without.items()}
    columns = {
        "ablated": lambda arm, *_: arm.partition("-without-")[2],
        "variant_of": lambda arm, *_: "" if arm == "set" else "set",
    }
    ranked = compare(run(tmp_path / "a.csv", scores, **columns)).ablation
    assert [(entry.skill, entry.standing) for entry in ranked] == [
        ("vital", "load-bearing"),
        ("some", "can't tell yet"),
        ("idle", "dead weight"),
        ("bad", "harmful"),
    ]


@pytest.mark.quick
def test_a_change_of_tool_sequence(tmp_path):
    tools = {"none": "edit edit finish", "a": "read read edit finish"}
    path = run(
        tmp_path / "a.csv", {"none": [0], "a": [0]}, tool_sequence=lambda arm, *_: tools[arm]
    )
    assert [vars(change) for change in compare(path).pairs[0].habits] == [
        {"tools": "edit finish", "was": 1, "now": 0},
        {"tools": "read edit finish", "was": 0, "now": 1},
    ]


@pytest.mark.quick
def test_what_differs_between_runs_is_said(tmp_path):
    old = run(tmp_path / "old.csv", {"none": [0], "a": [0]}, engine="1")
    one = run(tmp_path / "one.csv", {"none": [0], "a": [100]}, engine="2")
    two = run(tmp_path / "two.csv", {"none": [0]}, engine="2", agent_sha256="b")
    result = compare([one, old], against=old)
    assert [(p.arm, p.against, p.difference, p.differs_in) for p in result.pairs] == [
        ("none@one", "none@old", 0, ("engine",)),
        ("a@one", "a@old", 100, ("engine",)),
    ]
    assert "a@one and a@old differ only in: engine." in result.notes
    notes = compare([old, two], against=old).notes
    assert any("engine, harness. That is more than one thing" in note for note in notes)


@pytest.mark.quick
def test_against_a_model_pairs_like_with_like(tmp_path):
    scores = {f"{model}/{arm}": [0] for model in "xy" for arm in ("none", "a")}
    columns = {
        "model": lambda arm, *_: arm[0],
        "skills": lambda arm, *_: arm[2:].replace("none", ""),
    }
    pairs = compare(run(tmp_path / "a.csv", scores, **columns), against="y").pairs
    assert [(p.arm, p.against) for p in pairs] == [("x/none", "y/none"), ("x/a", "y/a")]


@pytest.mark.quick
def test_formatting_that_only_one_arm_had_is_left_out(tmp_path):
    run(tmp_path / "a.csv", {"none": [100] * 9, "a": [100] * 9})
    run(tmp_path / "noise.csv", {"a": [[100, 0]] * 9}, variant=lambda a, t, r: "x" * (r - 1))
    assert compare(tmp_path).pairs[0].difference == 0


@pytest.mark.quick
@pytest.mark.parametrize(
    ("column", "cell", "value"),
    [
        ("output_tokens", "1.240", 1240),
        ("output_tokens", "1240,000", 1240),
        ("output_tokens", "1 240 000", 1_240_000),
        ("seconds", "1,240", 1.24),
        ("seconds", "1.240,5", 1240.5),
        ("seconds", "1,240,000.5", 1_240_000.5),
    ],
)
def test_numbers_as_spreadsheets_spell_them(tmp_path, column, cell, value):
    assert list(load(run(tmp_path / "a.csv", {"none": [0]}, **{column: cell}))[column]) == [value]


@pytest.mark.quick
def test_a_folder_gives_its_runs_and_nothing_else(tmp_path):
    run(tmp_path / "a.csv", {"none": [0]})
    run(tmp_path / "20260101T000000Z-smoke.csv", {"none": [100, 100]})
    (tmp_path / "shopping.csv").write_text("item,price\n")
    assert [(arm.tasks, arm.score) for arm in compare(tmp_path).arms] == [(1, 0)]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("cell", "name", "time"),
    [
        ("2026-02-01T10:00:00Z", "a", "2026-02-01 10:00"),
        ("25.12.2026 10:00", "a", "2026-12-25 10:00"),
        ("12/25/2026 10:00 AM", "a", "2026-12-25 10:00"),
        ("01/02/2026 10:00", "20260201T095900Z-a", "2026-02-01 09:59"),
        ("01/02/2026 10:00", "a", None),
    ],
)
def test_dates_are_read_and_never_guessed(tmp_path, cell, name, time):
    (found,) = load(run(tmp_path / f"{name}.csv", {"none": [0]}, started_at=cell))["started_at"]
    assert (None if pd.isna(found) else f"{found:%Y-%m-%d %H:%M}") == time


@pytest.mark.quick
def test_no_baseline_is_invented(tmp_path):
    path = run(tmp_path / "a.csv", {"old": [0], "new": [100]})
    assert compare(path).pairs == []
    with pytest.raises(SkillbenchError, match="one of: old, new"):
        compare(path, against="none")


@pytest.mark.quick
def test_all_errors_are_said_plainly(tmp_path):
    assert "Nothing was measured" in compare(run(tmp_path / "c.csv", {"none": [None]})).notes[0]


@pytest.mark.quick
def test_across_runs_arms_match_by_set_up_and_not_by_name(tmp_path):
    first = run(tmp_path / "first.csv", {"none": [0]})
    renamed = run(tmp_path / "renamed.csv", {"m/none": [100]})
    other = run(tmp_path / "other.csv", {"none": [0]}, model="big")
    arms = compare([first, renamed, other]).arms
    assert [(arm.arm, arm.trials) for arm in arms] == [("m/none", 2), ("big/none", 1)]
    assert compare([renamed, first]).arms == compare([first, renamed]).arms


@pytest.mark.quick
def test_two_versions_of_an_arm_are_kept_apart(tmp_path):
    old = run(tmp_path / "old.csv", {"tdd": [100]}, skills_sha256="1")
    new = run(tmp_path / "new.csv", {"tdd": [0]}, skills_sha256="2")
    (pair,) = compare([old, new], against="tdd@old").pairs
    assert (pair.arm, pair.losses) == ("tdd@new", 1)


@pytest.mark.quick
def test_two_versions_of_a_task_are_not_paired(tmp_path):
    old = run(tmp_path / "old.csv", {"none": [100]}, task_sha256="1")
    new = run(tmp_path / "new.csv", {"tdd": [0]}, task_sha256="2")
    assert compare([old, new]).pairs[0].tasks == 0


@settings(max_examples=15)
@given(
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "My results\n\n"]),
    st.permutations(range(5)),
    st.sampled_from([".", ","]),
)
def test_a_csv_saved_again_reads_the_same(delimiter, encoding, title, order, point):
    with tempfile.TemporaryDirectory() as folder:
        clean, saved = Path(folder, "clean.csv"), Path(folder, "saved.csv")
        clean.write_text(CLEAN)
        with saved.open("w", encoding=encoding, newline="") as file:
            file.write(title)
            for cells in [*csv.reader(CLEAN.splitlines()), [""] * 5]:
                row = [cells[index].replace(".", point) for index in order]
                csv.writer(file, delimiter=delimiter).writerow(row)
        found = compare(saved)
        assert found == compare(clean)
        assert found.arms[0].score == 66.75


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks the column"),
        ("task_id,arm,repeat,outcome\n", "lacks the column score"),
        (HEADER, "holds no trials"),
        (HEADER + "a,b,1,won,100\n", "line 2: the outcome 'won'"),
        (HEADER + "a,b,1,failed,\n", "line 2: the score is not"),
        (HEADER + "a,b,1,failed,101\n", "from 0 to 100"),
        (HEADER + "a,b,1,failed,0\na,b\n", "line 3: 2 cells"),
        (HEADER + "a,b,1,failed,1.2.3\n", "score is '1.2.3'"),
        (HEADER + "a,b,1,passed,1\nb,b,1,failed,0.5\n", "scores go from 0 to 100"),
        (HEADER[:-1] + ",model\na,b,1,passed,10", "line 2: 5 cells"),
        (HEADER + "a,b,1,failed,0\n" * 2, "there twice"),
    ],
)
def test_bad_csvs(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(SkillbenchError, match=message):
        compare(tmp_path / "a.csv")


def test_names_stay_text_in_the_terminal(tmp_path):
    path = run(tmp_path / "a.csv", {"[/bold]\x1b]0;x\x07": [0]})
    output = cli(tmp_path, "compare", path).stdout
    assert r"[/bold]\x1b]0;x\x07" in output


@pytest.mark.quick
def test_a_run_stopped_before_its_first_row_does_not_spoil_the_others(tmp_path, caplog):
    (tmp_path / "empty.csv").write_text(HEADER)
    result = compare([tmp_path / "empty.csv", run(tmp_path / "a.csv", {"none": [100]})])
    assert (len(result.arms), caplog.messages) == (1, [f"{tmp_path}/empty.csv holds no trials."])
