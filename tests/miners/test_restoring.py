"""Split generated commits into tests and source, and put them together again."""

import os
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from miners import inline
from miners.candidates import Candidate, examine
from miners.tree import Blob, changes_between, overlay
from skillbench.tasks.suite import open_history
from skillbench.tasks.task import Origin
from skillbench.tasks.trees import Trees
from skillbench.workspace.patches import as_patch
from skillbench.workspace.trees import read_changes, write_tree

from helpers import Repo, git

SOURCE = ["a.py", "pkg", "pkg/b.py", "pkg/café x.py", "pkg/b.py/deep", 'src/"q"\t.bin', "latest.py"]
TESTS = ["tests/test_a.py", "tests/data/é.bin", "tests/data", "pkg_test.py"]
CONTENTS = [
    b"",
    b"a\n",
    b"a\r\nb\r\n",
    b"a\r\nb\n",
    b"no end",
    b"\0\xff\x01",
    "é\n".encode("utf-16"),
]


def clear(path, root):
    """Make room for a file, whatever is there or in place of its folders."""
    for place in [*reversed(path.relative_to(root).parents[:-1]), path.relative_to(root)]:
        if (root / place).is_symlink() or (root / place).is_file():
            (root / place).unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)


def mutate(root, chance):
    path, other = (root / name for name in chance.sample(SOURCE + TESTS, 2))
    action = chance.choice(["write", "write", "delete", "link", "mode", "rename"])
    is_file = path.is_file() and path.resolve() == path
    if action == "mode" and is_file:
        path.chmod(path.stat().st_mode ^ 0o111)
        return
    data = path.read_bytes() if is_file and action == "rename" else chance.choice(CONTENTS)
    clear(path, root)
    if action == "link":
        path.symlink_to(chance.choice(["a.py", "nowhere"]))
    elif action != "delete":
        path = other if action == "rename" else path
        clear(path, root)
        path.write_bytes(data)


def on_disk(folder):
    paths = (os.path.join(up, name) for up, _, names in os.walk(folder) for name in names)
    return {
        os.path.relpath(path, folder): os.readlink(path)
        if os.path.islink(path)
        else (open(path, "rb").read(), os.stat(path).st_mode & 0o100)
        for path in paths
        if "/.git/" not in path
    }


@pytest.mark.parametrize("seed", range(6))
def test_undoing_and_redoing_any_change(tmp_path, seed):
    chance = random.Random(seed)
    repo = Repo(tmp_path.resolve() / "repo", f"--object-format={'sha256' if seed % 2 else 'sha1'}")
    states = []
    for _ in range(14):
        for _ in range(chance.randint(1, 5)):
            mutate(repo.path, chance)
        repo.git("add", "--all")
        repo.git("commit", "--allow-empty", "-m", "Change")
        states.insert(0, on_disk(repo.path))

    history, tried = open_history(repo.path), 0
    for commit, new, old in zip(history.first_parents(), states, states[1:], strict=False):
        if not isinstance(candidate := examine(history, commit), Candidate):
            continue
        origin = Origin(
            repository=".", commit=commit.id, parent=commit.parents[0], source=candidate.source
        )
        trees, folder = Trees.build(history, origin), tmp_path / commit.id
        folder.mkdir()
        write_tree(trees.before, folder)
        expected = {path: state for path, state in old.items() if path in SOURCE}
        assert on_disk(folder) == expected | {path: new[path] for path in TESTS if path in new}
        assert read_changes(trees.before, folder) == {}
        assert changes_between(overlay(trees.before, trees.fix), trees.after) == {}
        git(folder, "apply", "--allow-empty", stdin=as_patch(trees.before, trees.fix))
        assert on_disk(folder) == new
        tried += 1
    assert tried >= 5


RUST = ["fn a() {}\n", "// }\n", 'const S: &str = "}\\"{";\n', "const C: char = '}';\n"]
RUST += ["fn b<'a>(x: &'a str) { r#\"}\"#; }\n", "/* { */\n"]
BODIES = st.lists(st.sampled_from(RUST)).map("".join)


@pytest.mark.quick
@given(BODIES, BODIES, BODIES, BODIES)
def test_inline_tests_move_between_files_and_the_code_stays(head, tail, own, other):
    def file(tests):
        return Blob.of(f"{head}#[cfg(test)]\nmod tests {{\n{tests}}}\n{tail}".encode())

    code, tests = inline.split("a.rs", inline.with_tests_of("a.rs", file(own), file(other)))
    assert code.split() == (head + tail).encode().split()
    assert tests.decode() == f"#[cfg(test)]\nmod tests {{\n{other}}}\n"
