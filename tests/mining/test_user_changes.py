"""What users do to their tasks and their history between one command and the next."""

import shutil
import subprocess
import sys
import tomllib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from skillbench.tasks.editing import rewrite
from skillbench.tasks.suite import Suite

from helpers import BUG, FIX, TEST, cli, git, rows, write


def file_of(repo, task_id):
    return repo.path / ".bench/tasks" / task_id / "task.toml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def mine(repo, **options):
    return skillbench.mine(repo.path, miner="replay", root=repo.path, **options)


def task_ids(repo):
    return {path.parent.name for path in repo.path.glob(".bench/tasks/*/task.toml")}


@pytest.mark.parametrize("has_checksums", [True, False], ids=["today's task", "format 1"])
def test_edits_and_comments_survive_mining_again(calc, has_checksums):
    path = file_of(calc, calc.add)
    if not has_checksums:
        path.write_text(path.read_text().partition("[as_mined]")[0])
    edit(path, "Make add add", "My own words")
    edit(path, "tags = [", '# For the billing team.\ntags = [\n    "billing",')
    edit(path, "[origin]", "[origin]  # see the ticket")
    for options in [{"force": True}, {"statement": "message"}, {"force": True}]:
        (task,) = mine(calc, commits=["HEAD~"], **options).tasks
        assert task.statement.startswith("My own words")
        assert "billing" in task.tags
        assert path.read_text().count("# ") == 2
    assert (task.mode, task.statement) == ("message", "My own words\n")


def test_an_unedited_statement_follows_the_mode_both_ways(calc):
    path = file_of(calc, calc.add)
    as_mined = path.read_text()
    (task,) = mine(calc, commits=["HEAD~"], statement="message").tasks
    assert task.statement == "Make add add\n"
    mine(calc, commits=["HEAD~"], statement="tests")
    assert tomllib.loads(path.read_text()) == tomllib.loads(as_mined)


def test_check_changes_only_the_stale_mark(calc):
    path = file_of(calc, calc.add)
    edit(path, "tags = [", "# Mine.\ntags = [")
    before = path.read_text()
    edit(path, 'test_add[a b]"', 'test_gone"')
    assert list(skillbench.check(root=calc.path, tasks=[calc.add]).stale) == [calc.add]
    edit(path, 'test_gone"', 'test_add[a b]"')
    assert skillbench.check(root=calc.path, tasks=[calc.add]).sound == [calc.add]
    assert [line for line in path.read_text().split("\n") if line] == [
        line for line in before.split("\n") if line
    ]


keys = st.sampled_from(["a", "b", "c d"])
plain = st.text("a\n\"'\\#é ", max_size=8) | st.integers(0, 9) | st.lists(keys, max_size=3)
tables = st.dictionaries(keys, plain)
documents = st.dictionaries(keys, plain | tables | st.lists(tables, max_size=2))


@pytest.mark.quick
@given(documents, documents)
def test_a_rewritten_file_holds_the_new_data_and_its_comment(tmp_path_factory, old, new):
    path = tmp_path_factory.getbasetemp() / "rewritten.toml"
    path.write_text("# Kept.\n" + tomli_w.dumps(old))
    rewrite(path, new)
    assert tomllib.loads(path.read_text()) == new
    assert path.read_text().startswith("# Kept.\n")


def test_a_deleted_task_stays_out_until_its_commit_is_named(calc):
    shutil.rmtree(file_of(calc, calc.add).parent)
    assert "only --commit brings it back" in cli(calc.path, "mine", "--miner=replay").stdout
    mine(calc, force=True)
    assert task_ids(calc) == {calc.sign}
    mine(calc, commits=["HEAD~"])
    assert task_ids(calc) == {calc.add, calc.sign}
    shutil.rmtree(calc.path / ".bench/tasks")
    assert [task.id for task in mine(calc, last=1).tasks] == [calc.sign]


def test_a_broken_task_is_named_and_stops_no_other(calc):
    path = file_of(calc, calc.add)
    path.write_text(broken := "<<<<<<< HEAD\n" + path.read_text())
    done = cli(calc.path, "score", "--agent", "reference")
    assert f"Leaving out {calc.add}" in done.stderr
    assert [row["task_id"] for row in rows(done)] == [calc.sign]
    assert [task.id for task in mine(calc, force=True).tasks] == [calc.sign]
    checked = skillbench.check(root=calc.path, prune=True)
    assert (checked.sound, list(checked.unchecked)) == ([calc.sign], [calc.add])
    assert path.read_text() == broken


