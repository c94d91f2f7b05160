import glob
import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from difflib import SequenceMatcher

import pytest

import skillbench

from helpers import BUG, COMMAND, FIX, TEST, Repo, cli, git, mine_one, rows, wait_until, write


def test_the_json_contract(calc):
    mined = json.loads(cli(calc.path, "mine", "--miner=replay", "--json").stdout)
    assert [task["id"] for task in mined["tasks"]] == [calc.sign, calc.add]
    task = mined["tasks"][1]
    assert (task["commit"], task["kind"]) == (git(calc.path, "rev-parse", "HEAD~"), "fix")
    assert task["fail_to_pass"] == [f"tests/test_calc.py::test_add[a {x}]" for x in "bc"]
    assert task["pass_to_pass"] == ["tests/test_calc.py::test_add_zero"]
    assert task["statement"].startswith("Make add add\n\nThese tests fail")
    assert "def test_add(b):" in task["statement"]
    assert "E   assert -1 == (1 + 2)" in task["statement"]
    assert [item["reason"] for item in mined["skipped"]] == ["first commit"]


def test_mining_again_repeats_itself_and_only_reads_the_repository(calc):
    def snapshot():
        return {path: path.read_bytes() for path in calc.path.rglob("*") if path.is_file()}

    write(calc.path, {"src/calc/__init__.py": "unsaved = work\n"})
    before = snapshot()
    done = cli(calc.path, "mine", "--force", "--commit", "HEAD~")
    assert "1 to validate" in done.stderr
    assert snapshot() == before


def test_an_edited_task_is_kept(calc):
    path = calc.path / ".bench/tasks" / calc.add / "task.toml"
    path.write_text(path.read_text().replace("Make add add", "My own words"))
    summary = cli(calc.path, "mine", "--miner=replay").stdout
    assert "My own words" in summary
    assert "2 tasks from 3 commits" in summary
    assert "1 skipped: first commit" in summary


def test_a_merge_is_told_in_its_branchs_words(repo):
    repo.commit("Start", {"app.py": BUG})
    repo.git("switch", "-c", "topic")
    repo.commit("Test that f is two", {"tests/test_café x.py": TEST})
    repo.commit("Just `return 1 + 1`", {"app.py": "def f():\n    return 1 + 1\n"})
    repo.git("switch", "main")
    repo.commit("Unrelated", {"README.md": "Hello\n"})
    repo.git("merge", "topic", "-m", "Merge pull request #1 from test/topic")
    (task,) = skillbench.mine(repo.path, miner="replay", root=repo.path).tasks
    assert task.statement.startswith("Test that f is two\n\nJust `[...]`\n\nThese tests")
    assert task.tests.fail_to_pass == ["tests/test_café x.py::test_f"]


def test_message_mode_hides_the_tests_and_names_what_they_need(repo, sandbox):
    source = "import time\nLIMIT = 3\n"
    source += "def f(loud=False):\n    return _two()\n\ndef _two():\n    return 2\n"
    test = (
        "import app\n\ndef test_secret():\n    assert app.time and app.f(True) == app.LIMIT - 1\n"
    )
    task = mine_one(
        repo, {"app.py": BUG}, {"app.py": source, "test_a.py": test}, statement="message"
    )
    assert task.statement == (
        "Make f two\n\nThe change must provide these names:\n"
        "- app.py: import time\n- app.py: LIMIT\n- app.py: def f(loud=False)\n"
    )
    run = skillbench.score(root=repo.path, agents=["reference"], agent_cmd="ls")
    assert [row["outcome"] for row in rows(run)] == ["passed", "failed"]
    assert "== reply ==\napp.py\n\n" in skillbench.show(task.id, run=run, arm="command")


def test_wavering_tests_and_ids_are_dropped(repo, tmp_path, every_rerun):
    write(tmp_path, {"state/runs": ""})
    write(repo.path, {".bench/config.toml": f"[tests]\nwrite = ['{tmp_path}/state']"})
    tests = f"""
import pathlib, time, pytest

def test_lucky_at_first():
    counter = pathlib.Path("{tmp_path}/state/runs")
    counter.write_text(counter.read_text() + "x")
    assert f() == 2 and len(counter.read_text()) < 6

@pytest.mark.parametrize("now", [time.time_ns()])
def test_clock(now):
    pass
"""
    task = mine_one(repo, {"app.py": BUG}, {"app.py": FIX, "test_a.py": TEST + tests})
    assert task.tests.fail_to_pass == ["test_a.py::test_f"]
    assert task.tests.pass_to_pass == []
    assert task.tests.unstable == ["test_a.py::test_lucky_at_first"]


