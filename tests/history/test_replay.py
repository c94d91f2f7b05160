import pytest

from miners.history import History, HistoryError
from miners.replay import examine

from helpers import git

START = {"a.py": "x = 1\n", "tests/test_a.py": "def test(): pass\n"}


def examined(repo):
    history = History(repo.path)
    return examine(history, history.commit())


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
    assert examined(repo).reason == "first commit"
    repo.commit("Change", files)
    assert examined(repo).reason == reason


def test_paths_come_from_trees_and_submodules_are_not_files(repo):
    first = repo.commit("Start", START)
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{first},vendor")
    repo.commit("Use `x = compute(2)`", {"a.py": "x = compute(2)\n", "tests/test_café x.py": ""})
    candidate = examined(repo)
    assert (candidate.source, candidate.test_modules) == (["a.py"], ["tests/test_café x.py"])
    assert (candidate.size, candidate.quotes_fix) == (2, True)


def test_a_linked_worktree_opens_despite_git_dir(repo, tmp_path, monkeypatch):
    first = repo.commit("Start", START)
    repo.git("worktree", "add", "--detach", tmp_path / "linked")
    repo.commit("Later", {"a.py": ""})
    monkeypatch.setenv("GIT_DIR", str(repo.path / ".git"))
    assert History(tmp_path / "linked").commit().id == first


def test_a_partial_clone_names_the_command_that_fills_it(repo, tmp_path):
    repo.commit("Start", START)
    repo.commit("Change", {"a.py": "x = 2\n", "tests/test_a.py": ""})
    repo.git("config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", repo.path.as_uri(), "partial")
    history = History(tmp_path / "partial")
    with pytest.raises(HistoryError, match="git fetch --refetch --no-filter"):
        examine(history, history.commit())
    git(tmp_path / "partial", "fetch", "--refetch", "--no-filter")
    assert examine(History(tmp_path / "partial"), history.commit()).source == ["a.py"]


def test_a_sha256_repository_is_refused_with_a_remedy(tmp_path):
    git(tmp_path, "init", "--object-format=sha256")
    git(tmp_path, "commit", "--allow-empty", "-m", "Start")
    with pytest.raises(HistoryError, match="git fast-export"):
        History(tmp_path)
