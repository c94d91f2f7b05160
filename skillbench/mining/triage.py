"""Choose the commits to mine, and settle all that can be settled without running a test."""

import json
import logging
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from miners.candidates import Candidate, Skipped
from miners.history import Commit, History
from miners.registry import MINERS, MUTATE
from skillbench.errors import SkillbenchError
from skillbench.mining.commit import CommitJob
from skillbench.mining.kinds import tags_of, task_ids
from skillbench.project import Project
from skillbench.storage import Record, cache_dir, digest, write_bytes
from skillbench.tasks.filters import TaskFilter
from skillbench.tasks.task import Kind, MinedTask, Mode
from skillbench.text import listed
from skillbench.workspace.hashing import installation_sha256

log = logging.getLogger(__name__)

DEFAULT_LAST, MAX_LAST = 100, 10**9
DEFAULT_MUTANTS, MAX_MUTANTS = 200, 10_000
FILTERED = "left out by --tag or --path"
DELETED = "its task was deleted, and only --commit brings it back"

MiningResult = MinedTask | Skipped


def _known_miner(name: str) -> str:
    if name not in [*MINERS, MUTATE]:
        raise ValueError(f"it must be one of {', '.join([*MINERS, MUTATE])}")
    return name


class MiningOptions(Record):
    """What `mine` was asked for."""

    miner: Annotated[str, AfterValidator(_known_miner)]
    kinds: list[Kind]
    statement: Mode | None
    tags: list[Literal["small", "medium", "large", "bug-fix", "feature", "refactor", "migration"]]
    paths: list[str]
    python: str | None  # as a task would record it
    test_cmd: str | None
    force: bool
    retry: bool  # whether to validate the commits that gave no task before
    mutants: int = Field(0, ge=0, le=MAX_MUTANTS)  # how many the suite is to have
    seed: int = 0

    @property
    def mode(self) -> Mode:
        return self.statement or "tests"

    def are_met_by(self, task: MinedTask) -> bool:
        """Whether a task that was mined before can stay as it is."""
        command = (task.environment.test_cmd or "").strip()
        return (
            (self.statement in (None, task.mode) or task.kind != "fix")
            and (not self.python or task.environment.python in (None, self.python))
            and (not self.test_cmd or self.test_cmd.strip() == command)
        )


def memory_folder(project: Project, asked: Sequence[object]) -> Path:
    """Other settings, or another version of skillbench, start with nothing remembered."""
    settings = project.config.tests.model_dump(exclude={"jobs"})
    key = digest([str(project.suite.folder), *asked], settings, installation_sha256())
    return cache_dir() / "skipped" / key[:20]


class SkippedCommits:
    """Remembers the commits that gave no task, so that a second `mine` needn't run their tests."""

    def __init__(self, project: Project, options: MiningOptions) -> None:
        tests = project.config.tests
        self._folder = memory_folder(project, [options.miner, options.mode])
        self._uses_the_machine = tests.uses_the_machine or bool(tests.python)

    def recall(self, candidate: Candidate, kind: str) -> Skipped | None:
        with suppress(OSError, ValueError, TypeError):
            return Skipped(**json.loads(self._path(candidate, kind).read_bytes()))
        return None

    def remember(self, candidate: Candidate, skipped: Skipped) -> None:
        # The user can mend a fault outside the repository without changing any setting.
        if not (self._uses_the_machine and skipped.remedy):
            write_bytes(self._path(candidate, skipped.kind), json.dumps(vars(skipped)).encode())

    def _path(self, candidate: Candidate, kind: str) -> Path:
        return self._folder / f"{kind}-{candidate.commit.id}-{candidate.base.id}.json"


def choose_commits(
    history: History, last: int | None, since: date | str | None, commits: Sequence[str]
) -> list[Commit]:
    if commits and (last is not None or since):
        raise SkillbenchError("Give either --commit, or --last and --since, but not both.")
    if commits:
        return list({commit.id: commit for commit in map(history.commit, listed(commits))}.values())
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


def triage(
    commit: Commit,
    history: History,
    project: Project,
    options: MiningOptions,
    skipped_before: SkippedCommits,
    deleted: Set[str],
) -> Iterator[MiningResult | CommitJob]:
    """The result for each kind of task that is known already, and a job for the other kinds."""
    miner, suite = MINERS[options.miner], project.suite
    candidate = miner.find(history, commit)
    if isinstance(candidate, Skipped):
        yield candidate
        return
    wanted, to_validate = TaskFilter(options.tags, options.paths), list[Kind]()
    mode = options.mode
    for kind in dict.fromkeys(options.kinds):
        ids = [name for name in task_ids(commit.id, kind, options.miner) if name not in deleted]
        try:
            old = [suite.get(name) for name in ids]
        except SkillbenchError as error:
            yield Skipped(commit.id, "its task can't be read", str(error), "Correct it.", kind)
            log.warning("%s", error)
            continue
        needs_tests = not miner.starts_from_head and kind != "refactor"
        if not ids:
            yield Skipped(commit.id, DELETED, kind=kind)
        elif needs_tests and not candidate.tests:
            yield Skipped(commit.id, "no test change", kind=kind)
        elif needs_tests and not candidate.selections and not project.config.tests.command:
            yield Skipped(commit.id, "no test left to run", kind=kind)
        elif not wanted.admits(tags_of(candidate, kind), candidate.source):
            yield Skipped(commit.id, FILTERED, kind=kind)
        elif not options.force and all(task and options.are_met_by(task) for task in old):
            yield from filter(None, old)
        elif not options.retry and (skipped := skipped_before.recall(candidate, kind)):
            yield skipped
        else:
            to_validate.append(kind)
            if kind == "fix" and old[0] and not options.statement:
                mode = old[0].mode
    if to_validate:
        yield CommitJob(candidate, to_validate, suite.link_to(history), options.miner, mode)
