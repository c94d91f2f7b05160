"""Changes as diff text and back, for the formats that know no other way to carry them."""

import os
import tempfile
from pathlib import Path

from miners.git import Git, GitError
from miners.tree import Changes, Tree
from skillbench.workspace.trees import as_patch, read_changes, write_tree

# No setting of the user's may convert line ends, or refuse trailing spaces.
_UNCONFIGURED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_APPLY = ["-c", f"core.attributesFile={os.devnull}", "apply", "--whitespace=nowarn"]


class BadPatch(Exception):
    """It doesn't apply. The message is git's."""


def as_text_patch(tree: Tree, changes: Changes) -> str:
    """A patch that JSON and TOML can hold: text that isn't UTF-8 goes as binary data."""

    def is_utf8(path: str) -> bool:
        sides = (blob.read() for blob in (tree.get(path), changes[path]) if blob)
        return all(data.decode(errors="replace").encode() == data for data in sides)

    plain = {path: blob for path, blob in changes.items() if is_utf8(path)}
    others = {path: blob for path, blob in changes.items() if path not in plain}
    return (as_patch(tree, plain) + as_patch(tree, others, binary=True)).decode()


def changes_of(patch: str, tree: Tree, *options: str) -> Changes:
    """What `git apply` makes of `patch` in `tree`. Raises `BadPatch` or `TooManyChanges`."""
    if not patch.strip():
        return {}
    with tempfile.TemporaryDirectory(prefix="skillbench-") as name:
        folder = Path(name).resolve()
        git = Git(folder, _UNCONFIGURED | {"GIT_CEILING_DIRECTORIES": str(folder.parent)})

        def apply(*more: str) -> str:
            return git.line(*_APPLY, *options, *more, stdin=os.fsdecode(patch.encode()))

        try:
            # Only the files that it names are written. In reverse, a rename gives its old name.
            listing = apply("--numstat", "-z") + apply("--numstat", "-z", "--reverse")
            named = {entry.split("\t", 2)[-1] for entry in listing.split("\0")}
            before = {path: tree[path] for path in named & tree.keys()}
            write_tree(before, folder)
            apply()
        except GitError as error:
            raise BadPatch(str(error).replace("error: ", "")) from error
        return read_changes(before, folder)
