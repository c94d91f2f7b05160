"""Trials side by side. Barriers in the server show what overlaps, so nothing here is timed."""

import json
import os
import signal
import sys
import threading
from itertools import count

import pytest
import tomli_w

import skillbench
from skillbench import SkillbenchError
from skillbench.models.address import Address

from helpers import FINISH, column, rows, skill, task, wait_until, write
from scripted import HANG, says, scripted, use

OWN_TO_A_RUN = {"run_id", "started_at", "sitting", "trial_id", "seconds", "grade_seconds"}
DONE, YES = use("finish", reply="Done."), {"evidence": "It is there.", "answer": "yes"}
HARNESS = """\
import json, os, sys, urllib.request
if "--version" in sys.argv:
    sys.exit(print("1.0"))
body = json.dumps({"messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
answer = json.load(urllib.request.urlopen(os.environ["URL"] + "/chat/completions", body))
open(answer["choices"][0]["message"]["content"], "w")
"""


@pytest.fixture
def server():
    with scripted() as server:
        yield server


@pytest.fixture
def score(tmp_path, server):
    """`reply` is the server's, or a function of the request."""

    def score(reply, **given):
        server.replies = [reply]
        return skillbench.score(**{"root": tmp_path, "models": [server.model]} | given)

    return score


def lasting(path):
    return [{name: row[name] for name in row.keys() - OWN_TO_A_RUN} for row in rows(path)]


def together(number, reply):
    """A server that answers only once it has this many requests."""
    barrier = threading.Barrier(number, timeout=60)

    def wait(body):
        barrier.wait()
        return reply(body) if callable(reply) else reply

    return wait


def configure(root, **tables):
    write(root, {".bench/config.toml": tomli_w.dumps(tables).encode()})


def tasks(root, names, *oracles):
    for name in names:
        task(root, *oracles, name=name, statement=f"Do job {name}.")


def test_eight_at_once_give_the_rows_of_one_at_a_time(score, tmp_path):
    def reply(body):
        """It depends on the seed, which each task and repeat has its own of."""
        name = "done.txt" if body["seed"] % 2 else "other.txt"
        return DONE if body["messages"][2:] else use("write", path=name, content="")

    tasks(tmp_path, "ab")
    given = {"skills": [skill(tmp_path)], "repeats": 2}
    expected = lasting(score(reply, **given))
    assert {row["outcome"] for row in expected} == {"passed", "failed"}
    assert lasting(score(together(8, reply), **given, jobs=8)) == expected


def test_a_slow_trial_holds_up_no_other_and_keeps_its_place(score, tmp_path):
    def reply(body):
        if "Do job a." in str(body):
            wait_until(lambda: len(rows(next(tmp_path.glob("results/*.csv")))) == 3, seconds=60)
        return DONE

    tasks(tmp_path, "abcd")
    assert [row["task_id"] for row in rows(score(reply, jobs=2))] == list("abcd")


def test_sorting_keeps_a_row_whose_cell_spells_its_arm_otherwise(score, server, tmp_path):
    task(tmp_path)
    server.pages["/v1/models"] = (404, "")
    path = score(DONE, models=[server.model, f"coder  q4@{server.url}"], jobs=2)
    assert column(rows(path), "arm") == [("coder",), ("coder q4",)]


def test_mined_tasks_are_graded_by_their_tests_and_cached_arms_join_in(score, calc):
    fix = "src/calc/__init__.py\n<<<<<<< SEARCH\n    return a - b\n=======\n    return a + b\n"
    given = {"root": calc.path, "agents": ["edit", "noop"], "tasks": [calc.add], "repeats": 2}
    skillbench.score(**given | {"agents": ["noop"], "repeats": 1})
    found = rows(score(together(2, says(f"{fix}>>>>>>> REPLACE")), **given, repair=True, jobs=4))
    assert column(found, "arm", "outcome", "cached") == [
        ("edit", "passed", "false"),
        ("noop", "failed", "true"),
        ("edit", "passed", "false"),
        ("noop", "failed", "false"),
    ]


