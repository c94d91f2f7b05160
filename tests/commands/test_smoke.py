import pytest

import skillbench

from helpers import FINISH, call, cli, rows, task

HELLO = call("write", path="hello.txt", content="hello world")


def test_drift_is_called_out(tmp_path, scripted_engine):
    def smoke(*replies, **options):
        scripted_engine.replies = list(replies)
        return skillbench.smoke(root=tmp_path, repeats=2, **options)

    first = smoke(*[HELLO, FINISH] * 2)
    assert (first.now.pass_rate, first.now.tool_sequences) == (1, {"write finish": 2})
    assert (first.earlier, first.findings) == (None, [])
    assert smoke(*[FINISH] * 2, model="another").earlier is None
    (first.csv.parent / "0-smoke.csv").write_text("torn")
    same = smoke(*[HELLO, FINISH] * 2)
    assert (same.earlier_runs, same.findings, same.changed) == (1, [], [])

    look = call("list") | {"thought": "Let me see. " * 9}
    worse = smoke(look, HELLO, FINISH, *[look] * 6, temperature=0.5)
    assert [finding.partition(":")[0] for finding in worse.findings] == [
        "New failure mode",
        "Lower pass rate",
        "Extra tool calls",
        "Tools not called before",
        "Output growth",
    ]
    assert (worse.earlier_runs, worse.changed) == (2, ["the pin"])
    assert smoke(*[HELLO, FINISH] * 2).findings == []


def test_a_loop_after_the_work_is_a_failure_mode(tmp_path, scripted_engine):
    scripted_engine.replies = [HELLO] * 6
    now = skillbench.smoke(root=tmp_path, repeats=1).now
    assert (now.pass_rate, now.failure_modes) == (1, {"stuck in a loop": 1})


def test_a_task_and_an_agent_of_your_own(tmp_path, sandbox):
    folder = task(tmp_path)
    smoke = ["smoke", "--repeats", "1", "--agent-cmd"]
    assert "no earlier run" in cli(tmp_path, *smoke, "touch done.txt", "--task", "job").stdout
    done = cli(tmp_path, *smoke, "true", "--task", folder, code=1)
    assert "New failure mode: no edit, in 1 of 1" in done.stdout
    assert [row["task_id"] for row in rows(done)] == ["job"]
    assert "match 'typo'" in cli(tmp_path, *smoke, "true", "--task", "typo", code=2).stderr


@pytest.mark.parametrize("command", ["true", "echo 'Error: 429' >&2; exit 1"])
def test_it_exits_1_if_no_trial_passes(tmp_path, sandbox, command):
    done = cli(tmp_path, "smoke", "--repeats", "2", "--agent-cmd", command, code=1)
    assert "No trial passed." in done.stdout


def test_the_real_model_makes_well_formed_calls_that_repeat(tmp_path, tiny):
    first, second = rows(
        skillbench.smoke(root=tmp_path, model=tiny.name, repeats=2, max_tokens=80).csv
    )
    assert first["outcome"] != "error"
    assert first["tool_sequence"].split()[0] in ("list", "search", "read", "write", "edit", "run")
    assert first["output_sha256"] == second["output_sha256"]
