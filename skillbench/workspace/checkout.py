"""Convert files as `.gitattributes` has git do on their way out of a commit, and back in.

That covers line ends, encodings and `$Id$`. A `filter` is a program of the user's, and never runs.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from miners.git import Git, GitError
from miners.tree import SYMLINK, Blob, Changes, Tree
from skillbench.workspace.temporary import temporary_folder
from skillbench.workspace.trees import start_repository, write_tree

_Files = tuple[tuple[str, Blob], ...]  # a tree that can be a cache's key

_CONVERTS = re.compile(rb"\s(eol=crlf|working-tree-encoding=|ident\b)")
_NO_USER_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "XDG_CONFIG_HOME": os.devnull}
_NO_USER_SETTINGS |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0"}


def checked_out(tree: Tree) -> Tree:
    """`tree` as its files would be on disk."""
    rules = _rules(tree)
    paths = _converted(rules, tuple(tree)) if rules else []
    files = tuple((path, tree[path]) for path in paths if tree[path].mode != SYMLINK)
    return {**tree, **_check_out(rules, files)} if files else tree


def checked_in(changes: Changes, tree: Tree) -> Changes:
    """`changes` to a checkout of `tree`, as git would commit them."""
    rules = _rules(tree)
    new = {path: blob for path, blob in changes.items() if blob and blob.mode != SYMLINK}
    if not (paths := _converted(rules, tuple(new)) if rules else []):
        return changes
    old = tuple((path, tree[path]) for path in paths if path in tree)
    with _repository(rules + old) as (folder, git):
        for path in paths:
            with suppress(GitError, OSError):  # what git would refuse stays as it was written
                write_tree({path: new[path]}, folder)
                git.run("--literal-pathspecs", "add", "--force", "--", path)
                new[path] = Blob.of(git.run("cat-file", "blob", f":0:{path}"), new[path].mode)
    same = {
        p
        for p in paths
        if p in tree and (tree[p].mode, tree[p].read()) == (new[p].mode, new[p].read())
    }
    return {path: new.get(path, blob) for path, blob in changes.items() if path not in same}


def _rules(tree: Tree) -> _Files:
    """The `.gitattributes` files, if any of them asks for a conversion."""
    found = tuple(
        (path, blob)
        for path, blob in tree.items()
        if f"/{path}".endswith("/.gitattributes") and blob.mode != SYMLINK
    )
    return found if any(_CONVERTS.search(blob.read()) for _, blob in found) else ()


@lru_cache(maxsize=32)
def _converted(rules: _Files, paths: tuple[str, ...]) -> list[str]:
    query = ("check-attr", "--cached", "--stdin", "-z", "eol", "working-tree-encoding", "ident")
    with _repository(rules) as (_, git):
        fields = git.line(*query, stdin="\0".join(paths)).split("\0")
    answers = zip(fields[0::3], fields[2::3], strict=False)
    return sorted({path for path, value in answers if value not in ("unspecified", "unset", "lf")})


@lru_cache(maxsize=8)
def _check_out(rules: _Files, files: _Files) -> Tree:
    with _repository(rules + files) as (folder, git):
        git.run("checkout-index", "--all")
        return {path: Blob.of((folder / path).read_bytes(), blob.mode) for path, blob in files}


@contextmanager
def _repository(files: _Files) -> Iterator[tuple[Path, Git]]:
    """It has `files` in its index, and none on disk."""
    with temporary_folder() as folder:
        start_repository(dict(files), folder)
        yield folder, Git(folder, _NO_USER_SETTINGS)
