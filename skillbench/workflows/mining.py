"""`mine`: from a repository's history to a suite of validated tasks."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path

from miners.history import Commit, History
from miners.layout import Layout
from miners.replay import Skipped, examine
from skillbench.config import SUITE, Config
from skillbench.errors import SkillbenchError, explained
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import Mode, Task
from skillbench.text import StrPath, count, listed
from skillbench.workflows.building import TaskBuilder, task_id
from skillbench.workspace.environment import named_environment

log = logging.getLogger(__name__)

DEFAULT_LAST, MAX_LAST = 100, 10**9


@dataclass(frozen=True)
class Mined:
    """Every commit that was looked at is in `tasks` or `skipped`, newest first."""

    suite: Path
    tasks: list[Task]
    skipped: list[Skipped]
    advice: str  # what to do about finding no task; empty if any was found

    def to_json(self) -> dict[str, object]:
        tasks = [
            {
                "id": task.id,
                "commit": task.origin.commit,
                "kind": task.kind,
                "statement": task.statement,
                "fail_to_pass": task.tests.fail_to_pass,
                "pass_to_pass": task.tests.pass_to_pass,
                "unstable": task.tests.unstable,
                "size": task.size,
                "flags": task.flags,
            }
            for task in self.tasks
        ]
        return {"tasks": tasks, "skipped": [vars(skipped) for skipped in self.skipped]}


@explained()
def mine(
    repo: StrPath = ".",
    *,
    last: int | None = None,
    since: date | str | None = None,
    commits: Sequence[str] = (),
    statement: Mode | None = None,
    python: str | None = None,
    test_cmd: str | None = None,
    suite: StrPath | None = None,
    force: bool = False,
    require_sandbox: bool = False,
    root: StrPath = ".",
) -> Mined:
    """Turn commits into tasks, saving each as soon as it is validated.

    `statement` is "tests", the default, or "message". `root` is the folder that holds `.bench/`.
    A task already in the suite is kept as it is, unless `force` is set or `statement`, `python`
    or `test_cmd` asks for something else.
    """
    if statement not in (None, "tests", "message"):
        raise SkillbenchError(f"The statement is `tests` or `message`, not {statement!r}.")
    root = Path(root)
    history = History(Path(repo))
    chosen = _choose(history, last, since, commits)
    config = Config.load(root).overriding(python, test_cmd)
    settings = config.tests
    named_environment(settings.python, root)  # a wrong path is one error, not one for each commit
    isolation = config.sandbox.requiring(require_sandbox)
    folder = Suite(Path(suite) if suite else root / SUITE)

    results = {commit.id: examine(history, commit) for commit in chosen}
    found: dict[str, Task | Skipped] = {}
    pending = []
    for commit_id, result in results.items():
        if isinstance(result, Skipped):
            found[commit_id] = result
        elif (
            not force
            and (old := folder.get(task_id(result)))
            and _is_as_asked(old, statement, python, test_cmd)
        ):
            found[commit_id] = old
        else:
            pending.append(result)
    log.info("Looked at %s: %d to validate.", count(len(chosen), "commit"), len(pending))
    if pending:
        builder = TaskBuilder(history, folder, statement or "tests", settings, isolation, root)
        found |= builder.run(pending)

    ordered = [found[commit_id] for commit_id in results]
    tasks = [item for item in ordered if isinstance(item, Task)]
    skipped = [item for item in ordered if isinstance(item, Skipped)]
    return Mined(folder.folder, tasks, skipped, "" if tasks else _advice(history, skipped))


def _choose(
    history: History, last: int | None, since: date | str | None, commits: Sequence[str]
) -> list[Commit]:
    if commits and (last is not None or since):
        raise SkillbenchError("Give either --commit, or --last and --since, but not both.")
    if commits:
        return list(map(history.commit, listed(commits)))
    if last is not None and not 1 <= last <= MAX_LAST:
        raise SkillbenchError(f"--last must be at least 1 and at most {MAX_LAST:,}, not {last}.")
    if not since:
        return list(islice(history.first_parents(), last or DEFAULT_LAST))
    try:
        start = datetime.fromisoformat(str(since))
    except ValueError as error:
        raise SkillbenchError(f"{since!r} is not a date. Write it like 2026-01-31.") from error
    start = start if start.tzinfo else start.replace(tzinfo=UTC)
    return [commit for commit in islice(history.first_parents(), last) if commit.date >= start]


def _is_as_asked(task: Task, mode: Mode | None, python: str | None, test_cmd: str | None) -> bool:
    return (
        mode in (None, task.mode)
        and python in (None, task.environment.python)
        and test_cmd in (None, task.environment.test_cmd)
    )


def _advice(history: History, skipped: list[Skipped]) -> str:
    if not skipped:
        return "No commit is that recent. Give an earlier --since."
    if not Layout(history.tree(history.commit().id)).has_tests:
        return (
            f"{history.root} has no tests that pytest would find (test_*.py or *_test.py). "
            "Tasks are graded by tests: commit some, or set `python_files` in pytest's config."
        )
    if any(item.reason.startswith("shallow") for item in skipped):
        return "This clone is too shallow to mine. Run `git fetch --unshallow` and try again."
    broken = [item for item in skipped if item.detail and not item.reason.startswith("no test f")]
    if broken:
        reason, number = Counter(item.reason for item in broken).most_common(1)[0]
        detail = next(item.detail for item in broken if item.reason == reason).rstrip(".")
        return (
            f"No task was found. In {count(number, 'commit')}, {reason}: {detail}. If the tests "
            "work in an environment of yours, name it with --python; `[tests]` in "
            ".bench/config.toml adds packages and opens the sandbox."
        )
    return (
        f"No task was found in {count(len(skipped), 'commit')}. A task needs a commit that changes "
        "source and a test that fails without it. Look further back with --last or --since."
    )