def test_old_tests_that_an_import_blocks_earn_no_credit(repo, sandbox):
    old = "from app import f\n\ndef test_f():\n    assert f() == 1\n"
    new = old.replace("import f", "import f, g") + "\ndef test_g():\n    assert g() == 2\n"
    after = {"app.py": BUG + "def g():\n    return 2\n", "test_a.py": new}
    task = mine_one(repo, {"app.py": BUG, "test_a.py": old}, after)
    assert task.tests.fail_to_pass == ["test_a.py::test_f", "test_a.py::test_g"]
    for code, failure_mode in [
        ("g = 0", "tests failed"),
        ("f = g = lambda: 2", "broke other tests"),
    ]:
        (row,) = rows(skillbench.score(root=repo.path, agent_cmd=f"echo '{code}' >> app.py"))
        assert (row["score"], row["failure_mode"]) == ("0", failure_mode)


def test_a_commit_that_only_an_import_needs_is_no_task(repo):
    after = {"app.py": FIX + "g = 0\n", "test_a.py": TEST.replace("import f", "import f, g")}
    skipped = mine_one(repo, {"app.py": FIX, "test_a.py": TEST}, after)
    assert skipped.reason == "only an import fails without the fix"


def test_breakage_is_seen_when_conftest_needs_the_fix(repo, sandbox):
    before = {"app.py": BUG, "other.py": "", "test_other.py": "import other\ndef test(): pass"}
    after = {"app.py": FIX + "g = 0\n", "conftest.py": "from app import g", "test_a.py": TEST}
    mine_one(repo, before, after)
    command = "echo 'g = f = lambda: 2' > app.py; rm other.py"
    (row,) = rows(skillbench.score(root=repo.path, agent_cmd=command))
    assert row["failure_mode"] == "broke other tests"


def test_a_doctest_that_goes_with_its_docstring_is_not_broken(repo, sandbox):
    documented = 'def f():\n    """\n    >>> f() > 0\n    True\n    """\n    return {}\n'
    before = {"app.py": documented.format(1), "pytest.ini": "[pytest]\naddopts = --doctest-modules"}
    mine_one(repo, before, {"app.py": documented.format(2), "test_a.py": TEST})
    for command, outcome in [
        ("echo 'f = lambda: 2' > app.py", "passed"),
        ("sed -i 's/return 1/return 2/; s/True/False/' app.py", "failed"),
    ]:
        assert rows(skillbench.score(root=repo.path, agent_cmd=command))[0]["outcome"] == outcome


def test_a_secret_in_a_tests_id_or_output_stays_out_of_the_task(repo):
    url, key = "postgres://shop:hunter2hunter2@localhost/shop", "sk-" + "0a1b2c3d4e5f6g7h8i9j" * 3
    settings = {".bench/config.toml": '[tests]\nfiles = [".env"]'}
    write(repo.path, settings | {".env": f"DATABASE_URL={url}\nAPI_KEY={key}\n"})
    test = """
        import pytest, app
        URL, KEY = (line.split("=")[1] for line in open(".env").read().split())

        @pytest.mark.parametrize("url", [URL])
        @pytest.mark.parametrize("least", [1, 2])
        def test_url(url, least):
            assert app.f() >= least

        def test_key():
            assert (KEY, app.f()) == (KEY, 2)
    """
    task = mine_one(repo, {"app.py": BUG}, {"app.py": FIX, "test_a.py": test})
    assert (task.tests.fail_to_pass, task.tests.pass_to_pass) == (["test_a.py::test_key"], [])
    stored = (repo.path / ".bench/tasks" / task.id / "task.toml").read_text()
    assert [piece for piece in ("hunter2", key[:8], key[-8:]) if piece in stored] == []


def test_a_long_data_file_is_not_compared_in_quadratic_time(repo, monkeypatch):
    compare = SequenceMatcher.set_seq2

    def compare_if_short(matcher, lines):
        assert len(lines) < 10_000
        compare(matcher, lines)

    monkeypatch.setattr(SequenceMatcher, "set_seq2", compare_if_short)
    old, new = ("".join(f"v{n if n % 4 else n * k} = 0\n" for n in range(20_000)) for k in (1, 99))
    test = "import app\ntest_f = lambda: {2: None}[app.f()]"  # has no function to show
    before = {"app.py": old + BUG, "tests/data.txt": old}
    after = {"app.py": new + FIX, "tests/data.txt": new, "tests/test_a.py": test}
    task = mine_one(repo, before, after, kinds=["review", "fix"])
    assert "v1979604 = 0" in task.statement


def test_a_bug_that_kills_pytest_does_not_hide_the_other_tests(repo):
    bug = "import os\n\ndef f():\n    os._exit(0)\n"
    after = {"app.py": FIX, "test_a.py": TEST + "\ndef test_later():\n    pass\n"}
    task = mine_one(repo, {"app.py": bug}, after)
    assert task.tests.fail_to_pass == ["test_a.py::test_f"]
    assert task.tests.pass_to_pass == ["test_a.py::test_later"]


