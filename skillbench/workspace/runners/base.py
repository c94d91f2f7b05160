"""What a runner is given. Its paths and test ids start at the project's folder."""

import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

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
    only: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()

    @classmethod
    def of(cls, test_ids: Collection[str]) -> "Selection":
        return cls(files_of(test_ids), only=frozenset(test_ids))

    def within(self, folder: str, language: Language) -> "Selection":
        """The part that is one project's, named from its folder."""
        prefix = f"{folder}/" if folder else ""
        files, only, skip = (
            [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
            for names in (self.files, self.only, self.skip)
        )
        own = tuple(file for file in files if language_of(file) in (language, "other"))
        return Selection(own, frozenset(only), frozenset(skip))

    def wants(self, test_id: str) -> bool:
        return (not self.only or test_id in self.only) and test_id not in self.skip


def files_of(test_ids: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted({test_id.partition("::")[0] for test_id in test_ids}))


@dataclass(frozen=True)
class Job:
    tree: Tree
    selection: Selection
    command: str | None  # the user's, in place of the runner's own
    packages: Sequence[str]
    scratch: Scratch
    folder: str

    @property
    def cwd(self) -> Path:
        return self.scratch.inside / "tree" / self.folder

    @property
    def report_path(self) -> Path:
        return self.scratch.inside / "io" / "report"

    def report_text(self) -> str:
        return plain_file(self.scratch.host / "io" / "report").decode(errors="replace")

    def support(self, name: str, data: bytes) -> Path:
        """Give the job a read-only file, and return its path there."""
        (self.scratch.host / "support" / name).write_bytes(data)
        return self.scratch.inside / "support" / name


class Runner(Protocol):
    def script(self, job: Job) -> str:
        """Shell code that runs at least the selected tests."""

    def read(self, job: Job, finished: Finished) -> Report: ...


def has_started(finished: Finished) -> bool:
    """The shell has exit codes of its own for a program that it can't find or run."""
    return finished.exit_code not in (126, 127)


def plain_file(path: Path) -> bytes:
    """The tests could have put anything at `path`, so only a plain file is read."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return b""
        with path.open("rb") as file:
            return file.read(MAX_REPORT_BYTES)
    except (FileNotFoundError, PermissionError):
        return b""
