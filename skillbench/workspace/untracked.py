"""The ignored folders and files that a project has its developers make, such as `.env`.

They are read from the `mkdir`, `cp` and `touch` lines of its CI, its Makefile and its README. No
such line is ever run.
"""

import posixpath
import re
from collections.abc import Mapping

from miners.tree import SYMLINK, Blob, Tree, is_safe, parents, subtree
from skillbench.workspace.trees import ignored_by_git

MAX_FILES = 50

# Where a project writes down how to run its tests.
COMMAND_FILES = re.compile(
    r"(?i)([^/]+/)?(tox\.\w+|pyproject\.toml|makefile|\.?justfile|noxfile\.py|run_?tests?\.py"
    r"|[^/]+\.sh|package\.json|\.[\w-]+\.ya?ml)|\.(github/workflows|circleci)/[^/]+"
)
_GUIDES = re.compile(r"(?i)(readme|contributing|development)(\.\w+)?")
_STEP = re.compile(
    r"""(?m)(?<![\w./-])(mkdir|cp|touch)(?: -\w+)*((?: +[\w./][\w./-]*)+) *(?=$|[\r;&|)"'`#])"""
)


def untracked_files(repository: Tree, folder: str) -> dict[str, str]:
    """Each file to make, and the one to copy, if any. A folder is made by a file inside it."""
    found: dict[str, str] = {}
    for home in dict.fromkeys([folder, ""]):
        for name, blob in sorted(subtree(repository, home).items()):
            if COMMAND_FILES.fullmatch(name) or _GUIDES.fullmatch(name):
                for program, words in _STEP.findall(blob.text()):
                    paths = [posixpath.normpath(posixpath.join(home, w)) for w in words.split()]
                    found = _made_by(program, paths, repository) | found
    taken = {*repository, *(above for path in repository for above in parents(path))}
    new = [
        path
        for path in sorted(found)
        if is_safe(path) and path not in taken and repository.keys().isdisjoint(parents(path))
    ]
    ignored = ignored_by_git(new, repository) - {above for path in new for above in parents(path)}
    return {path: found[path] for path in sorted(ignored)[:MAX_FILES]}


def made_from(untracked: Mapping[str, str], tree: Tree) -> Tree:
    return {path: tree.get(source) or Blob.of(b"") for path, source in untracked.items()}


def _made_by(program: str, paths: list[str], tree: Tree) -> dict[str, str]:
    if program != "cp":
        return {f"{path}/.keep" if program == "mkdir" else path: "" for path in paths}
    is_copy = len(paths) == 2 and paths[0] in tree and tree[paths[0]].mode != SYMLINK
    return {paths[1]: paths[0]} if is_copy else {}
