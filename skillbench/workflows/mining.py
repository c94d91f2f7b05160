"""`mine`: from a repository's history to a suite of validated tasks."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path

from miners.history import Commit, History
from miners.layout import Layout
from miners.replay import Candidate, Skipped, examine
from skillbench.config import SUITE, Config, SandboxSettings, TestSettings
from skillbench.cpus import usable_cpus
from skillbench.errors import SkillbenchError, explained
from skillbench.tasks import statement
from skillbench.tasks.suite import Suite
from skillbench.tasks.symbols import new_symbols
from skillbench.tasks.task import Mode, Origin, Task, Trees
from skillbench.tasks.validation import Rejected, validate
from skillbench.text import count, one_line
from skillbench.workspace.environment import named_environment, open_environment, plan_environment
from skillbench.workspace.project import Project
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.uv import SetupError

log = logging.getLogger(__name__)

DEFAULT_LAST, MAX_LAST = 100, 10**9
QUOTES_FIX = "message quotes the fix"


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
    repo: str | os.PathLike[str] = ".",
    *,
    last: int | None = None,
    since: date | str | None = None,
    commits: Sequence[str] = (),
    statement: Mode | None = None,
    python: str | None = None,
    test_cmd: str | None = None,
    suite: str | os.PathLike[str] | None = None,
    force: bool = False,
    require_sandbox: bool = False,
    root: str | os.PathLike[str] = ".",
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
            and (old := folder.get(_task_id(result)))
            and _is_as_asked(old, statement, python, test_cmd)
        ):
            found[commit_id] = old
        else:
            pending.append(result)
    log.info("Looked at %s: %d to validate.", count(len(chosen), "commit"), len(pending))
    if pending:
        found |= _Miner(history, folder, statement or "tests", settings, isolation, root).run(
            pending
        )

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
        return [
            history.commit(name) for name in ([commits] if isinstance(commits, str) else commits)
        ]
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


def _task_id(candidate: Candidate) -> str:
    return f"fix-{candidate.commit.id[:10]}"


def _is_as_asked(task: Task, mode: Mode | None, python: str | None, test_cmd: str | None) -> bool:
    return (
        mode in (None, task.mode)
        and python in (None, task.environment.python)
        and test_cmd in (None, task.environment.test_cmd)
    )


class _Miner:
    def __init__(
        self,
        history: History,
        suite: Suite,
        mode: Mode,
        settings: TestSettings,
        isolation: SandboxSettings,
        root: Path,
    ) -> None:
        self._history, self._suite, self._mode = history, suite, mode
        self._settings, self._root = settings, root
        self._sandbox = Sandbox(isolation, root, private=[suite.folder])

    def run(self, candidates: list[Candidate]) -> dict[str, Task | Skipped]:
        found: dict[str, Task | Skipped] = {}
        # Tests that reach outside the sandbox could disturb each other.
        alone = self._sandbox.name == "none" or self._settings.network or self._settings.write
        with ThreadPoolExecutor(1 if alone else usable_cpus()) as pool:
            try:
                jobs = {pool.submit(self._mine, c): c.commit for c in candidates}
                for job in as_completed(jobs):
                    commit = jobs[job]
                    found[commit.id] = result = job.result()
                    progress = f"[{len(found)}/{len(jobs)}] {commit.id[:10]}"
                    log.info("%s %s", progress, _describe(result))
            except BaseException:
                self._sandbox.cancel()
                pool.shutdown(cancel_futures=True)
                raise
        return found

    def _mine(self, candidate: Candidate) -> Task | Skipped:
        try:
            task = self._build(candidate)
        except Rejected as rejected:
            return self._skip(candidate, rejected.reason, rejected.detail)
        except SetupError as error:
            return self._skip(candidate, "no test environment", str(error))
        self._suite.save(task)
        return task

    def _skip(self, candidate: Candidate, reason: str, detail: str) -> Skipped:
        if (old := self._suite.folder / _task_id(candidate)).exists():
            log.warning(
                "%s was not mined again (%s). Delete it, or it stays as it was.", old, reason
            )
        return Skipped(candidate.commit.id, reason, detail)

    def _build(self, candidate: Candidate) -> Task:
        commit, history = candidate.commit, self._history
        if self._mode == "message" and not candidate.message:
            raise Rejected("the message says nothing", "`--statement tests` needs no message")
        origin = Origin(
            repository=self._suite.link_to(history),
            commit=commit.id,
            parent=commit.parents[0],
            source=candidate.source,
            docs=candidate.docs,
        )
        trees = Trees.of(history, origin, self._mode)
        tag = history.nearest_tag(commit.id)
        spec = plan_environment(trees.after, commit.date, tag, self._settings, self._root)
        environment = open_environment(spec, self._settings.python, self._root)
        project = Project.read(trees.after)
        testbed = Testbed(project, spec, environment, self._sandbox, self._settings, history.root)
        validated = validate(testbed, trees, candidate.test_modules)
        if self._mode == "tests":
            text = statement.with_tests(candidate.message, validated.failures, trees.before)
        else:
            symbols = new_symbols(trees, origin.source)
            text = statement.with_symbols(candidate.message, symbols)
        return Task(
            id=_task_id(candidate),
            mode=self._mode,
            size=candidate.size,
            flags=[QUOTES_FIX] if candidate.quotes_fix else [],
            statement=text,
            origin=origin,
            environment=spec,
            oracle=[validated.oracle],
        )


def _describe(result: Task | Skipped) -> str:
    if isinstance(result, Task):
        return f"task, with {count(len(result.tests.fail_to_pass), 'target test')}"
    return one_line(f"skipped: {result.reason}" + (f" ({result.detail})" if result.detail else ""))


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
