"""`mine`: from a repository's history and code to a suite of validated tasks."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path

from miners.candidates import Skipped
from miners.history import Commit, History
from miners.layout import Layout
from miners.registry import MUTATE
from skillbench.activity import activity
from skillbench.errors import SkillbenchError, explained
from skillbench.executor import Executor, Job, Result
from skillbench.integrations.dask import require_dask
from skillbench.mining.commit import CommitJob, commit_worker
from skillbench.mining.deleted import deleted_tasks, list_mined_tasks
from skillbench.mining.environment import EnvironmentFinder
from skillbench.mining.kinds import task_ids
from skillbench.mining.mutants.planting import mutant_worker
from skillbench.mining.mutants.queue import MutantQueue
from skillbench.mining.queue import NOT_TRIED, MiningQueue
from skillbench.mining.triage import (
    DEFAULT_MUTANTS,
    DELETED,
    FILTERED,
    MAX_MUTANTS,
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
    """Every commit that was looked at is in `tasks` or `skipped`, newest first.

    The mutants come last in `tasks`.
    """

    suite: Path
    tasks: list[MinedTask]
    skipped: list[Skipped]
    advice: str  # what to do about finding no task; empty if any was found
    # Why each function that was looked at has no mutant, by `path::name`.
    skipped_functions: dict[str, Skipped] = field(default_factory=dict)

    def to_json(self) -> dict[str, object]:
        tasks = [
            {
                "id": task.id,
                "commit": task.origin.commit,
                "kind": task.kind,
                "miner": task.miner,
                "cluster": task.cluster,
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
        return {
            "tasks": tasks,
            "skipped": [vars(skipped) for skipped in self.skipped],
            "skipped_functions": [
                {"function": name, "reason": why.reason, "detail": why.detail, "remedy": why.remedy}
                for name, why in self.skipped_functions.items()
            ],
        }


@explained()
def mine(
    repo: StrPath = ".",
    *,
    last: int | None = None,
    since: date | str | None = None,
    commits: Sequence[str] = (),
    miner: str | None = None,
    mutants: int | None = None,
    seed: int = 0,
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
    """Turn commits into tasks and add mutants, saving each as soon as it is validated.

    `miner` is "replay" or "revert" for commits alone, or "mutate" for mutants alone. `mutants` is
    how many the suite is to have, 200 by default, and `seed` chooses their faults.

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
        "miner": "replay" if miner is None else miner,
        "seed": seed,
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
    number = _mutants_wanted(mutants, miner, commits, options)
    options = options.model_copy(update={"mutants": number})

    history = open_history(repo)
    chosen = choose_commits(history, last, since, commits)
    history.fill({name for c in chosen for name in (c.id, *c.parents[:1]) if name in history})
    deleted = deleted_tasks(project.suite)
    if commits:
        wanted = ((commit.id, kind) for commit in chosen for kind in options.kinds)
        deleted -= {name for pair in wanted for name in task_ids(*pair, options.miner)}
    mining = _Mining(project, history, chosen, options, deleted, scheduler)
    try:
        tasks, skipped = ([], []) if options.miner == MUTATE else mining.from_commits()
        planted, functions = mining.mutants() if options.mutants else ([], {})
    finally:
        list_mined_tasks(project.suite, deleted)

    advice = ""
    if not tasks and not planted:
        is_about_commits = options.miner != MUTATE and not any(
            item.remedy for item in functions.values()
        )
        advice = (
            _advice(history, skipped) if is_about_commits else _mutant_advice(history, functions)
        )
    return Mined(project.suite.folder, [*tasks, *planted], skipped, advice, functions)


def _mutants_wanted(
    number: int | None, miner: str | None, commits: Sequence[str], options: MiningOptions
) -> int:
    """A mutant is a `fix` task that shows its test, and comes from no commit."""
    obstacles = {
        f"--miner {miner}": miner not in (None, MUTATE),
        "--commit": bool(commits),
        f"--kind {options.kinds[0]}": "fix" not in options.kinds,
        "--statement message": options.mode == "message",
    }
    obstacle = next((flag for flag, is_given in obstacles.items() if is_given), None)
    if obstacle and (miner == MUTATE or number):
        asking = "--miner mutate" if miner == MUTATE else "--mutants"
        raise SkillbenchError(f"{obstacle} makes no mutants. Leave out either it or {asking}.")
    if number is not None and not (miner == MUTATE) <= number <= MAX_MUTANTS:
        least = int(miner == MUTATE)
        raise SkillbenchError(f"--mutants must be from {least} to {MAX_MUTANTS:,}, not {number}.")
    return 0 if obstacle else DEFAULT_MUTANTS if number is None else number


