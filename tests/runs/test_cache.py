import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import miners
import skillbench
from skillbench.models.chat import EngineError
from skillbench.models.engine import Engine
from skillbench.models.lock import LOCK, Lock
from skillbench.oracles.base import Verdict
from skillbench.runs.cache import CacheEntry, TrialCache
from skillbench.runs.results import TrialResult
from skillbench.runs.trial import Trial, result_of
from skillbench.tasks.written import TaskFile, WrittenTask
from skillbench.workspace import hashing
from skillbench.workspace.sandbox import Sandbox

from helpers import COMMAND, FINISH, call, cli, column, rows, skill, task, traces, write

FIX = "```python\ndef add(a, b):\n    return a + b\n```"
THIS_RUNS = {"run_id", "cached"}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch, sandbox):
    monkeypatch.setenv("SKILLBENCH_TRIALS_MB", "1")


@pytest.fixture
def jobs(monkeypatch):
    """Each command that a sandbox ran, apart from the one that tries it out."""
    found, run = [], Sandbox.run

    def counted(self, argv, *arguments, **options):
        found.extend([argv] * (argv != ["true"]))
        return run(self, argv, *arguments, **options)

    monkeypatch.setattr(Sandbox, "run", counted)
    return found


@pytest.fixture
def edit(calc, scripted_engine, tmp_path):
    """Scores one mined task with a model that fixes it, and gives the rows."""
    Lock.load(tmp_path).write(calc.path / LOCK)
    scripted_engine.replies = lambda messages: FIX
    return lambda **given: rows(skillbench.score(root=calc.path, tasks=[calc.add], **given))


def cached(found):
    return [row["cached"] == "true" for row in found]


def lasting(found):
    return [{name: row[name] for name in row.keys() - THIS_RUNS} for row in found]


def test_a_rerun_gives_the_same_rows_with_no_model_and_no_test(calc, tiny, jobs, monkeypatch):
    given = {
        "root": calc.path,
        "models": [tiny.name],
        "tasks": [calc.add],
        "max_tokens": 32,
        "repeats": 1,
    }
    first = skillbench.score(**given, fix_bits=True)
    assert jobs
    jobs.clear()
    monkeypatch.setattr(Engine, "load", lambda self: pytest.fail("a model was loaded"))
    second = skillbench.score(**given, fix_bits=True)
    assert (cached(rows(first)), cached(rows(second)), jobs) == ([False], [True], [])
    assert lasting(rows(second)) == lasting(rows(first))
    assert float(rows(second)[0]["seconds"]) > 0
    shown = skillbench.show(calc.add, run=second)
    assert shown.replace(", cached", "") == skillbench.show(calc.add, run=first) != shown
    (quick,) = rows(skillbench.score(**given, fix_bits_only=True))
    assert quick["fix_bits"] == rows(first)[0]["fix_bits"] != ""
    assert rows(skillbench.score(**given))[0]["fix_bits"] == ""


def test_editing_one_skill_reruns_only_its_arm(edit, scripted_engine, tmp_path):
    skills = [skill(tmp_path, "one"), skill(tmp_path, "two")]
    first = edit(skills=skills)
    skill(tmp_path, "two", "Reworded.")
    second = edit(skills=skills)
    assert (cached(second), len(scripted_engine.heard)) == ([True, True, False], 4)
    same = [a["trial_id"] == b["trial_id"] for a, b in zip(first, second, strict=True)]
    assert same == [True, True, False]
    assert cached(edit(skills=skills, no_cache=True)) == [False] * 3


def test_what_can_change_a_reply_is_in_the_key(edit, calc, scripted_engine, tiny, monkeypatch):
    scripted_engine.replies = lambda messages: "No edit."
    assert cached(edit()) == [False]
    assert cached(edit(repeats=2, variants=1)) == [True, False, False]
    for change in ({"seed": 1}, {"temperature": 0.5}, {"skill_in": "system"}, {"repair": True}):
        assert cached(edit(repeats=1, **change)) == [False], change
    assert cached(edit(label="other", budget="2h")) == [True]

    path = calc.path / ".bench/tasks" / calc.add / "task.toml"
    path.write_text(path.read_text().replace("Make add add", "Make it add"))
    assert cached(edit()) == [False]
    monkeypatch.setitem(vars(tiny), "build", "another engine")
    assert cached(edit()) == [False]


