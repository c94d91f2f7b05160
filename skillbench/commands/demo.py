"""`demo`: the whole path, on a small sample repository."""

import logging
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pygit2

from miners.tree import Blob
from skillbench.commands.mine import mine
from skillbench.commands.score import score
from skillbench.errors import SkillbenchError, explained
from skillbench.project import Project
from skillbench.storage import DATA, write_bytes
from skillbench.tasks.suite import open_history
from skillbench.text import StrPath, count
from skillbench.workspace.trees import store_tree, write_tree

log = logging.getLogger(__name__)

SAMPLE = DATA / "sample"
SKILL, SUBJECT = "conversions", "pantry/convert.py"  # facts that the model lacks, about this file
ADVICE = "careful-fix"  # a skill to try next
MUTANTS = 19  # one for each of the sample's functions

_FIRST_COMMIT = datetime(2025, 9, 1, 12, tzinfo=UTC)
_AUTHOR = ("skillbench", "skillbench@localhost")


@explained()
def demo(
    out: StrPath = "skillbench-demo",
    *,
    model: str = "smollm2-360m",
    unsandboxed_shell: bool = False,
) -> Path:
    """Build the sample in `out/pantry`, mine it, and score it with and without a skill.

    Returns the path of the CSV, which is in `out`.
    """
    out = Path(out)
    repo = out / "pantry"
    Project.open(repo, unsandboxed_shell=unsandboxed_shell).require_confinement()
    if not repo.exists():
        build_sample(repo)
    elif not (repo / ".git").is_dir() or _author_of(repo) != _AUTHOR[1]:
        raise SkillbenchError(f"{repo} exists and is not the sample. Choose another --out.")
    elif not (repo / SUBJECT).exists():
        raise SkillbenchError(f"{repo} is an older sample. Remove it, or choose another --out.")
    for name in (SKILL, ADVICE):
        if not (out / name).exists():
            write_bytes(out / name / "SKILL.md", (SAMPLE / f"{name}.md").read_bytes())
    mined = mine(repo, mutants=MUTANTS, root=repo)
    if not mined.tasks:
        raise SkillbenchError(mined.advice)
    log.info("Mined %s.", count(len(mined.tasks), "task"))
    return score(
        models=[model],
        skills=[out / SKILL],
        out=out,
        root=repo,
        paths=[SUBJECT],
        unsandboxed_shell=unsandboxed_shell,
    )


def build_sample(folder: Path) -> None:
    """Write the sample repository. Its commit ids are the same every time."""
    repo = pygit2.init_repository(folder, initial_head="main")
    files: dict[str, str] = {}
    parents: list[pygit2.Oid] = []
    for day, commit in enumerate(tomllib.loads((SAMPLE / "history.toml").read_text())["commit"]):
        for edit in commit["edit"]:
            text = files.get(edit["path"], "")
            old = edit.get("old")
            files[edit["path"]] = text.replace(old, edit["new"]) if old else text + edit["new"]
        tree = {path: Blob.of(text.encode()) for path, text in files.items()}
        author = pygit2.Signature(*_AUTHOR, int((_FIRST_COMMIT + timedelta(day)).timestamp()), 0)
        message = commit["message"].strip() + "\n"
        tree_id = store_tree(repo, tree)
        parents = [repo.create_commit("HEAD", author, author, message, tree_id, parents)]
    write_tree(tree, folder)
    repo.index.read_tree(tree_id)
    repo.index.write()


def _author_of(repo: Path) -> str:
    """Who made the repository's first commit."""
    *_, first = open_history(repo).first_parents()
    return pygit2.Repository(repo)[first.id].peel(pygit2.Commit).author.email
