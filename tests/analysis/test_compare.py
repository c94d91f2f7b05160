import csv
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillbench import SkillbenchError, compare
from skillbench.analysis.comparison import sign_test

from helpers import cli

HEADER = "task_id,arm,repeat,outcome,score\n"
CLEAN = HEADER + "007,none,1,failed,33.5\n7,none,1,passed,100\n007,tdd,1,passed,100\n"


def run(path, scores, **columns):
    """`scores` maps each arm to its score on each task. None is an error."""
    found = [
        {"task_id": f"t{task}", "arm": arm, "repeat": 1, "score": score}
        | {"outcome": {100: "passed", None: "error"}.get(score, "failed")}
        | {"model": "m", "agent": "edit", "agent_sha256": "a"}
        | {"skills": "" if arm.endswith("none") else arm}
        | columns
        for arm, values in scores.items()
        for task, score in enumerate(values)
    ]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, found[0])
        writer.writeheader()
        writer.writerows(found)
    return path


def test_arms_are_paired_by_task_and_errors_are_left_out(tmp_path):
    path = run(tmp_path / "a.csv", {"a": [100, 0, 50, None, 100], "none": [0, 100, 50, 100, 0]})
    result = compare(path)
    arm, (pair,) = result.arms[0], result.pairs
    assert (arm.tasks, arm.errors, arm.pass_rate, arm.score) == (4, 1, 0.5, 62.5)
    assert (pair.arm, pair.against, pair.wins, pair.losses, pair.ties) == ("a", "none", 2, 1, 1)
    assert (pair.difference, pair.verdict) == (25, "could be chance")
    (reverse,) = json.loads(cli(tmp_path, "compare", path, "--against", "a", "--json").stdout)[
        "pairs"
    ]
    assert (reverse["wins"], reverse["losses"], reverse["difference"]) == (1, 2, -25)


def test_repeats_are_averaged_within_a_task(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "a,x,1,passed,100\na,x,2,passed,100\nb,x,1,limit,0\n")
    assert compare(tmp_path / "a.csv").arms[0].pass_rate == 0.5


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ({"none": [0] * 5, "a": [100] * 5}, "could be chance"),
        ({"none": [0] * 6, "a": [100] * 6}, "better"),
        ({"none": [100] * 6, "a": [0] * 6}, "worse"),
        ({"none": [0] * 6, "a": [100] * 6, "b": [0] * 6}, "could be chance"),
        ({"none": [None, 0], "a": [0, None]}, "no task in common"),
    ],
)
def test_verdicts_need_evidence(tmp_path, scores, verdict):
    assert compare(run(tmp_path / "a.csv", scores)).pairs[0].verdict == verdict


def test_the_sign_test_against_known_values():
    assert [sign_test(0, 0), sign_test(6, 0), sign_test(1, 9)] == [1, 2 / 64, 22 / 1024]


def test_no_baseline_is_invented(tmp_path):
    path = run(tmp_path / "a.csv", {"old": [0], "new": [100]})
    assert compare(path).pairs == []
    with pytest.raises(SkillbenchError, match="one of: old, new"):
        compare(path, against="none")


def test_all_zeros_and_all_errors_are_said_plainly(tmp_path):
    zeros = run(tmp_path / "a.csv", {"none": [0], "a": [0]})
    assert "too hard for this model" in cli(tmp_path, "compare", zeros).stdout
    assert compare(run(tmp_path / "b.csv", {"none": [0]}, agent="noop")).notes == []
    assert "Nothing was measured" in compare(run(tmp_path / "c.csv", {"none": [None]})).notes[0]


def test_across_runs_arms_match_by_set_up_and_not_by_name(tmp_path):
    first = run(tmp_path / "first.csv", {"none": [0]})
    renamed = run(tmp_path / "renamed.csv", {"m/none": [100]})
    other = run(tmp_path / "other.csv", {"none": [0]}, model="big")
    arms = compare([first, renamed, other]).arms
    assert [(arm.arm, arm.trials) for arm in arms] == [("m/none", 2), ("big/none", 1)]


def test_two_versions_of_an_arm_are_kept_apart(tmp_path):
    old = run(tmp_path / "old.csv", {"tdd": [100]}, skills_sha256="1")
    new = run(tmp_path / "new.csv", {"tdd": [0]}, skills_sha256="2")
    (pair,) = compare([old, new], against="tdd@old").pairs
    assert (pair.arm, pair.losses) == ("tdd@new", 1)


def test_two_versions_of_a_task_are_not_paired(tmp_path):
    old = run(tmp_path / "old.csv", {"none": [100]}, task_sha256="1")
    new = run(tmp_path / "new.csv", {"tdd": [0]}, task_sha256="2")
    assert compare([old, new]).pairs[0].tasks == 0


@settings(max_examples=30)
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
        assert compare(saved) == compare(clean)
        assert compare(saved).arms[0].score == 66.75


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lacks the column"),
        ("task_id,arm,repeat,outcome\n", "lacks the column score"),
        (HEADER, "holds no trials"),
        (HEADER + "a,b,1,won,100\n", "line 2: the outcome 'won'"),
        (HEADER + "a,b,1,failed,\n", "line 2: the score ''"),
        (HEADER + "a,b,1,failed,101\n", "from 0 to 100"),
        (HEADER + "a,b,1,failed,0\na,b\n", "line 3: 2 cells"),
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


def test_a_run_stopped_before_its_first_row_does_not_spoil_the_others(tmp_path):
    (tmp_path / "empty.csv").write_text(HEADER)
    result = compare([tmp_path / "empty.csv", run(tmp_path / "a.csv", {"none": [100]})])
    assert (len(result.arms), result.notes) == (1, [f"{tmp_path}/empty.csv holds no trials."])
