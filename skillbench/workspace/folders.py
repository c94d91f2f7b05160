"""Read a small folder, such as a skill, into memory, so that later edits can't affect a run."""

import logging
import os
from pathlib import Path

from miners.tree import Blob, Tree, is_safe
from skillbench.errors import SkillbenchError
from skillbench.storage import MB
from skillbench.workspace.trees import LITTER, MAX_DEPTH, read_file

log = logging.getLogger(__name__)

MAX_FILES = 2_000
MAX_BYTES = 64 * MB

IGNORED = {*LITTER, ".git", ".DS_Store", ".bench"}


def read_folder(folder: Path) -> Tree:
    """The files in `folder`. A link to one of them is read as a copy; other links are left out."""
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
