import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from miners.tree import EXECUTABLE, FILE, SYMLINK, Blob, is_safe
from skillbench.runs.results import pack, unpack

from helpers import FINISH, call, cli, rows, task


def test_new_oracles_grade_old_work_with_no_model(tmp_path, scripted_engine):
    task(tmp_path, {"exists": "b"})
    scripted_engine.replies = [call("read", path="a"), call("write", path="a", content="x"), FINISH]
    first = skillbench.score(root=tmp_path)
    before, (old,) = first.read_bytes(), rows(first)
    (tmp_path / ".bench/lock.toml").unlink()
    task(tmp_path, {"file": "a", "contains": "x", "reply_contains": "Done", "calls": "write a"})

    (new,) = rows(cli(tmp_path, "regrade", first))
    assert (old["outcome"], new["outcome"], new["cached"]) == ("failed", "passed", "true")
    same = ["model", "pin_sha256", "output_sha256", "output_tokens", "seconds", "tool_sequence"]
    assert [new[column] for column in same] == [old[column] for column in same]
    assert (first.read_bytes(), (tmp_path / ".bench/lock.toml").exists()) == (before, False)

    (arm,) = skillbench.compare(tmp_path / "results").arms
    assert (arm.trials, arm.score) == (1, 100)

    task(tmp_path, {"exists": "a"}, statement="Do another job.")
    (row,) = rows(skillbench.regrade(first, root=tmp_path))
    assert (row["outcome"], row["failure_mode"]) == ("error", "task changed")


def test_mined_tasks_are_graded_again(calc):
    first = skillbench.score(root=calc.path, agents=["reference", "noop"], tasks=[calc.add])
    again = rows(skillbench.regrade(first, root=calc.path))
    assert [(row["arm"], row["outcome"]) for row in again] == [
        ("reference", "passed"),
        ("noop", "failed"),
    ]
    next(first.with_suffix("").glob("*/reference*.tgz")).write_bytes(b"torn")
    assert "is damaged" in cli(calc.path, "regrade", first, code=2).stderr


BLOBS = st.builds(Blob.of, st.binary(), st.sampled_from([FILE, EXECUTABLE, SYMLINK]))


@pytest.mark.quick
@given(st.dictionaries(st.text("a/é \n\udcff", max_size=120).filter(is_safe), st.none() | BLOBS))
def test_changes_are_kept_exactly(changes):
    assert unpack(pack(changes), "It") == changes
