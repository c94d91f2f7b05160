"""Trees on disk: write one out, read a folder in, and find what changed."""

import logging
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

import pygit2
from pygit2.enums import FileMode, RepositoryInitFlag

from miners.tree import EXECUTABLE, FILE, SYMLINK, Blob, Changes, Tree, is_safe
from skillbench.errors import SkillbenchError
from skillbench.storage import MB
from skillbench.text import printable
from skillbench.workspace.temporary import temporary_folder

log = logging.getLogger(__name__)

MAX_CHANGED_FILES, MAX_CHANGED_BYTES = 2_000, 64 * MB  # of an edit
MAX_FILES, MAX_BYTES = 2_000, 64 * MB  # of a folder that is read whole
MAX_DEPTH = 64

# What tools leave behind. These count as an edit only if the tree already had the name.
LITTER = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox"}
LITTER |= {".venv", "node_modules", ".coverage"}
IGNORED = {*LITTER, ".git", ".DS_Store", ".bench"}  # in a folder that is read whole

_FIXED_TIME = 946684800  # 2000-01-01, so that a starting commit's id depends only on its files


class TooManyChanges(Exception):
    """An edit is over one of the limits above. The message says which."""


def write_tree(tree: Tree, folder: Path) -> None:
    # Paths are plain strings for speed: every run of tests writes a whole tree.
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


def read_file(path: Path) -> Blob:
    mode = EXECUTABLE if path.stat().st_mode & stat.S_IXUSR else FILE
    return Blob.of(path.read_bytes(), mode)


def read_changes(tree: Tree, folder: Path) -> Changes:
    """How `folder` now differs from `tree`. Links are never followed; pipes are ignored."""
    found = dict(_walk(folder, {part for path in tree for part in path.split("/")}))
    try:
        return _changes_among(found, tree, folder)
    except TooManyChanges:  # a build's output, such as `target/`, shouldn't cost an agent its edit
        ignored = ignored_by_git(found.keys() - tree.keys(), tree)
        return _changes_among({p: x for p, x in found.items() if p not in ignored}, tree, folder)


def _changes_among(found: dict[str, os.stat_result], tree: Tree, folder: Path) -> Changes:
    changes: dict[str, Blob | None] = {}
    seen, bytes_left = set(), MAX_CHANGED_BYTES
    for path, status in found.items():
        old = tree.get(path)
        if status.st_size > bytes_left and (old is None or status.st_size != len(old.read())):
            raise TooManyChanges(f"the changed files hold over {MAX_CHANGED_BYTES // MB} MB")
        new = _read_entry(folder / path, status.st_mode)
        if new is None:
            continue
        seen.add(path)
        # Ids can differ for the same bytes, when `tree` is from a SHA-256 repository.
        if old != new and not (old and old.mode == new.mode and old.holds(new.read())):
            changes[path] = new
            bytes_left -= len(new.read())
        if len(changes) > MAX_CHANGED_FILES:
            raise TooManyChanges(f"over {MAX_CHANGED_FILES:,} files changed")
    deleted = tree.keys() - seen
    return changes | dict.fromkeys(deleted)


def _walk(folder: Path, known_names: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    """All that is not a folder, leaving out new litter and new virtual environments."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        if prefix.count("/") > MAX_DEPTH:
            raise TooManyChanges(f"folders are nested over {MAX_DEPTH} deep")
        if not os.access(folder / prefix, os.R_OK | os.X_OK):
            (folder / prefix).chmod(0o700)
        for name in os.listdir(folder / prefix):
            path, is_new = prefix + name, name not in known_names
            if not is_safe(path) or (is_new and name in LITTER):
                continue
            status = (folder / path).lstat()
            if not stat.S_ISDIR(status.st_mode):
                yield path, status
            elif not (is_new and os.path.lexists(folder / path / "pyvenv.cfg")):
                pending.append(path + "/")


def _read_entry(path: Path, mode: int) -> Blob | None:
    """None for what git can't store, which includes a link in place of `.gitmodules`."""
    if stat.S_ISLNK(mode) and not path.name.lower().startswith((".gitmodules", "gitmod~")):
        return Blob.of(os.fsencode(os.readlink(path)), SYMLINK)
    if not stat.S_ISREG(mode):
        return None
    if not mode & stat.S_IRUSR:
        path.chmod(stat.S_IMODE(mode) | stat.S_IRUSR)
    return read_file(path)


def start_repository(tree: Tree, folder: Path) -> None:
    """Make `folder` a git repository whose whole history is `tree`."""
    repo = pygit2.init_repository(folder, flags=RepositoryInitFlag.NO_REINIT, initial_head="main")
    tree_id = store_tree(repo, tree)
    author = pygit2.Signature("skillbench", "skillbench@localhost", _FIXED_TIME, 0)
    repo.create_commit("HEAD", author, author, "Start\n", tree_id, [])
    repo.index.read_tree(tree_id)
    repo.index.write()


def ignored_by_git(paths: Collection[str], tree: Tree) -> set[str]:
    """Those of the new `paths` that the `.gitignore` files in `tree` cover."""
    rules = {p: b for p, b in tree.items() if f"/{p}".endswith("/.gitignore") and b.mode != SYMLINK}
    if not (paths and rules):
        return set()
    with temporary_folder() as folder:
        write_tree(rules, folder)
        repo = pygit2.init_repository(folder, flags=RepositoryInitFlag.NO_REINIT)
        repo.config["core.excludesFile"] = os.devnull  # or the user's own would count
        return set(filter(pygit2.Repository(str(folder)).path_is_ignored, map(printable, paths)))


def store_tree(repo: pygit2.Repository, tree: Changes) -> pygit2.Oid:
    """Write the files into `repo`'s objects, and return the id of their tree."""
    index = pygit2.Index()
    for path, blob in tree.items():
        if blob is not None:
            index.add(pygit2.IndexEntry(path, repo.create_blob(blob.read()), FileMode(blob.mode)))
    return index.write_tree(repo)


def read_folder(folder: Path) -> Tree:
    """A small folder, such as a skill, in memory, so that later edits can't affect a run.

    A link to one of its files is read as a copy. Other links are left out.
    """
    files: dict[str, Blob] = {}
    size, home = 0, folder.resolve()
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = sorted(set(folders) - IGNORED)
        for path in (Path(parent, name) for name in [*folders, *sorted(set(names) - IGNORED)]):
            name = path.relative_to(folder).as_posix()
            is_local = Path(os.path.realpath(path)).is_relative_to(home)
            if path.is_symlink() and not (is_local and path.is_file()):
                log.warning("%s links to no file in %s, and is left out.", path, folder.name)
            elif path.is_file() and is_safe(name):
                size += path.stat().st_size
                if size <= MAX_BYTES:
                    files[name] = read_file(path)
            if size > MAX_BYTES or len(files) > MAX_FILES or name.count("/") > MAX_DEPTH:
                raise SkillbenchError(
                    f"{folder} is over the limit of {MAX_FILES:,} files, {MAX_BYTES // MB} MB or "
                    f"{MAX_DEPTH} levels. Keep in it only what it needs."
                )
    return files


def contents(tree: Tree) -> dict[str, tuple[int, str]]:
    """What to hash, to tell one tree from another."""
    return {path: (blob.mode, blob.id) for path, blob in tree.items()}


def _raise(error: OSError) -> None:
    raise error