def test_another_skillbench_keeps_the_reply_and_grades_it_anew(calc, tiny, tmp_path):
    copy = tmp_path / "copy"
    for package in (miners, skillbench):
        shutil.copytree(package.__path__[0], copy / package.__name__)
    score = ["score", "--task", calc.add, "--model", tiny.name, "--max-tokens", "2"]
    score += ["--agent", "edit", "--agent", "noop"]
    first = rows(cli(calc.path, *score, env={"PYTHONPATH": str(copy)}))
    for source in copy.rglob("*.py"):
        source.write_text(source.read_text() + "# A comment.\n")
    second = rows(cli(calc.path, *score, env={"PYTHONPATH": str(copy)}))

    hashes = [name for name in first[0] if name.endswith("_sha256")]
    assert column(second, *hashes) == column(first, *hashes)
    assert cached(second) == [True, False]  # a control's work is kept only with its verdict
    old, new = (traces(csv)[0] for csv in sorted(calc.path.glob("results/2*.csv")))
    assert (new["trial_id"], new["arm"]) == (old["trial_id"], "edit")
    assert new["grade_seconds"] != old["grade_seconds"]


def test_another_test_environment_keeps_the_work_but_not_the_verdict(edit, calc, scripted_engine):
    (first,) = edit()
    write(calc.path, {".bench/config.toml": "[tests]\nsetup = 'false'"})
    (broken,) = edit()
    assert (first["outcome"], broken["outcome"], len(scripted_engine.heard)) == (
        "passed",
        "error",
        1,
    )


def test_tests_that_reach_outside_are_run_each_time(edit, calc, scripted_engine, jobs, tmp_path):
    write(calc.path, {".bench/config.toml": f"[tests]\nread = ['{skill(tmp_path)}']"})
    scripted_engine.replies = lambda messages: "No edit."
    assert cached(edit(agents=["edit", "noop"])) == [False, False]
    jobs.clear()
    assert cached(edit(agents=["edit"])) == [True]
    assert jobs
    assert cached(edit(agents=["noop"])) == [False]


def test_fresh_work_meets_the_whole_suite_if_cached_work_did(
    edit, scripted_engine, tmp_path, monkeypatch
):
    scripted_engine.replies = lambda messages: FIX.replace(
        "\n```", "\n\ndef double(x):\n    return 0\n```"
    )
    edit()
    monkeypatch.setattr("skillbench.runs.run.MIN_SUITE_SECONDS", 0.001)
    found = edit(skills=[skill(tmp_path)], budget=0.01)
    assert cached(found) == [True, False]
    assert column(found, "failure_mode", "regression_scope") == [("broke other tests", "suite")] * 2


def test_no_verdict_is_kept_without_a_sandbox(tmp_path):
    flag = skill(tmp_path)
    task(tmp_path, {"type": "script", "run": f"test -e {flag}"})
    write(tmp_path, {".bench/config.toml": "[sandbox]\nenabled = false"})
    first = rows(skillbench.score(root=tmp_path, agents=["noop"]))
    flag.rename(tmp_path / "gone")
    second = rows(skillbench.score(root=tmp_path, agents=["noop"]))
    assert column(first + second, "outcome") == [("passed",), ("failed",)]


def test_errors_and_timeouts_are_not_kept(edit, scripted_engine):
    scripted_engine.replies = [EngineError("out of memory"), "No edit.", "No edit."]
    assert column(edit(), "outcome") == [("error",)]
    scripted_engine.stop = "time"
    assert column(edit(), "failure_mode", "cached") == [("agent timed out", "false")]
    scripted_engine.stop = "length"
    assert [*cached(edit()), *cached(edit())] == [False, True]
    scripted_engine.replies = [EngineError("out of memory"), "No edit."]
    assert [*cached(edit(no_cache=True)), *cached(edit())] == [False, False]


def test_a_command_agent_is_never_cached(tmp_path, sandbox):
    task(tmp_path)
    runs = [skillbench.score(root=tmp_path, agent_cmd="touch done.txt") for _ in range(2)]
    assert [column(rows(run), "outcome", "cached") for run in runs] == [[("passed", "false")]] * 2