@pytest.mark.parametrize(
    ("test", "reason", "detail", "remedy"),
    [
        ("def test_a(): pass", "no test fails without the fix", "", ""),
        ("import absent", "tests can't be imported", "named 'absent'", "`tests.requirements`"),
        ("def test_a(): assert 0", "tests fail even with the fix", "assert 0", "`[tests]`"),
        ("import os; os.environ['DB_URL']", "tests can't be imported", "DB_URL", "`tests.env`"),
        ("def test_a(odd): pass", "tests fail even with the fix", "", "plugin is missing"),
        ("def test_a(): open('.env')", "tests fail even with the fix", ".env", "`tests.files`"),
        (
            "import pytest\ndef test_a(): pytest.skip('needs the environment variable CI')",
            *("tests are all skipped", "variable CI", "`tests.env`"),
        ),
    ],
)
def test_reasons_found_by_running(repo, test, reason, detail, remedy):
    skipped = mine_one(repo, {"app.py": BUG}, {"app.py": FIX, "test_a.py": test})
    assert skipped.reason == reason
    assert detail in skipped.detail
    assert remedy in skipped.remedy
    assert bool(remedy) == bool(skipped.remedy)


def test_commits_are_validated_side_by_side(calc, tmp_path_factory):
    """Before each run of tests, `setup` signs in and waits for a second run to do the same."""
    folder = tmp_path_factory.mktemp("meeting")
    meet = f"""
        mktemp -p {folder}
        for _ in $(seq 600); do [ $(ls {folder} | wc -l) -gt 1 ] && exit; sleep 0.1; done
        touch {folder}/alone
    """
    write(calc.path, {".bench/config.toml": f"[tests]\nwrite = ['{folder}']\nsetup = '''{meet}'''"})
    mined = skillbench.mine(calc.path, miner="replay", root=calc.path, last=2, jobs=2, force=True)
    assert len(mined.tasks) == 2
    assert len(list(folder.iterdir())) > 1
    assert not (folder / "alone").exists()


def test_a_second_mine_looks_only_at_new_commits(repo):
    repo.commit("Start", {"app.py": BUG})
    repo.commit("Nothing to see", {"app.py": BUG + "\n", "test_b.py": "def test(): pass"})
    assert "1 to validate" in cli(repo.path, "mine", "--miner=replay", code=2).stderr
    repo.commit("Two", {"app.py": FIX, "test_a.py": TEST})
    assert "1 to validate" in cli(repo.path, "mine", "--miner=replay").stderr
    done = cli(repo.path, "mine", "--miner=replay")
    assert "0 to validate" in done.stderr
    assert "1 skipped: no test fails without the fix" in done.stdout
    assert "2 to validate" in cli(repo.path, "mine", "--miner=replay", "--force").stderr


def test_an_interrupted_mine_keeps_its_work(repo):
    repo.commit("Start", {"app.py": ""})
    for number in range(3):
        test = f"import app\ndef test(): assert app.n >= {number}"
        repo.commit("Count", {"app.py": f"n = {number}", f"test_{number}.py": test})
    command = [*COMMAND, "mine", "--miner=replay", "--jobs=1"]
    with subprocess.Popen(command, cwd=repo.path, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("[1/3]"))
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    assert "2 to validate" in cli(repo.path, "mine", "--miner=replay").stderr


def test_a_cluster_that_loses_a_worker_gives_the_same_tasks(repo, cluster, tmp_path, caplog):
    pyproject = '[project]\nname = "app"\ndynamic = ["version"]\n'
    repo.commit("Start", {"app.py": BUG, "pyproject.toml": pyproject})
    repo.git("tag", "v4.5")
    repo.commit("Nothing to see", {"app.py": BUG + "\n", "test_b.py": "def test(): pass"})
    repo.commit("Two", {"app.py": FIX, "test_a.py": TEST})
    local = skillbench.mine(repo.path, miner="replay", root=repo.path, suite=tmp_path / "local")

    scratch = tmp_path / "doomed"
    scratch.mkdir()
    doomed, _ = cluster.add_worker(TMPDIR=str(scratch)), cluster.add_worker()
    with ThreadPoolExecutor() as pool:
        given = {"root": repo.path, "suite": tmp_path / "remote", "scheduler": cluster.address}
        mining = pool.submit(skillbench.mine, repo.path, miner="replay", **given)
        wait_until(lambda: mining.done() or glob.glob(f"{scratch}/skillbench-*/tree/app.py"))
        doomed.kill()
    remote = mining.result()
    assert "is gone. Another will do its work" in caplog.text
    assert remote.skipped == local.skipped
    assert remote.skipped[0].reason == "no test fails without the fix"
    (task,) = remote.tasks
    assert task.environment.project_version == "4.5"
    assert len({(m.suite / task.id / "task.toml").read_bytes() for m in (local, remote)}) == 1


