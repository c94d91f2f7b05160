"""Tests run in what a checkout would be, and with the project's own pytest settings."""

import pytest

from miners.tree import Blob
from skillbench.workspace.checkout import checked_in, checked_out
from skillbench.workspace.untracked import untracked_files

from helpers import BUG, FIX, TEST, mine_one, outcomes, tree_of

ATTRIBUTES = "*.csv eol=crlf\n*.ini working-tree-encoding=UTF-16LE\n*.txt ident filter=mine\n"


@pytest.mark.quick
def test_files_are_converted_as_git_does_it(repo, tmp_path, monkeypatch):
    files = {".gitattributes": ATTRIBUTES, "a.csv": "a\n", "d/b.txt": "$Id$\n", "c.py": "c\n"}
    repo.commit("Start", files | {"e.ini": "é\n".encode("utf-16-le")})
    repo.git("clone", ".", tmp_path / "clone")
    (tmp_path / "gitconfig").write_text("[filter 'mine']\nsmudge = echo ran".replace("'", '"'))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    tree = tree_of(files | {"e.ini": "é\n"})
    on_disk = checked_out(tree)
    for path, blob in on_disk.items():
        assert blob.read() == (tmp_path / "clone" / path).read_bytes()
        assert (blob == tree[path]) == (path in (".gitattributes", "c.py"))

    edits = {"a.csv": Blob.of(b"b\r\n"), "e.ini": on_disk["e.ini"], "f.ini": Blob.of(b"odd")}
    committed = {"a.csv": Blob.of(b"b\n"), "f.ini": Blob.of(b"odd"), "c.py": None}
    assert checked_in(edits | {"c.py": None}, tree) == committed


@pytest.mark.quick
def test_the_ignored_files_that_a_project_has_its_developers_make():
    files = {
        ".gitignore": ".env\nvar\n*.log\n",
        ".env.example": "",
        "README.md": "Run `cp .env.example .env`, or cp ~/.ssh/key var/key\r\nmkdir kept\r\n",
        ".github/workflows/ci.yml": "run: mkdir -p var var/a ../var && touch a.log /b.log $X.log",
        "Makefile": "all:\n\ttouch c.log; cp absent d.log\n\tmkdir README.md/var",
    }
    found = untracked_files(tree_of(files), "")
    assert found == {".env": ".env.example", "var/.keep": "", "var/a/.keep": "", "c.log": ""}


def test_an_application_that_needs_a_real_checkout(repo):
    before = {
        ".gitattributes": ATTRIBUTES,
        "pytest.ini": "[pytest]\naddopts = --randomly-seed=1",
        "src/logging.py": BUG,
        "tests/rows.csv": "a\n",
        ".gitignore": "/data",
        "Makefile": "init:\n\t[ -d data ] || mkdir data",
        "tests/conftest.py": """
            import subprocess
            subprocess.check_output(["git", "rev-parse", "--show-toplevel"])
            subprocess.check_output(["git", "commit", "--allow-empty", "-m", "By a test"])
            open("data/log", "w").close()
        """,
    }
    test = (
        TEST.replace("app", "src.logging")
        + "    assert open('tests/rows.csv', 'rb').read() == b'a\\r\\n'"
    )
    task = mine_one(repo, before, {"src/logging.py": FIX, "tests/test_a.py": test})
    assert task.environment.git
    agent = (
        r"grep -q $(printf '\r') tests/rows.csv && git diff --quiet && sed -i s/1/2/ src/logging.py"
    )
    assert outcomes(repo, agent) == ["passed"]
