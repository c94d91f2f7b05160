"""Files that an agent must not be given: what could grade it, and the user's private files."""

import os
import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from miners.git import Git, GitError
from miners.manifests import parse_toml
from miners.tree import Blob, Tree, parents
from skillbench.tasks.cases import cases_in, is_case
from skillbench.tasks.oracles import Rubric
from skillbench.text import parse_json
from skillbench.workspace.temporary import temporary_folder

_EVALS_FILE = re.compile(r"(^|/)((evals|eval_queries)\.json|evals/rules\.toml)$")
_GRADING_FOLDER = re.compile(r"(?i)(^|/)\.?(evals?|evaluations?|bench(marks?)?|tests?)$")
_TASK_PARTS = ("workspace/", "hidden/", "solution/")

_SECRET = re.compile(
    r"(?i)(^|/)(\.env([._-][^/]*)?|\.envrc|\.dev\.vars|[._]netrc|\.(npm|pypi)rc|\.pgpass"
    r"|\.git-credentials|\.(aws|ssh|gnupg|kube|secrets?)/.*|[^/]*\.(p12|pfx|jks)"
    r"|\.?(credentials|secrets?|client_secret[^/]*|service[_-]account|token)"
    r"(\.(env|json|toml|ya?ml|ini|txt))?|(local|prod|production)\.env)$"
)
_SAMPLE = re.compile(r"(?i)[._-](example|sample|template|dist)(\.\w+)?$")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(\s|\\n)+[\w+/]{60}")


def without(files: Tree, paths: Collection[str]) -> Tree:
    """`files`, less these and any copies of them. A link to a file is read as a copy."""
    copies = {files[path].id for path in paths if files[path].read().strip()}
    return {p: blob for p, blob in files.items() if p not in paths and blob.id not in copies}


def grading_files(files: Tree) -> list[str]:
    """Evals, trigger queries, rubrics and tasks, with the answers that are kept beside them.

    They are known by what they hold, so a skill is the same whichever suite it is run on.
    """
    found = {path for path, blob in files.items() if could_grade(path, blob)}
    starts = [f"{f}/" for path in found for f in parents(path) if _GRADING_FOLDER.search(f)]
    for folder, name in map(posixpath.split, found):
        if name == "task.toml":
            starts += [f"{folder}/"] if folder else _TASK_PARTS
    return [path for path in files if path in found or path.startswith(tuple(starts))]


def could_grade(path: str, blob: Blob) -> bool:
    """Whether this is a file of evals, trigger queries or rules, a rubric or a task."""
    parse = {"json": parse_json, "toml": parse_toml}.get(path.rpartition(".")[2])
    if _EVALS_FILE.search(path) or parse is None:
        return parse is not None
    try:
        data = parse(blob.text())
    except ValueError:
        return False
    if isinstance(data, dict):
        is_task = "statement" in data and ("oracle" in data or "origin" in data)
        is_rubric = "lines" in data and data.keys() <= Rubric.model_fields.keys()
        if is_task or is_rubric:
            return True
        data = data.get("queries", data)
    return any(map(is_case, cases_in(data)))


def private_files(folder: Path, files: Tree) -> list[str]:
    """Those of the folder's `files` that git ignores, or that hold credentials."""
    ignored = _ignored(folder)
    return [path for path, blob in files.items() if path in ignored or is_secret(path, blob)]


def is_secret(path: str, blob: Blob) -> bool:
    is_named_so = _SECRET.search(path) and not _SAMPLE.search(path)
    return bool(is_named_so or _PRIVATE_KEY.search(blob.read()))


def tracked_files(folder: Path) -> set[str]:
    """The files under `folder` that are in a git repository's index."""
    with suppress(GitError):
        return _listed(Git(folder), "--cached")
    return set()


def _ignored(folder: Path) -> set[str]:
    """If there is no repository, or it ignores the whole folder, the folder's own rules apply."""
    with suppress(GitError):
        git = Git(folder)
        if _listed(git, "--cached", "--others", "--exclude-standard"):
            return _listed(git, "--others", "--ignored", "--exclude-standard")
    with temporary_folder() as empty:
        git = Git(folder, {"GIT_DIR": str(empty), "GIT_WORK_TREE": "."})
        git.run("init", "--quiet", "--template=")
        return _listed(git, "--others", "--ignored", "--exclude-per-directory=.gitignore")


def _listed(git: Git, *options: str) -> set[str]:
    return set(os.fsdecode(git.run("ls-files", "-z", *options)).split("\0")[:-1])
