import threading

import pytest

import skillbench
from skillbench.oracles.written.grader import WrittenGrader

from helpers import FINISH, column, rows, task


@pytest.fixture(autouse=True)
def spare_core(tmp_path, sandbox, monkeypatch):
    monkeypatch.setattr("skillbench.runs.lane.usable_cpus", lambda: 64)
    task(tmp_path, name="a")
    task(tmp_path, name="b")


def test_a_trial_is_graded_while_the_model_does_the_next(tmp_path, puppet, monkeypatch):
    second_call, grade = threading.Event(), WrittenGrader.grade

    def reply(messages):
        if len(puppet.heard) == 2:
            second_call.set()
        return FINISH

    def slowly(self, solution):
        assert second_call.wait(60)
        return grade(self, solution)

    puppet.replies = reply
    monkeypatch.setattr(WrittenGrader, "grade", slowly)
    found = rows(skillbench.score(root=tmp_path, repeats=2))
    assert column(found, "task_id", "repeat") == [("a", "1"), ("a", "2"), ("b", "1"), ("b", "2")]


def test_a_failure_while_grading_ends_the_run(tmp_path, puppet, monkeypatch):
    def full_disk(self, solution):
        raise OSError(28, "No space left on device")

    puppet.replies = lambda messages: FINISH
    monkeypatch.setattr(WrittenGrader, "grade", full_disk)
    with pytest.raises(skillbench.SkillbenchError, match="No space left"):
        skillbench.score(root=tmp_path, repeats=50)
    assert len(puppet.heard) < 5
