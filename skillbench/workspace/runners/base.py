"""What a runner is, and what it is given. Its paths and test ids start at the project's folder."""

import stat
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from miners.languages import Language, language_of
from miners.tree import Tree
from skillbench.storage import MB
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.sandbox import Scratch

MAX_REPORT_BYTES = 256 * MB
MAX_TEXT = 20_000  # characters kept of one failure


@dataclass(frozen=True)
class Selection:
    """Which tests to run. The default is the whole suite."""

    files: tuple[str, ...] = ()
    only: frozenset[str] = frozenset()  # test ids; empty means every test in `files`
    skip: frozenset[str] = frozenset()  # test ids
    # Only pytest heeds the rest.
    max_failures: int = 0  # after which to stop, unless it is 0
    cpu_limit: float = 0.0  # seconds for any one test, unless it is 0
    watch: bool = False  # whether to note all that each test does; see `coverage.py`
    watch_state: frozenset[str] = frozenset()  # or else only what these tests leave behind

    @classmethod
    def of(cls, test_ids: Collection[str]) -> "Selection":
        return cls(files_of(test_ids), only=frozenset(test_ids))

    def within(self, folder: str, language: Language) -> "Selection":
        """The part that belongs to one project, named from that project's folder."""
        prefix = f"{folder}/" if folder else ""

        def inside(names: Collection[str]) -> list[str]:
            return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

        files = (file for file in inside(self.files) if is_in(language, file))
        only, skip, state = (frozenset(inside(x)) for x in (self.only, self.skip, self.watch_state))
        return replace(self, files=tuple(files), only=only, skip=skip, watch_state=state)

    def wants(self, test_id: str) -> bool:
        return (not self.only or test_id in self.only) and test_id not in self.skip


def is_in(language: Language, file: str) -> bool:
    """Whether a project's runner may be given `file`. A task may record Ruby or Java as `other`."""
    own = language_of(file)
    return own in (language, "other") or (language == "other" and own in ("ruby", "java"))


def files_of(test_ids: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted({test_id.partition("::")[0] for test_id in test_ids}))


@dataclass(frozen=True)
class Invocation:
    """One run of a project's tests."""

    tree: Tree  # the project's files
    selection: Selection
    command: str | None  # the user's, in place of the runner's own
    packages: Sequence[str]  # names that the tests must import from `tree`
    scratch: Scratch
    folder: str  # the project's, in the repository
    language: Language = "other"  # the project's

    @property
    def report_path(self) -> Path:
        return self.scratch.inside / "io" / "report"

    def report_text(self) -> str:
        return plain_file(self.scratch.host / "io" / "report").decode(errors="replace")

    def add_file(self, name: str, data: bytes) -> Path:
        """Give the run a read-only file, and return its path in the sandbox."""
        (self.scratch.host / "support" / name).write_bytes(data)
        return self.scratch.inside / "support" / name


@dataclass(frozen=True)
class Runner:
    """How to start one testing tool, and how to read what it reports."""

    script: Callable[[Invocation], str]  # shell code that runs at least the selected tests
    read: Callable[[Invocation, Finished], Report]  # must not raise, however damaged the report
    language: Language | None = None  # None only for `junit`, which takes any other command
    pattern: str | None = None  # finds the tool in a user's test command
    # Shell code for what else the project's own test command does, such as linting or a build.
    other_steps: Callable[[Tree], str] = lambda project: ""


def read_events(run: Invocation, finished: Finished) -> Report:
    """The `read` of a runner that reports through a plugin of ours."""
    return Report.parse(run.report_text().split("\n"))


def has_started(finished: Finished) -> bool:
    """The shell has exit codes of its own for a program that it can't find or run."""
    return finished.exit_code not in (126, 127)


def plain_file(path: Path) -> bytes:
    """The bytes at `path`, or none if sandboxed code left anything but a plain file there."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return b""
        with path.open("rb") as file:
            return file.read(MAX_REPORT_BYTES)
    except (FileNotFoundError, PermissionError):
        return b""
