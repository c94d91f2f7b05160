"""Keep a list of the tasks that have been mined, so that one which its user deletes stays out."""

import os
import re
from pathlib import Path

from skillbench.config import SUITE
from skillbench.storage import MAX_RECORD_BYTES, cache_dir, digest, read_text, write_bytes
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import TASK_ID

_HEADING = "# The tasks that have been mined. If you delete one's folder, `mine` leaves it out.\n"


def deleted_tasks(suite: Suite) -> set[str]:
    """To delete the whole suite is to start afresh."""
    listed = _listed(suite) if suite.folder.exists() else set()
    return listed - {path.parent.name for path in suite.files()}


def list_mined_tasks(suite: Suite, deleted: set[str]) -> None:
    ids = deleted | {task.id for task in suite.mined()}
    if ids != _listed(suite):
        text = _HEADING + "".join(f"{name}\n" for name in sorted(ids))
        write_bytes(_list_of(suite), text.encode())


def _list_of(suite: Suite) -> Path:
    """A suite's folder holds only tasks, and of the folders around one, only `.bench` is ours."""
    if suite.folder.match(str(SUITE)):
        return suite.folder.with_name("mined.txt")
    return cache_dir() / "mined" / digest(str(suite.folder))[:20]


def _listed(suite: Suite) -> set[str]:
    """Other lines are passed over, such as the marks of a merge conflict."""
    path = _list_of(suite)
    lines = read_text(path, MAX_RECORD_BYTES).splitlines() if os.path.lexists(path) else []
    return {line for line in map(str.strip, lines) if re.match(TASK_ID, line)}
