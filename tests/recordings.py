"""What real harnesses recorded of one task, and that task's files as they left them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import skillbench
from skillbench.workspace.trees import MAX_CHANGED_FILES

from helpers import write

FIXTURES = Path(__file__).parent / "fixtures/otel"
EXAMPLE = Path(skillbench.__file__).parent / "data/example"
TASK, PLANNING = "plan-then-rename", EXAMPLE / "skills/planning"
RENAMED = {
    "PLAN.md": "1. app.toml\n2. client.py\n3. README.md\n",
    "app.toml": "timeout_seconds = 30\n",
    "client.py": 'def seconds_to_wait(config):\n    return config["timeout_seconds"]\n',
    "README.md": "Set `timeout_seconds` in app.toml to wait longer.\n",
}
TOO_MANY_FILES = {f"many/{number}": "" for number in range(MAX_CHANGED_FILES + 1)}


def project(root):
    shutil.copytree(EXAMPLE / "tasks" / TASK, root / ".bench/tasks" / TASK)
    return root


def records(name):
    return [json.loads(line) for line in (FIXTURES / name).read_text().splitlines()]


def saved(path, found):
    write(path.parent, {path.name: "".join(f"{json.dumps(one)}\n" for one in found).encode()})
    return path


def database(path, name, *statements):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(";".join([(FIXTURES / name).read_text(), *statements]))
    return path
