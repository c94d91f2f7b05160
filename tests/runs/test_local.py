import pytest

import skillbench
from skillbench.cpus import usable_cpus

from helpers import FINISH, column, rows, task, write


@pytest.fixture(autouse=True)
def spare_core(sandbox, monkeypatch):
    if usable_cpus() < 2:
        pytest.skip("the model would leave no core free")
    monkeypatch.setenv("SKILLBENCH_THREADS", "1")


def test_a_trial_is_graded_while_the_model_does_the_next(
    tmp_path, tmp_path_factory, scripted_engine
):
    flags = tmp_path_factory.mktemp("flags")
    write(tmp_path, {".bench/config.toml": f"[tests]\nread = ['{flags}']\ntimeout = 30"})
    for name in "ab":
        wait = f"until test -e {flags}/second; do sleep 0.05; done"
        task(tmp_path, {"type": "script", "run": wait}, name=name)

    def reply(messages):
        if len(scripted_engine.heard) == 2:
            (flags / "second").touch()
        return FINISH

    scripted_engine.replies = reply
    found = rows(skillbench.score(root=tmp_path, repeats=2))
    assert column(found, "task_id", "repeat") == [("a", "1"), ("a", "2"), ("b", "1"), ("b", "2")]
    assert set(column(found, "outcome")) == {("passed",)}


def test_a_failure_to_record_ends_the_run(tmp_path, scripted_engine):
    def reply(messages):
        (folder,) = tmp_path.glob("results/*/run.json")
        write(folder.parent, {"job": "A file where the traces should go."})
        return FINISH

    task(tmp_path)
    scripted_engine.replies = reply
    with pytest.raises(skillbench.SkillbenchError, match="Check the path"):
        skillbench.score(root=tmp_path, repeats=50)
    assert len(scripted_engine.heard) < 5