def test_a_task_whose_commit_is_gone_stops_no_other(calc, tmp_path):
    git(calc.path, "commit", "--amend", "-q", "-m", "Other words")
    git(calc.path, "reflog", "expire", "--expire=now", "--all")
    git(calc.path, "gc", "-q", "--prune=now")
    done = cli(calc.path, "score", "--agent", "reference")
    assert f"Leaving out {calc.sign}" in done.stderr
    assert [(row["task_id"], row["outcome"]) for row in rows(done)] == [(calc.add, "passed")]
    skillbench.export_harbor(tmp_path / "harbor", root=calc.path)
    assert [path.name for path in (tmp_path / "harbor").iterdir()] == [calc.add]
    assert list(skillbench.check(root=calc.path, prune=True).unchecked) == [calc.sign]


def test_a_package_missing_from_the_users_environment_prunes_nothing(repo, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    uv = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", tmp_path / "venv"]
    subprocess.run([*uv, "pytest"], check=True)
    write(site, {"extra.py": ""})
    repo.commit("Start", {"app.py": "import extra\n" + BUG})
    repo.commit("Make f two", {"app.py": "import extra\n" + FIX, "test_app.py": TEST})
    (task,) = mine(repo, python=str(tmp_path / "venv")).tasks
    as_mined = file_of(repo, task.id).read_text()
    (site / "extra.py").unlink()
    assert "could not be checked" in cli(repo.path, "check", "--prune", code=2).stderr
    assert file_of(repo, task.id).read_text() == as_mined


def fix(repo, name):
    test = TEST.replace("app", name)
    return repo.commit("Make f two", {f"{name}.py": FIX, f"test_{name}.py": test})


@pytest.fixture
def branch(repo):
    """Two fixes on a branch, which differ only in their files' names."""
    repo.commit("Start", {"a.py": BUG, "b.py": BUG})
    repo.git("switch", "-qc", "topic")
    fix(repo, "a")
    fix(repo, "b")
    assert len(mine(repo).tasks) == 2
    return repo


def rebase(repo):
    repo.git("switch", "-q", "main")
    repo.commit("Go on", {"other.py": ""})
    repo.git("rebase", "-q", "main", "topic")


def test_a_task_follows_its_change_through_a_rebase_and_an_amendment(branch):
    old = file_of(branch, f"fix-{branch.git('rev-parse', 'HEAD')[:10]}")
    edit(old, "Make f two", "My own words")
    write(old.parent, {"notes.md": "Mine."})
    rebase(branch)
    write(branch.path, {"b.py": FIX + "# Amended.\n"})
    branch.git("commit", "-qa", "--amend", "--no-edit")
    newer, older = mine(branch).tasks
    assert task_ids(branch) == {newer.id, older.id}
    assert newer.statement.startswith("My own words")
    assert file_of(branch, newer.id).with_name("notes.md").exists()


def test_a_change_that_lands_twice_is_one_task(branch):
    before = task_ids(branch)
    branch.git("revert", "--no-edit", "HEAD")
    branch.git("cherry-pick", "-x", "HEAD~")
    skipped = mine(branch).skipped
    assert task_ids(branch) == before
    assert skipped[0].reason == "the same change as another task"


def test_a_suite_that_holds_a_change_twice_scores_it_once(branch, tmp_path):
    rebase(branch)
    mine(branch, suite=branch.path / ".bench/other")
    shutil.copytree(branch.path / ".bench/other", branch.path / ".bench/tasks", dirs_exist_ok=True)
    assert len(task_ids(branch)) == 4
    assert len(rows(skillbench.score(root=branch.path, agents=["noop"]))) == 2


def squash(repo):
    repo.git("switch", "-q", "main")
    repo.git("merge", "-q", "--squash", "topic")
    repo.git("commit", "-qm", "Merge the topic", "--author", "Bot <bot@example.com>")


def test_a_squash_of_several_tasks_is_scored_only_once_they_are_gone(branch):
    parts = task_ids(branch)
    squash(branch)
    (whole,) = mine(branch).tasks
    suite = Suite(branch.path / ".bench/tasks")
    assert {task.id for task in suite.runnable()} == parts
    branch.git("branch", "-qD", "topic")
    branch.git("reflog", "expire", "--expire=now", "--all")
    branch.git("gc", "-q", "--prune=now")
    assert [task.id for task in Suite(suite.folder).runnable()] == [whole.id]


def test_a_task_follows_its_change_into_a_squash_with_later_touches(repo):
    repo.commit("Start", {"a.py": BUG})
    repo.git("switch", "-qc", "topic")
    fix(repo, "a")
    (old,) = mine(repo).tasks
    edit(file_of(repo, old.id), "Make f two", "My own words")
    repo.commit("Answer the review", {"a.py": FIX + "LIMIT = 2\n"})
    squash(repo)
    (new,) = mine(repo).tasks
    assert task_ids(repo) == {new.id} != {old.id}
    assert new.statement.startswith("My own words")