def test_tests_that_share_something_never_overlap(score, tmp_path, tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")
    configure(tmp_path, tests={"write": [str(shared)]})
    alone = f"mkdir {shared}/in-use && sleep 0.1 && rmdir {shared}/in-use"
    tasks(tmp_path, "abcd", {"type": "script", "run": alone})
    assert column(rows(score(together(4, DONE), jobs=4)), "outcome") == [("passed",)] * 4


def test_other_tests_do_overlap(sandbox, score, tmp_path, tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")
    configure(tmp_path, tests={"write": [str(shared)], "jobs": 2, "timeout": 30})
    for own, other in ("ab", "ba"):
        meet = f"touch {shared}/{own}; until test -e {shared}/{other}; do sleep 0.02; done"
        task(tmp_path, {"type": "script", "run": meet}, name=own)
    assert column(rows(score(DONE, jobs=2)), "outcome") == [("passed",)] * 2


def test_agents_that_share_a_folder_go_one_at_a_time(score, tmp_path, tmp_path_factory, caplog):
    shared = tmp_path_factory.mktemp("shared")
    configure(tmp_path, agent={"write": [str(shared)]})
    task(tmp_path)
    alone = f"mkdir {shared}/in-use && sleep 0.1 && rmdir {shared}/in-use && touch done.txt"
    path = skillbench.score(
        root=tmp_path, agent_cmd=alone, repeats=3, jobs=3, unsandboxed_shell=True
    )
    assert column(rows(path), "outcome") == [("passed",)] * 3
    assert "1 at a time: `[agent]` opens a server or a folder" in caplog.text


def test_a_judge_on_an_endpoint_is_asked_side_by_side(score, server, tmp_path):
    configure(tmp_path, tests={"jobs": 1})
    task(tmp_path, {"type": "judge", "rubric": ["It is done."]})
    verdict = together(3, says(json.dumps(YES)))
    path = score(
        lambda body: DONE if "tools" in body else verdict(body),
        judge=server.model,
        repeats=3,
        jobs=3,
    )
    assert column(rows(path), "outcome") == [("passed",)] * 3


def test_a_model_in_this_process_stays_in_one_thread(score, tmp_path, scripted_engine, caplog):
    def reply(heard):
        threads.add(threading.current_thread())
        return YES if "Is this claim true?" in heard[-1] else FINISH

    threads, scripted_engine.replies = set(), reply
    task(tmp_path, {"type": "judge", "rubric": ["It is done."]})
    as_judge = score(together(3, DONE), repeats=3, jobs=3)
    as_agent = skillbench.score(root=tmp_path, repeats=3, jobs=3)
    assert column(rows(as_judge) + rows(as_agent), "outcome") == [("passed",)] * 6
    assert threads == {threading.main_thread()}
    assert caplog.text.count("1 at a time") == 1


def test_harnesses_each_have_their_own_proxy(sandbox, score, tmp_path):
    def reply(body):
        return says("a.txt" if "Do job a." in str(body) else "b.txt")

    write(tmp_path, {"bin/toy": f"#!{sys.executable}\n{HARNESS}".encode()})
    (tmp_path / "bin/toy").chmod(0o755)
    toy = {"program": "bin/toy", "skills": "prompt", "env": {"URL": "{url}"}}
    configure(tmp_path, harness={"toy": toy}, tests={"jobs": 1})
    for name in "ab":
        tasks(tmp_path, name, {"exists": f"{name}.txt"})
    found = rows(score(together(2, reply), agents=["toy"], jobs=2))
    assert column(found, "outcome", "output_tokens") == [("passed", "7")] * 2


def test_a_hosted_model_gets_four_jobs_unless_told(score, tmp_path, monkeypatch, caplog):
    task(tmp_path)
    caplog.set_level("INFO")
    score(DONE)
    assert "at a time" not in caplog.text
    monkeypatch.setattr(Address, "is_hosted", True)
    assert len(rows(score(together(4, DONE), repeats=4))) == 4
    assert "(4 trials at a time)" in caplog.text


def test_time_in_a_server_s_queue_is_not_held_against_the_model(score, tmp_path):
    configure(tmp_path, agent={"timeout": 0.0001})
    task(tmp_path)
    path = score(DONE, jobs=2)
    assert column(rows(path), "outcome", "failure_mode") == [("error", "server too busy")]
    score(DONE, resume=path, jobs=1)
    assert column(rows(path), "outcome", "failure_mode") == [("limit", "agent timed out")]


def test_a_rate_limit_costs_no_trial(score, server, tmp_path):
    refused, numbers = (429, '{"error": {"message": "Too many requests."}}'), count()
    tasks(tmp_path, "abcd")
    expected = lasting(score(DONE, repeats=2))
    server.heard.clear()
    path = score(lambda _: DONE if next(numbers) % 6 == 5 else refused, repeats=2, jobs=8)
    assert (lasting(path), len(server.heard)) == (expected, 48)


@pytest.mark.parametrize("ending", [KeyboardInterrupt, SkillbenchError])
def test_a_stop_waits_for_no_reply_and_the_run_resumes(score, server, tmp_path, ending):
    def saved():
        return rows(next(tmp_path.glob("results/*.csv")))

    def reply(body):
        if "Do job c." in str(body):
            wait_until(lambda: len(saved()) == 2 and len(server.heard) == 4)
            if ending is SkillbenchError:
                return 429, '{"error": {"message": "No credit.", "code": "insufficient_quota"}}'
            os.kill(os.getpid(), signal.SIGINT)
        return DONE if "Do job b." in str(body) or "Do job d." in str(body) else HANG

    tasks(tmp_path, "abcd")
    with pytest.raises(ending):
        score(reply, jobs=4)
    kept, (path,) = saved(), tmp_path.glob("results/*.csv")
    assert column(kept, "task_id") == [("b",), ("d",)]
    finished = rows(score(together(2, DONE), resume=path))
    assert (finished[:2], column(finished[2:], "task_id")) == (kept, [("a",), ("c",)])
    assert len(set(column(finished, "sitting"))) == 1


def test_a_spent_time_budget_leaves_whole_pairs(score, tmp_path):
    tasks(tmp_path, "abc")
    path = score(together(2, DONE), skills=[skill(tmp_path)], budget=0.0001, jobs=8)
    assert column(rows(path), "task_id", "arm") == [("a", "none"), ("a", "careful")]


def test_smoke_triggers_and_noise_take_jobs(server, tmp_path):
    task(tmp_path)
    write(tmp_path, {"q.json": '[{"query": "Fix it.", "should_trigger": true}]'})
    server.replies, given = [together(2, DONE)], {"root": tmp_path, "repeats": 2, "jobs": 2}
    skillbench.smoke(model=server.model, **given)
    skillbench.noise(models=[server.model], variants=0, **given)
    skillbench.triggers(skill(tmp_path), queries=tmp_path / "q.json", model=server.model, **given)
    found = [row["outcome"] for path in tmp_path.glob("results/*.csv") for row in rows(path)]
    assert found == ["failed"] * 6