def test_a_broken_set_up_is_named_before_the_rest_are_tried(repo):
    repo.commit("Start", {"app.py": ""})
    for number in range(9):
        repo.commit("Count", {"app.py": f"n = {number}", "test_a.py": f"import absent # {number}"})
    done = cli(repo.path, "mine", "--miner=replay", "--jobs=1", "--json", code=2)
    assert "provides `absent` to `tests.requirements`" in done.stderr.splitlines()[-1]
    reasons = [item["reason"] for item in json.loads(done.stdout)["skipped"]]
    assert len(reasons) == 10
    assert sum(reason.startswith("not tried") for reason in reasons) >= 3


def test_filters(calc):
    def mined(**filters):
        return [
            task.id
            for task in skillbench.mine(calc.path, miner="replay", root=calc.path, **filters).tasks
        ]

    assert mined(tags=["small", "large", "feature"], paths=["src/calc"]) == [calc.add]
    assert mined(tags=["large"]) == mined(paths=["src/cal"]) == []
    run = cli(calc.path, "score", "--agent=noop", "--tag=bug-fix", "--path=*.py", "--kind=fix")
    assert [row["task_id"] for row in rows(run)] == [calc.sign]
    assert "No task in" in cli(calc.path, "score", "--agent=noop", "--kind=test", code=2).stderr


def test_a_test_command_is_stored_with_the_task(repo):
    after = {"app.py": FIX, "test_a.py": "import os; os.environ['NEEDED']\n" + TEST}
    assert mine_one(repo, {"app.py": BUG}, after, test_cmd="NEEDED=1 pytest").tests.fail_to_pass
    assert rows(skillbench.score(root=repo.path, agents=["reference"]))[0]["outcome"] == "passed"


def test_a_test_command_with_a_key_in_it_is_refused(tmp_path):
    with pytest.raises(skillbench.SkillbenchError, match="holds a secret"):
        skillbench.mine(tmp_path, root=tmp_path, test_cmd="API_TOKEN=madeUp5521zz pytest")


def test_repositories_that_cannot_be_mined(repo, calc, tmp_path):
    assert "not a git repository" in cli(tmp_path, "mine", code=2).stderr
    assert "no commits" in cli(repo.path, "mine", code=2).stderr
    repo.commit("Start", {"app.py": BUG})
    done = cli(repo.path, "mine", "--json", code=2)
    assert "has no tests" in done.stderr
    assert json.loads(done.stdout)["tasks"] == []
    git(tmp_path, "clone", "--depth=1", calc.path.as_uri(), "shallow")
    assert (
        "git fetch --unshallow"
        in cli(tmp_path / "shallow", "mine", "--miner=replay", code=2).stderr
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--commit", "nothing"], "has no commit 'nothing'"),
        (["--since", "soon"], "not a date"),
        (["--since", "2099-01-01"], "No commit is that recent"),
        (["--last", "0"], "at least 1"),
        (["--python", "no/python"], "There is no Python at"),
        (["--tag", "tiny"], "'small', 'medium'"),
        (["--jobs", "0"], "`jobs`"),
    ],
)
def test_bad_flags(calc, arguments, message):
    assert message in cli(calc.path, "mine", "--miner=replay", *arguments, code=2).stderr


def test_a_task_whose_starting_files_have_changed_is_stale(calc, tiny):
    given = {"root": calc.path, "tasks": [calc.add], "agents": ["reference"]}
    (before,) = rows(skillbench.score(**given))
    assert before["outcome"] == "passed"
    # The changelog is no longer undone, as if a later skillbench gave it another role.
    path = calc.path / ".bench/tasks" / calc.add / "task.toml"
    path.write_text(path.read_text().replace('"CHANGES.md",', ""))
    (after,) = rows(skillbench.score(**given))
    assert (after["outcome"], after["failure_mode"]) == ("error", "stale task")
    assert "starting files" in after["detail"]
    given |= {"agents": [], "models": [tiny.name], "fix_bits_only": True}
    assert [row["failure_mode"] for row in rows(skillbench.score(**given))] == ["stale task"]


def test_a_task_works_in_a_clone_without_its_submodules(repo, tmp_path):
    inner = Repo(tmp_path / "inner")
    inner.commit("Start", {"lib.py": "inner = 1"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", inner.path, "vendor/inner")
    task = mine_one(repo, {"app.py": BUG}, {"app.py": FIX, "test_a.py": TEST})
    assert task.start_sha256
    repo.git("add", ".bench")
    repo.git("commit", "-m", "Add the task")
    git(tmp_path, "clone", repo.path, "clone")
    (row,) = rows(skillbench.score(root=tmp_path / "clone", agents=["reference"]))
    assert row["outcome"] == "passed"
