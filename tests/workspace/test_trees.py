import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from miners.tree import EXECUTABLE, FILE, SYMLINK, Blob, blob_id, changes_between, overlay
from skillbench.workspace import trees
from skillbench.workspace.patches import as_patch
from skillbench.workspace.trees import read_changes, start_repository, write_tree

from helpers import git, tree_of

paths = st.lists(st.sampled_from(["a", "b c", "é.py"]), min_size=1, max_size=2).map("/".join)
contents = st.sampled_from([b"", b"x", b"x\n", b"x\r\ny\r\n", b"\0\xff", b"caf\xe9\n"])
blobs = st.builds(Blob.of, contents, st.sampled_from([FILE, EXECUTABLE])) | st.just(
    Blob.of(b"../elsewhere", SYMLINK)
)


@st.composite
def any_tree(draw):
    tree = {}
    for path, blob in draw(st.lists(st.tuples(paths, blobs), max_size=4)):
        tree = overlay(tree, {path: blob})
    return tree


@settings(max_examples=60)
@given(any_tree(), any_tree())
def test_changes_survive_the_disk(old, new):
    with tempfile.TemporaryDirectory() as folder:
        write_tree(new, Path(folder))
        assert overlay(old, read_changes(old, Path(folder))) == new


@settings(max_examples=60)
@given(any_tree(), any_tree())
def test_git_applies_our_patches(old, new):
    with tempfile.TemporaryDirectory() as folder:
        write_tree(old, Path(folder))
        start_repository(old, Path(folder))
        git(folder, "apply", "--allow-empty", stdin=as_patch(old, changes_between(old, new)))
        assert read_changes(new, Path(folder)) == {}


@pytest.mark.quick
def test_pipes_and_caches_are_not_edits(tmp_path):
    write_tree(tree_of({"a/__pycache__/a.pyc": "x"}), tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert read_changes({}, tmp_path) == {}


@pytest.mark.quick
def test_a_huge_edit_is_refused_unread(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(trees.MAX_CHANGED_BYTES + 1)
    with pytest.raises(trees.TooManyChanges, match="64 MB"):
        read_changes({}, tmp_path)
    tree = tree_of({".gitignore": "big"})
    write_tree(tree | tree_of({"new": ""}), tmp_path)
    assert read_changes(tree, tmp_path) == tree_of({"new": ""})


@pytest.mark.quick
def test_an_unchanged_file_of_a_sha256_repository_is_no_edit(tmp_path):
    tree = {"a": Blob(FILE, blob_id(b"x", "sha256"), lambda: b"x")}
    write_tree(tree, tmp_path)
    assert read_changes(tree, tmp_path) == {}
    (tmp_path / "a").chmod(0o755)
    assert read_changes(tree, tmp_path) == {"a": Blob.of(b"x", EXECUTABLE)}
