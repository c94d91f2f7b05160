"""Write a tree to a folder, read it back, and describe the difference."""

import os
import re
import stat
import tempfile
from pathlib import Path

import pygit2
from pygit2.enums import DiffOption, FileMode, RepositoryInitFlag

from miners.tree import EXECUTABLE, FILE, SYMLINK, Blob, Changes, Tree, is_safe, take
from skillbench.storage import MB

MAX_CHANGED_FILES = 2_000
MAX_CHANGED_BYTES = 64 * MB
MAX_DEPTH = 64

LITTER = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox"}
LITTER |= {".venv", "node_modules", ".coverage"}
_NO_BINARY_DATA = re.compile(rb"^Binary files .* differ\n\Z", re.MULTILINE)


class TooManyChanges(Exception):
    pass


def write_tree(tree: Tree, folder: Path) -> None:
    """Every run of tests pays for this, so it does without `Path`."""
    for parent in dict.fromkeys(path.rpartition("/")[0] for path in tree):
        os.makedirs(f"{folder}/{parent}", exist_ok=True)
    # Links go last, so that no file is written through one.
    for path, blob in sorted(tree.items(), key=lambda item: item[1].mode == SYMLINK):
        target = f"{folder}/{path}"
        if blob.mode == SYMLINK:
            os.symlink(blob.read(), target)
        else:
            with open(target, "wb") as file:
                file.write(blob.read())
            if blob.mode == EXECUTABLE:
                os.chmod(target, 0o755)


def read_changes(tree: Tree, folder: Path) -> Changes:
    """How `folder` now differs from `tree`. Links are never followed; pipes are ignored."""
    changes: dict[str, Blob | None] = {}
    seen, room = set(), MAX_CHANGED_BYTES
    known = {part for path in tree for part in path.split("/")}
    pending = [""]
    while pending:
        prefix = pending.pop()
        if prefix.count("/") > MAX_DEPTH:
            raise TooManyChanges(f"folders are nested over {MAX_DEPTH} deep")
        if not os.access(folder / prefix, os.R_OK | os.X_OK):
            (folder / prefix).chmod(0o700)
        for name in os.listdir(folder / prefix):
            path = prefix + name
            if not is_safe(path) or (name in LITTER and name not in known):
                continue
            status = (folder / path).lstat()
            if stat.S_ISDIR(status.st_mode):
                if name in known or not os.path.lexists(folder / path / "pyvenv.cfg"):
                    pending.append(path + "/")
                continue
            old = tree.get(path)
            if status.st_size > room and (old is None or status.st_size != len(old.read())):
                raise TooManyChanges(f"the changed files hold over {MAX_CHANGED_BYTES // MB} MB")
            if (found := _read_entry(folder / path, status.st_mode)) is None:
                continue
            seen.add(path)
            data, mode = found
            if old is None or old.mode != mode or not old.holds(data):
                changes[path] = Blob.of(data, mode)
                room -= len(data)
            if len(changes) > MAX_CHANGED_FILES:
                raise TooManyChanges(f"over {MAX_CHANGED_FILES:,} files changed")
    return changes | dict.fromkeys(tree.keys() - seen)


def _read_entry(path: Path, mode: int) -> tuple[bytes, int] | None:
    # Git refuses a link in place of its own `.gitmodules`.
    if stat.S_ISLNK(mode) and not path.name.lower().startswith((".gitmodules", "gitmod~")):
        return os.fsencode(os.readlink(path)), SYMLINK
    if not stat.S_ISREG(mode):
        return None
    if not mode & stat.S_IRUSR:
        path.chmod(0o600)
    return path.read_bytes(), EXECUTABLE if mode & stat.S_IXUSR else FILE


def start_repository(tree: Tree, folder: Path) -> None:
    """Make `folder` a git repository whose whole history is `tree`."""
    repo = pygit2.init_repository(folder, flags=RepositoryInitFlag.NO_REINIT, initial_head="main")
    tree_id = store_tree(repo, tree)
    author = pygit2.Signature("skillbench", "skillbench@localhost", 946684800, 0)
    repo.create_commit("HEAD", author, author, "Start\n", tree_id, [])
    repo.index.read_tree(tree_id)
    repo.index.write()


def store_tree(repo: pygit2.Repository, tree: Changes) -> pygit2.Oid:
    index = pygit2.Index()
    for path, blob in tree.items():
        if blob is not None:
            index.add(pygit2.IndexEntry(path, repo.create_blob(blob.read()), FileMode(blob.mode)))
    return index.write_tree(repo)


def as_patch(tree: Tree, changes: Changes, binary: bool = False) -> bytes:
    """`changes` in a form that `git apply` takes, binary files and modes included."""
    if not changes:
        return b""
    with tempfile.TemporaryDirectory(prefix="skillbench-") as folder:
        repo = pygit2.init_repository(folder, bare=True)
        for key in ("diff.noprefix", "diff.mnemonicprefix"):
            repo.config[key] = False
        repo.config["core.abbrev"] = 40
        old, new = (
            repo[store_tree(repo, side)].peel(pygit2.Tree)
            for side in (take(tree, changes), changes)
        )
        forced = DiffOption.FORCE_BINARY if binary else DiffOption.NORMAL
        diff = old.diff_to_tree(new, DiffOption.SHOW_BINARY | forced)
        # libgit2 adds this line when only a binary file's mode changes, and git chokes on it.
        return b"".join(_NO_BINARY_DATA.sub(b"", patch.data) for patch in diff if patch)
