"""`mine`: from a repository's history to a suite of validated tasks."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from miners.candidates import Skipped
from miners.history import History
from miners.layout import Layout
from skillbench.errors import explained
from skillbench.integrations.dask import require_dask
from skillbench.mining.commit import CommitJob, tasks_from_commit
from skillbench.mining.deleted import deleted_tasks, list_mined_tasks
from skillbench.mining.environment import EnvironmentFinder
from skillbench.mining.kinds import task_ids
from skillbench.mining.queue import NOT_TRIED, CommitExecutor, MiningQueue
from skillbench.mining.triage import (
    DELETED,
    FILTERED,
    MiningOptions,
    MiningResult,
    SkippedCommits,
    choose_commits,
    triage,
)
from skillbench.project import Project
from skillbench.tasks.suite import Suite, open_history
from skillbench.tasks.task import Kind, MinedTask, Mode
from skillbench.text import StrPath, count, listed
from skillbench.workspace.python.planning import as_recorded
from skillbench.workspace.services import require_alive

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mined:
    """Every commit that was looked at is in `tasks` or `skipped`, newest first."""

    suite: Path
    tasks: list[MinedTask]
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
                "tags": task.tags,
                "flags": task.flags,
                "stale": task.stale,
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
    miner: str = "replay",
    kinds: Sequence[Kind] = (),
    tags: Sequence[str] = (),
    paths: Sequence[StrPath] = (),
    statement: Mode | None = None,
    python: str | None = None,
    test_cmd: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    suite: StrPath | None = None,
    force: bool = False,
    require_sandbox: bool = False,
    root: StrPath = ".",
) -> Mined:
    """Turn commits into tasks, saving each as soon as it is validated.

    `repo` is a path or a URL. `kinds` defaults to "fix". `statement` is "tests", the default, or
    "message". `root` is the folder that holds `.bench/`. A commit that was mined before is passed
    over, unless `force` is set or `statement`, `python` or `test_cmd` asks for something else.
    Edits to its task are kept even then. A task that was deleted comes back only by `commits`.
    `scheduler` is the address of a Dask scheduler, whose workers then run the tests.
    """
    if scheduler:
        require_dask()
    project = Project.open(
        root, suite, python=python, test_cmd=test_cmd, jobs=jobs, require_sandbox=require_sandbox
    )
    # Checked now, so that a wrong path is one error and not one for each commit.
    recorded_python = as_recorded(project.config.tests.python, project.root)
    given = {
        "miner": miner,
        "kinds": listed(kinds) or ["fix"],
        "statement": statement,
        "tags": listed(tags),
        "paths": listed(paths),
        "python": python and recorded_python,
        "test_cmd": test_cmd,
        "force": force,
        "retry": force or bool(commits),
    }
    options = MiningOptions.parse(given, "mine")

    history = open_history(repo)
    chosen = choose_commits(history, last, since, commits)
    history.fill({name for c in chosen for name in (c.id, *c.parents[:1]) if name in history})
    memory, deleted = SkippedCommits(project, options), deleted_tasks(project.suite)
    if commits:
        deleted -= {n for c in chosen for k in options.kinds for n in task_ids(c.id, k, miner)}
    triaged = [x for c in chosen for x in triage(c, history, project, options, memory, deleted)]
    todo = [item for item in triaged if isinstance(item, CommitJob)]
    results = [item for item in triaged if not isinstance(item, CommitJob)]
    log.info("Looked at %s: %d to validate.", count(len(chosen), "commit"), len(todo))

    try:
        if todo:
            earlier = project.suite.mined()
            # A cluster's refusals are not remembered, since one worker may lack what another has.
            remembered = None if scheduler else memory
            queue = MiningQueue(todo, project.suite, remembered, options.retry, deleted)
            with _executor(project, history, todo, scheduler) as executor:
                results += _one_for_each_change(
                    queue.work_through(executor), earlier, project.suite
                )
    finally:
        list_mined_tasks(project.suite, deleted)

    age = {commit.id: index for index, commit in enumerate(chosen)}
    tasks = [item for item in results if isinstance(item, MinedTask)]
    skipped = [item for item in results if isinstance(item, Skipped)]
    tasks.sort(key=lambda task: (age[task.origin.commit], task.id))
    skipped.sort(key=lambda item: (age[item.commit], item.kind))
    return Mined(project.suite.folder, tasks, skipped, "" if tasks else _advice(history, skipped))


def _executor(
    project: Project, history: History, jobs: Sequence[CommitJob], scheduler: str | None
) -> AbstractContextManager[CommitExecutor]:
    if scheduler:
        from skillbench.integrations.dask.commands import mining_executor

        return mining_executor(scheduler, project, history, jobs)
    require_alive(project.config.tests, project.root)
    host = project.host(history.root)
    host.check_files()
    return project.in_threads(partial(tasks_from_commit, EnvironmentFinder(history, host)))


def _one_for_each_change(
    results: list[MiningResult], earlier: list[MinedTask], suite: Suite
) -> Iterator[MiningResult]:
    """Of two tasks with one change, the earlier stays, unless a rebase left its commit behind."""
    kept = {task.id: task for task in earlier}
    for task in reversed(results):
        if isinstance(task, Skipped) or task.id in kept:
            yield task
        elif not (twin := suite.same_change(task, kept.values())):
            yield kept.setdefault(task.id, task)
        elif _is_in_head(task, suite) and not _is_in_head(twin, suite):
            log.info("%s takes the place of %s, which is the same change.", task.id, twin.id)
            yield kept.setdefault(task.id, suite.move(kept.pop(twin.id), task))
        else:
            suite.remove(task)
            yield Skipped(task.commit, "the same change as another task", twin.id, kind=task.kind)


def _is_in_head(task: MinedTask, suite: Suite) -> bool:
    return suite.history_of(task).is_in_head(task.commit)


def _advice(history: History, skipped: list[Skipped]) -> str:
    """What to do when no task was found."""
    if not skipped:
        return "No commit is that recent. Give an earlier --since."
    reasons = {item.reason for item in skipped}
    broken = [item for item in skipped if item.remedy]
    if any(reason.startswith("shallow") for reason in reasons) and len(broken) == 1:
        return "This clone is too shallow to mine. Run `git fetch --unshallow` and try again."
    if broken:
        reason, number = Counter(item.reason for item in broken).most_common(1)[0]
        example = next(item for item in broken if item.reason == reason)
        detail = f": {example.detail.rstrip('.')}" if example.detail else ""
        rest = " The rest were not tried; --force tries them all." if NOT_TRIED in reasons else ""
        where = count(number, "commit")
        return f"No task was found. In {where}, {reason}{detail}. {example.remedy}{rest}"
    if DELETED in reasons:
        return "These commits' tasks were deleted. To mine them again, delete the suite's folder."
    if FILTERED in reasons:
        return "No task has that --tag and --path. Loosen them, or look further back with --last."
    if not Layout(history.tree(history.commit().id)).test_modules:
        return (
            f"{history.url or history.root} has no tests that we know by name, such as test_*.py, "
            "*.test.js or *_test.go. Tasks are graded by tests: commit some, or keep them in "
            "tests/ and give --test-cmd."
        )
    return (
        f"No task was found in {count(len({item.commit for item in skipped}), 'commit')}. A task "
        "needs a change to the source that a test notices. Look further back with --last or "
        "--since, or try --miner revert, which needs no change to the tests."
    )
