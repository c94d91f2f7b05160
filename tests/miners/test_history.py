"""Every kind of clone, made by the real git."""

import os

import pytest

import skillbench
from miners.candidates import examine
from miners.git import HistoryError
from miners.tags import type_tag
from skillbench.tasks.suite import open_history

from helpers import BUG, FIX, TEST, Repo, cli, git, mine_one, outcomes, write

START = {"a.py": "x = 1\n", "tests/test_a.py": "def test(): pass\n"}


def examined(path):
    history = open_history(path)
    return examine(history, history.commit())


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"README.md": "Hello\n"}, "no source change"),
        ({"tests/test_a.py": "def test_b(): pass\n"}, "no source change"),
        ({"a.py": "x = 2\n"}, "no test change"),
        ({"a.py": "x = 2\n", "tests/test_a.py": None}, "no test left to run"),
    ],
)
def test_reasons_for_skipping(repo, files, reason):
    repo.commit("Start", START)
    repo.commit("Change", files)
    mined = skillbench.mine(repo.path, miner="replay", root=repo.path)
    assert [skipped.reason for skipped in mined.skipped] == [reason, "first commit"]


@pytest.mark.quick
def test_paths_come_from_trees_and_submodules_are_not_files(repo):
    first = repo.commit("Start", START)
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{first},vendor")
    repo.commit("Use `x = compute(2)`", {"a.py": "x = compute(2)\n", "tests/test_café x.py": ""})
    candidate = examined(repo.path)
    assert (candidate.source, candidate.selections) == (["a.py"], [["tests/test_café x.py"]])
    assert candidate.size == 2


@pytest.mark.quick
@pytest.mark.parametrize(
    ("new", "size"),
    [
        (b"a\nB\nc\nd\n", 3),
        (b"a\r\nB\r\nc", 2),
        (b"a\n\xe9\nc\n", 2),
        ("a\nB\nc\n".encode("utf-16"), 2),
        ("a\nB\nc\n".encode("utf-32"), 2),
        (b"a\r\nb\r\nc\r\n", 1),
        (b"a\nb\nc\n\0", 3),
        (None, 3),
    ],
    ids=["edit", "crlf", "latin-1", "utf-16", "utf-32", "only line ends", "binary", "deleted"],
)
def test_size_counts_the_lines_added_and_removed(repo, new, size):
    repo.commit("Start", {"a.py": "a\nb\nc\n"})
    repo.commit("Change", {"a.py": new})
    assert examined(repo.path).size == size


@pytest.mark.quick
def test_a_message_in_another_encoding(repo):
    repo.commit("Start", START)
    repo.git("config", "i18n.commitEncoding", "latin-1")
    repo.commit(os.fsdecode("Café".encode("latin-1")), {"a.py": ""})
    assert examined(repo.path).message == "Café"


@pytest.mark.quick
def test_a_linked_worktree_opens_despite_git_dir(repo, tmp_path, monkeypatch):
    first = repo.commit("Start", START)
    repo.git("worktree", "add", "--detach", tmp_path / "linked")
    repo.commit("Later", {"a.py": ""})
    monkeypatch.setenv("GIT_DIR", str(repo.path / ".git"))
    assert open_history(tmp_path / "linked").commit().id == first


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_partial_clone_is_filled_in_our_cache(repo, tmp_path, kind):
    repo.commit("Start", START)
    repo.commit("Change", {"a.py": "x = 2\n", "tests/test_a.py": ""})
    repo.git("config", "uploadpack.allowFilter", "true")
    for name in ("near", "far"):
        git(tmp_path, "clone", f"--filter={kind}", repo.path.as_uri(), name)
    before = snapshot(tmp_path / "near")
    assert examined(tmp_path / "near").size == 2
    assert snapshot(tmp_path / "near") == before
    repo.path.rename(tmp_path / "gone")
    with pytest.raises(HistoryError, match="git fetch --refetch --no-filter"):
        examined(tmp_path / "far")


def test_a_sha256_repository(tmp_path, sandbox):
    repo = Repo(tmp_path / "repo", "--object-format=sha256")
    task = mine_one(repo, {"app.py": BUG}, {"app.py": FIX, "test_a.py": TEST})
    assert len(task.origin.commit) == 64
    assert outcomes(repo, "sed -i s/1/2/ app.py", "true") == ["passed", "no edit"]


def test_a_hostile_git_config_changes_nothing(repo, tmp_path):
    crlf = {"app.py": BUG.replace("\n", "\r\n").encode(), ".gitattributes": "* filter=x diff=x"}
    repo.commit("Start", crlf)
    repo.commit("Two", {"app.py": FIX.replace("\n", "\r\n").encode(), "test_a.py": TEST})
    trap = f"touch {tmp_path}/sprung"
    config = f"""
        [core]
        autocrlf = input
        quotepath = true
        abbrev = 4
        hooksPath = {tmp_path}/hooks
        fsmonitor = {trap}
        [diff]
        noprefix = true
        external = {trap}
        [filter "x"]
        smudge = {trap}
        clean = {trap}
        [color]
        ui = always
        [log]
        showSignature = true
        [commit]
        gpgsign = true
        [clone]
        defaultRemoteName = other
    """
    write(
        tmp_path, {"home/.gitconfig": config, "hooks/reference-transaction": f"#!/bin/sh\n{trap}"}
    )
    (tmp_path / "hooks/reference-transaction").chmod(0o755)
    env = {"HOME": str(tmp_path / "home"), "GIT_CONFIG_GLOBAL": str(tmp_path / "home/.gitconfig")}
    env["GIT_DIR"] = str(tmp_path)
    cli(tmp_path, "mine", "--miner=replay", repo.path.as_uri(), env=env)
    run = cli(tmp_path, "score", "--agent=reference", env=env).stdout
    assert "100%" in run
    patch = next(tmp_path.glob("results/*/*/*.patch")).read_bytes()
    assert b"+++ b/app.py" in patch
    assert b"+    return 2\r\n" in patch
    assert not (tmp_path / "sprung").exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("message", "path", "tag"),
    [
        ("Fix the crash when adding", "a.py", "bug-fix"),
        ("feat(cli): a flag to fix names", "a.py", "feature"),
        ("Floats are no sequence\n\nAlso rename a thing", "a.py", "bug-fix"),
        ("Rename the parser", "a.py", "refactor"),
        ("Fix the index", "db/migrations/0002_index.sql", "migration"),
        ("Fix the engine", "orm/migrations/executor.py", "bug-fix"),
    ],
)
def test_types(message, path, tag):
    assert type_tag(message, [path], adds_files=False) == tag