@dataclass(frozen=True)
class _Mining:
    """What the two halves of one `mine` share.

    A cluster's refusals are not remembered, since one worker may lack what another has.
    """

    project: Project
    history: History
    chosen: list[Commit]
    options: MiningOptions
    deleted: set[str]
    scheduler: str | None

    def from_commits(self) -> tuple[list[MinedTask], list[Skipped]]:
        project, options, suite = self.project, self.options, self.project.suite
        memory = SkippedCommits(project, options)
        with activity("reading the history"):
            triaged = [
                item
                for commit in self.chosen
                for item in triage(commit, self.history, project, options, memory, self.deleted)
            ]
        todo = [item for item in triaged if isinstance(item, CommitJob)]
        results = [item for item in triaged if not isinstance(item, CommitJob)]
        log.info("Looked at %s: %d to validate.", count(len(self.chosen), "commit"), len(todo))
        if todo:
            earlier, remembered = suite.mined(), None if self.scheduler else memory
            queue = MiningQueue(todo, suite, remembered, options.retry, self.deleted)
            changes = [job.candidate for job in todo]
            needed = {n for c in changes for n in (c.commit.id, c.commit.parents[0], c.base.id)}
            with self._executor(commit_worker, needed) as executor:
                results += _one_for_each_change(queue.work_through(executor), earlier, suite)

        age = {commit.id: index for index, commit in enumerate(self.chosen)}
        tasks = [item for item in results if isinstance(item, MinedTask)]
        skipped = [item for item in results if isinstance(item, Skipped)]
        tasks.sort(key=lambda task: (age[task.origin.commit], task.id))
        skipped.sort(key=lambda item: (age[item.commit], item.kind))
        return tasks, skipped

    def mutants(self) -> tuple[list[MinedTask], dict[str, Skipped]]:
        queue = MutantQueue(
            self.project, self.history, self.chosen, self.options, self.deleted, not self.scheduler
        )
        with ExitStack() as stack:
            queue.work_through(
                cache(lambda: stack.enter_context(self._executor(mutant_worker, queue.commits)))
            )
        return queue.tasks, dict(sorted(queue.skipped.items()))

    def _executor(
        self, worker: Callable[[EnvironmentFinder], Callable[[Job], Result]], commits: set[str]
    ) -> AbstractContextManager[Executor[Job, Result]]:
        project, history = self.project, self.history
        if self.scheduler:
            from skillbench.integrations.dask.commands import mining_executor

            return mining_executor(self.scheduler, project, history, commits, worker)
        require_alive(project.config.tests, project.root)
        host = project.host(history.root)
        host.check_files()
        return project.in_threads(worker(EnvironmentFinder(history, host)))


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
    return _lack_of_tests(history) or (
        f"No task was found in {count(len({item.commit for item in skipped}), 'commit')}. A task "
        "needs a change to the source that a test notices. Look further back with --last or "
        "--since, or try --miner revert, which needs no change to the tests."
    )


def _mutant_advice(history: History, functions: dict[str, Skipped]) -> str:
    """What to do when no mutant was made."""
    if broken := next((item for item in functions.values() if item.remedy), None):
        detail = f": {broken.detail.rstrip('.')}" if broken.detail else ""
        return f"No task was found. In today's code, {broken.reason}{detail}. {broken.remedy}"
    if not functions:
        return (
            "No function is left to plant a fault in. Faults go in committed Python, JavaScript, "
            "TypeScript, Go and Rust. Loosen any --tag and --path, or raise --mutants."
        )
    reason, number = Counter(item.reason for item in functions.values()).most_common(1)[0]
    return _lack_of_tests(history) or (
        f"No mutant was made. For {number:,} of {count(len(functions), 'function')}, {reason}. "
        "A mutant needs a test that notices when its function goes wrong."
    )


def _lack_of_tests(history: History) -> str:
    if Layout(history.tree(history.commit().id)).test_modules:
        return ""
    return (
        f"{history.url or history.root} has no tests that we know by name, such as test_*.py, "
        "*.test.js or *_test.go. Tasks are graded by tests: commit some, or keep them in "
        "tests/ and give --test-cmd."
    )
