"""`new`, `example` and `notebooks`: files to start from."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from miners.tree import Blob
from skillbench.config import SUITE
from skillbench.errors import SkillbenchError, explained
from skillbench.storage import DATA, write_bytes
from skillbench.tasks.suite import TASK_FILE
from skillbench.tasks.task import TASK_ID
from skillbench.text import StrPath, encodable, listed
from skillbench.workspace.trees import read_folder, write_tree

EXAMPLE = DATA / "example"
# A wheel has them here, and a clone at its top.
_NOTEBOOKS = [DATA / "notebooks", DATA.parents[1] / "notebooks"]

_TASK = """\
# The agent starts with the files in workspace/. `--agent reference` adds those in solution/.
statement = "Write a plan in PLAN.md, then set retries to 5 in app.toml."
skills = {skills}  # the skills that this task exercises

[[oracle]]
type = "artifact"
file = "app.toml"
key = "retries"
equals = 5
required = true  # if this fails, the task scores zero

[[oracle]]
type = "artifact"
order = ["change PLAN.md", "change app.toml"]
weight = 2

[[oracle]]
type = "script"
run = "test -s PLAN.md"  # in the finished tree; the trace is at $SKILLBENCH_TRACE_FILE

# [[oracle]]
# type = "tests"  # those in workspace/, and those in hidden/, which the agent never sees

# [[oracle]]
# type = "judge"
# rubric = ["The plan says how the change will be checked."]

[solution]
calls = [{{ tool = "write", path = "PLAN.md" }}, {{ tool = "write", path = "app.toml" }}]
reply = "I wrote the plan, and set retries to 5."
"""
_FILES = {
    "workspace/app.toml": "retries = 3\n",
    "solution/app.toml": "retries = 5\n",
    "solution/PLAN.md": "1. Set retries to 5 in app.toml.\n2. Read the file back.\n",
}


@explained()
def new(
    name: str, *, skills: Sequence[str] = (), suite: StrPath | None = None, root: StrPath = "."
) -> Path:
    """Start a hand-written task that runs as it is, and return its folder."""
    if not re.fullmatch(TASK_ID, name):
        raise SkillbenchError(
            f"{name!r} can't be a task's id. Use up to 100 letters, digits, _ . and -."
        )
    names = json.dumps(
        [encodable(Path(skill).name) for skill in listed(skills)], ensure_ascii=False
    )
    files = _FILES | {TASK_FILE: _TASK.format(skills=names)}
    folder = _vacant((Path(suite) if suite else Path(root) / SUITE) / name)
    write_tree({path: Blob.of(text.encode()) for path, text in files.items()}, folder)
    return folder


@explained()
def example(out: StrPath = "skillbench-example") -> Path:
    """Copy five skills, and tasks for each, into the folder `out`, and return it."""
    tree = {
        re.sub(r"^tasks/", f"{SUITE}/", path): blob for path, blob in read_folder(EXAMPLE).items()
    }
    write_tree(tree, _vacant(Path(out)))
    return Path(out)


@explained()
def notebooks(out: StrPath = "notebooks", *, results: StrPath = "results") -> Path:
    """Copy the notebooks into `out`, set to read the CSVs in `results`, and return that folder."""
    sources = sorted(next(filter(Path.is_dir, _NOTEBOOKS)).glob("*.ipynb"))
    if taken := [source.name for source in sources if Path(out, source.name).exists()]:
        raise SkillbenchError(
            f"{Path(out, taken[0])} exists already. Move it, or give another --out."
        )
    # Each path is a string in Python code, which is itself a string in JSON.
    paths = ("../results", os.path.relpath(results, out))
    old, ours = (json.dumps(json.dumps(path, ensure_ascii=False))[1:-1] for path in paths)
    for source in sources:
        write_bytes(
            Path(out, source.name), source.read_bytes().replace(old.encode(), ours.encode())
        )
    return Path(out)


def _vacant(folder: Path) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SkillbenchError(f"{folder} exists already. Choose another name, or remove it.")
    return folder
