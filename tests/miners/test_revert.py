"""Undo a commit on a later tree."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from miners.registry import MINERS
from miners.revert import Conflict, undo
from miners.tree import EXECUTABLE, FILE, Blob
from skillbench.tasks.suite import open_history

from helpers import GIT_ENV, Repo, cli, write

OLD, NEW, TODAY = "bug\n1\n2\ncafé\n", "fix\n1\n2\ncafé\n", "fix\n1\n2\nthé\n"
UNDONE = "bug\n1\n2\nthé\n"


def undone(old, new, today, mode=FILE):
    trees = [{"a": Blob.of(today, mode)}, {"a": Blob.of(old)}, {"a": Blob.of(new)}]
    return undo(*trees, source=["a"], docs=[], renamed={})["a"]


@pytest.mark.quick
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_later_changes_keep_their_bytes_and_mode(encoding, end):
    *sides, expected = (t.replace("\n", end).encode(encoding) for t in (OLD, NEW, TODAY, UNDONE))
    assert undone(*sides, mode=EXECUTABLE) == Blob.of(expected, EXECUTABLE)


@pytest.mark.quick
@pytest.mark.parametrize("today", [NEW.replace("fix", "better"), TODAY + "\0"])
def test_rewritten_lines_and_binary_files_conflict(today):
    with pytest.raises(Conflict):
        undone(OLD.encode(), NEW.encode(), today.encode())


LINES = st.lists(st.sampled_from([b"a\n", b"b\n", b"\n", b"a\r\n", b"\xe9\n", b"c"]), max_size=3)


@given(st.lists(st.tuples(LINES, LINES, st.sampled_from(["", "old", "today"])), max_size=6))
def test_the_merge_agrees_with_git(tmp_path_factory, parts):
    sides = {
        side: b"".join(b"".join(other if who == side else lines) for lines, other, who in parts)
        for side in ("today", "new", "old")
    }
    write(folder := tmp_path_factory.mktemp("merge"), sides)
    command = ["git", "merge-file", "--stdout", *sides]
    git = subprocess.run(command, cwd=folder, env=GIT_ENV, capture_output=True)
    if git.returncode:
        with pytest.raises(Conflict):
            undone(**sides)
    else:
        assert undone(**sides).read() == git.stdout


def test_the_users_merge_driver_is_not_used(repo, tmp_path):
    for text in ("bug\n", "fix\n", "better\n"):
        repo.commit(text, {"a.py": text})
    write(tmp_path, {"home/.config/git/attributes": "* merge=union\n"})
    home = {"HOME": str(tmp_path / "home"), "XDG_CONFIG_HOME": str(tmp_path / "home/.config")}
    mined = cli(repo.path, "mine", "--miner=revert", "--commit=HEAD~1", "--json", env=home, code=2)
    assert "later commits rewrote the change" in mined.stdout


@pytest.mark.quick
@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_a_change_is_followed_to_its_new_path_until_it_is_undone(tmp_path, algorithm):
    repo = Repo(tmp_path, f"--object-format={algorithm}")
    rest = "".join(f"line {number}\n" for number in range(20))
    repo.commit("Start", {"a.py": OLD + rest})
    fix = repo.commit("Fix", {"a.py": NEW + rest})

    def found():
        history = open_history(repo.path)
        return MINERS["revert"].find(history, history.commit(fix))

    head = repo.commit("Move", {"a.py": None, "b.py": TODAY + rest})
    candidate = found()
    assert (candidate.base.id, candidate.source) == (head, ["b.py"])
    assert candidate.renamed == {"b.py": "a.py"}
    repo.commit("Undo", {"b.py": UNDONE + rest})
    assert found().reason == "the change is already undone"
