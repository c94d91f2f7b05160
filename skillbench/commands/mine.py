"""`mine`: from a repository's history to a suite of validated tasks."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path
from typing import Literal

from miners import revert
from miners.candidates import Candidate, Skipped, examine
from miners.history import Commit, History
from miners.layout import Layout
from skillbench.config import SUITE, Config
from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.dask import require_dask
from skillbench.mining.builder import tags_of, task_ids
from skillbench.mining.commit import Order, Workshop
from skillbench.mining.environment import Prover
from skillbench.mining.queue import NOT_TRIED, Builder, Result
from skillbench.mining.skips import Skips
from skillbench.storage import Record
from skillbench.tasks.filters import Filter
from skillbench.tasks.suite import Suite, open_history
from skillbench.tasks.task import Kind, MinedTask, Miner, Mode
from skillbench.text import StrPath, count, listed
from skillbench.workspace.host import Host
from skillbench.workspace.python.planning import as_recorded
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.services import require_alive

log = logging.getLogger(__name__)

DEFAULT_LAST, MAX_LAST = 100, 10**9
FILTERED = "left out by --tag or --path"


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


class _Request(Record):
    miner: Miner
    kinds: list[Kind]
    statement: Mode | None
    tags: list[Literal["small", "medium", "large", "bug-fix", "feature", "refactor", "migration"]]
    paths: list[str]
    python: str | None  # as a task would record it
    test_cmd: str | None
    force: bool
    retry: bool  # the commits that gave no task before

    def is_met_by(self, task: MinedTask) -> bool:
        return (
            (self.statement in (None, task.mode) or task.kind != "fix")
            and (not self.python or task.environment.python in (None, self.python))
            and (
                not self.test_cmd
                or self.test_cmd.strip() == (task.environment.test_cmd or "").strip()
            )
        )


@explained()
def mine(
    repo: StrPath = ".",
    *,
    last: int | None = None,
    since: date | str | None = None,
    commits: Sequence[str] = (),
    miner: Miner = "replay",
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
    `scheduler` is the address of a Dask scheduler, whose workers then run the tests.
    """
    if scheduler:
        require_dask()
    root = Path(root)
    config = Config.load(root).with_tests(python=python, command=test_cmd, jobs=jobs)
    recorded = as_recorded(config.tests.python, root)  # a wrong path is one error, not one a commit
    given = {"miner": miner, "statement": statement, "python": python and recorded}
    flags = {"test_cmd": test_cmd, "force": force, "retry": force or bool(commits)}
    lists = {"kinds": listed(kinds) or ["fix"], "tags": listed(tags), "paths": listed(paths)}
    request = _Request.parse({**given, **flags, **lists}, "mine")
    history = open_history(repo)
    chosen = list({commit.id: commit for commit in _choose(history, last, since, commits)}.values())
    history.fill({name for c in chosen for name in (c.id, *c.parents[:1]) if name in history})
    folder, mode = Suite(Path(suite) if suite else root / SUITE), statement or "tests"
    skips = Skips(folder.folder, config.tests, miner, mode)

    has_command = bool(config.tests.command)
    sorted_out = [
        x for c in chosen for x in _sort_out(history, c, request, has_command, folder, skips)
    ]
    orders = [item for item in sorted_out if isinstance(item, Order)]
    results = [item for item in sorted_out if not isinstance(item, Order)]
    log.info("Looked at %s: %d to validate.", count(len(chosen), "commit"), len(orders))
    if orders:
        if not scheduler:  # the workers have their own
            require_alive(config.tests, root)
        sandbox = Sandbox(config.sandbox.requiring(require_sandbox), root, [folder.folder])
        host = Host(config.tests, sandbox, root, history.root)
        host.check_files()
        workshop = Workshop(Prover(history, host), miner, mode, folder.link_to(history))
        results += Builder(orders, workshop, folder, skips, request.retry).run(scheduler)

    age = {commit.id: index for index, commit in enumerate(chosen)}
    tasks = [item for item in results if isinstance(item, MinedTask)]
    skipped = [item for item in results if isinstance(item, Skipped)]
    tasks.sort(key=lambda task: (age[task.origin.commit], task.id))
    skipped.sort(key=lambda item: (age[item.commit], item.kind))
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


def _sort_out(
    history: History,
    commit: Commit,
    request: _Request,
    has_command: bool,
    suite: Suite,
    skips: Skips,
) -> Iterator[Result | Order]:
    """What is known about a commit without running a test, and an order for the rest."""
    candidate = examine(history, commit)
    if isinstance(candidate, Candidate) and request.miner == "revert":
        candidate = revert.onto(history, candidate, history.commit())
    if isinstance(candidate, Skipped):
        yield candidate
        return
    wanted: list[Kind] = []
    for kind in dict.fromkeys(request.kinds):
        old = [suite.get(name) for name in task_ids(commit.id, kind, request.miner)]
        needs_tests = request.miner == "replay" and kind != "refactor"
        if needs_tests and not candidate.tests:
            yield Skipped(commit.id, "no test change", kind=kind)
        elif needs_tests and not candidate.selections and not has_command:
            yield Skipped(commit.id, "no test left to run", kind=kind)
        elif not Filter(request.tags, request.paths).admits(
            tags_of(candidate, kind), candidate.source
        ):
            yield Skipped(commit.id, FILTERED, kind=kind)
        elif not request.force and all(task and request.is_met_by(task) for task in old):
            yield from filter(None, old)
        elif not request.retry and (skipped := skips.recall(candidate, kind)):
            yield skipped
        else:
            wanted.append(kind)
    if wanted:
        yield Order(candidate, wanted)


def _advice(history: History, skipped: list[Skipped]) -> str:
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
