"""Convert changes to and from patch text.

pygit2 writes a patch, unidiff says which files it names, and `git apply` applies it.
"""

import os
import re

import pygit2
from pygit2.enums import DiffOption
from unidiff.constants import DEV_NULL
from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

from miners.git import Git, GitError
from miners.tree import Changes, Tree, take
from skillbench.workspace.temporary import temporary_folder
from skillbench.workspace.trees import read_changes, store_tree, write_tree

# The user's git settings must not convert line ends, or refuse trailing spaces.
_UNCONFIGURED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_APPLY = ["-c", f"core.attributesFile={os.devnull}", "apply", "--whitespace=nowarn"]
_NO_BINARY_DATA = re.compile(rb"^Binary files .* differ\n\Z", re.MULTILINE)


class BadPatch(Exception):
    """A patch does not apply. The message says why."""


def as_patch(tree: Tree, changes: Changes, binary: bool = False) -> bytes:
    """`changes` in a form that `git apply` takes, binary files and modes included."""
    if not changes:
        return b""
    with temporary_folder() as folder:
        repo = pygit2.init_repository(folder, bare=True)
        for key in ("diff.noprefix", "diff.mnemonicprefix"):
            repo.config[key] = False
        repo.config["core.abbrev"] = 40
        old = repo[store_tree(repo, take(tree, changes))].peel(pygit2.Tree)
        new = repo[store_tree(repo, changes)].peel(pygit2.Tree)
        forced = DiffOption.FORCE_BINARY if binary else DiffOption.NORMAL
        diff = old.diff_to_tree(new, DiffOption.SHOW_BINARY | forced)
        # libgit2 adds "Binary files differ" when only a mode changes, and git refuses that.
        return b"".join(_NO_BINARY_DATA.sub(b"", patch.data) for patch in diff if patch)


def as_text_patch(tree: Tree, changes: Changes) -> str:
    """A patch that JSON and TOML can hold: text that isn't UTF-8 goes as binary data."""

    def is_utf8(path: str) -> bool:
        sides = (blob.read() for blob in (tree.get(path), changes[path]) if blob)
        return all(data.decode(errors="replace").encode() == data for data in sides)

    plain = {path: blob for path, blob in changes.items() if is_utf8(path)}
    others = {path: blob for path, blob in changes.items() if path not in plain}
    return (as_patch(tree, plain) + as_patch(tree, others, binary=True)).decode()


def changes_of(patch: str, tree: Tree, *options: str) -> Changes:
    """What `git apply`, given `options`, does to `tree`. Raises `BadPatch` or `TooManyChanges`."""
    if not patch.strip():
        return {}
    before = _files_named(patch, tree)
    with temporary_folder() as folder:
        write_tree(before, folder)
        git = Git(folder, _UNCONFIGURED | {"GIT_CEILING_DIRECTORIES": str(folder.parent)})
        try:
            git.run(*_APPLY, *options, stdin=os.fsdecode(patch.encode()))
        except GitError as error:
            raise BadPatch(str(error).replace("error: ", "")) from error
        changes = read_changes(before, folder)
    for path in changes.keys() - before.keys():
        if path in tree:  # git could not refuse to create it, since it was not written out
            raise BadPatch(f"{path}: already exists in working directory")
    return changes


def _files_named(patch: str, tree: Tree) -> Tree:
    """The part of `tree` that `patch` needs, which spares writing out a whole repository.

    Git accepts untidy patches that unidiff rejects or misreads. Those get the whole tree.
    """
    try:
        files = PatchSet(patch, metadata_only=True)
        sources = {_path(file.source_file) for file in files if file.source_file != DEV_NULL}
        targets = {_path(file.target_file) for file in files if file.target_file != DEV_NULL}
    except (UnidiffParseError, UnicodeError):
        return tree
    if not files or not sources <= tree.keys():
        return tree
    return {path: tree[path] for path in (sources | targets) & tree.keys()}


def _path(header_name: str) -> str:
    """The path that a header such as `a/src/app.py` stands for."""
    if header_name.startswith('"'):  # git quotes an unusual name, and escapes its bytes as C does
        unescaped = header_name[1:-1].encode().decode("unicode_escape")
        header_name = os.fsdecode(unescaped.encode("latin-1"))
    return header_name.split("/", 1)[-1]
