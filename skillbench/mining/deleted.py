"""A suite lists the tasks that have been mined, so that one which its user deletes stays out."""

import os
import re

from skillbench.storage import MAX_RECORD_BYTES, read_text, write_bytes
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import TASK_ID

FILE = "mined.txt"
_HEADING = "# The tasks that have been mined. If you delete one's folder, `mine` leaves it out.\n"


def deleted_tasks(suite: Suite) -> set[str]:
    return _listed(suite) - {path.parent.name for path in suite.files()}


def list_mined_tasks(suite: Suite, deleted: set[str]) -> None:
    ids = deleted | {task.id for task in suite.mined()}
    if ids != _listed(suite):
        text = _HEADING + "".join(f"{name}\n" for name in sorted(ids))
        write_bytes(suite.folder / FILE, text.encode())


def _listed(suite: Suite) -> set[str]:
    """Other lines are passed over, such as the marks of a merge conflict."""
    path = suite.folder / FILE
    lines = read_text(path, MAX_RECORD_BYTES).splitlines() if os.path.lexists(path) else []
    return {line for line in map(str.strip, lines) if re.match(TASK_ID, line)}