def test_the_tools_agent_rests_on_its_surroundings(tmp_path, scripted_engine, sandbox, monkeypatch):
    def again(config):
        write(tmp_path, {".bench/config.toml": f"[agent]\n{config}"})
        scripted_engine.replies = [call("run", command="sleep $PAUSE"), FINISH]
        return cached(rows(skillbench.score(root=tmp_path))) == [True]

    task(tmp_path)
    monkeypatch.setenv("PAUSE", "0")
    passed = "pass_env = ['PAUSE']"
    assert [again(passed), again(passed)] == [False, True]
    monkeypatch.setenv("PAUSE", "0.0")
    assert not again(passed)
    task(tmp_path, {"exists": "other.txt"})
    assert not again(passed)
    for unpinned in ("network = true", "command_timeout = 0.2\nenv = { PAUSE = '9' }"):
        assert [again(unpinned), again(unpinned)] == [False, False]


def test_an_environment_of_the_users_is_hashed_file_by_file(tmp_path):
    write(tmp_path, {"bin/python": "", "lib/python3.11/site-packages/dep/deep/core.py": "a = 1"})
    before = hashing._programs_sha256(tmp_path / "bin", True)
    write(tmp_path, {"lib/python3.11/site-packages/dep/__pycache__/core.pyc": ""})
    assert hashing._programs_sha256(tmp_path / "bin", True) == before
    write(tmp_path, {"lib/python3.11/site-packages/dep/deep/core.py": "a = 22"})
    assert hashing._programs_sha256(tmp_path / "bin", True) != before


def entry(size=0, seed=0):
    job = WrittenTask("job", TaskFile(statement="Go.", oracle=[{"type": "script", "run": "true"}]))
    trial = result_of(Trial(job, "none", "noop"), Verdict("passed", 100.0))
    return CacheEntry(
        TrialResult(trial.trace, trial.archive, random.Random(seed).randbytes(size)), "a", "b"
    )


def test_a_damaged_entry_is_a_miss_or_still_right():
    cache, good, chance = TrialCache(), entry(100), random.Random(0)
    cache.put("key", good)
    ((path, _),) = cache.files()
    data, found = path.read_bytes(), []
    for place in chance.sample(range(len(data)), 300):
        flipped = bytes([data[place] ^ 1 << chance.randrange(8)])
        for damaged in (data[:place], data[:place] + flipped + data[place + 1 :]):
            path.write_bytes(damaged)
            found.append(cache.get("key"))
    assert None in found
    assert all(item in (None, good) for item in found)
    path.with_stem("kez").write_bytes(data)
    assert cache.get("kez") is None


def test_the_least_recently_used_go_first():
    cache = TrialCache()
    for number in range(12):
        cache.put(f"key{number}", entry(200_000, number))
        for path, facts in cache.files():  # a second passes
            os.utime(path, (facts.st_atime, facts.st_mtime - 1))
        assert cache.get("key0")
        assert skillbench.cache().bytes <= 2**20
    assert (cache.get("key1"), bool(cache.get("key11"))) == (None, True)


def test_runs_can_share_it():
    def use(number):
        cache, seen = TrialCache(), []
        for step in range(30):
            cache.put(f"key{step % 9}", entry(150_000, step % 9))
            seen.append((found := cache.get(f"key{number}")) and found.result.patch)
        return set(seen) - {None} == {entry(150_000, number).result.patch}

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(4)))


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, trial_cache, caplog):
    trial_cache.rmdir()
    trial_cache.write_text("A file in the folder's place.")
    task(tmp_path)
    assert len(rows(skillbench.score(root=tmp_path, agents=["noop"], repeats=2))) == 2
    assert caplog.text.count("can't be cached") == 1


def test_the_command_line(tmp_path):
    task(tmp_path)
    env = {"SKILLBENCH_CACHE": str(tmp_path / "cache")}
    score = [*COMMAND, "score", "--agent", "noop"]
    both = [
        subprocess.Popen(score, cwd=tmp_path, env=os.environ | env, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    assert all(rows(Path(p.communicate()[0].decode().splitlines()[-1])) for p in both)
    assert cli(tmp_path, "cache", env=env).stdout.startswith("1 trial, 0.0 of 1 MB")
    assert cli(tmp_path, "cache", "--clear", env=env).stdout.startswith("0 trials")
    wrong = cli(tmp_path, "cache", env={"SKILLBENCH_TRIALS_MB": "1 GB"}, code=2)
    assert "SKILLBENCH_TRIALS_MB" in wrong.stderr
