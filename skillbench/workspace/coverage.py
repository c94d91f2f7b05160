"""Which tests run each function of a tree, from one watched run of its suite."""

import gzip
import posixpath
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from miners.tree import Tree
from skillbench.activity import activity
from skillbench.storage import Record, digest, trials_dir, write_bytes
from skillbench.workspace.hashing import environment_sha256, is_repeatable
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.trees import contents

MAX_SAVED = 100  # trees whose coverage stays on disk
OUTSIDE = ""  # in place of a test's id: imports, collection, and fixtures that tests share
TEXT = range(1)  # in place of a function's lines: the file's text, for a test that reads it


class _Notes(Record):
    """What `injected/_skillbench_watch.py` writes."""

    places: list[tuple[str, int]]
    reached: dict[str, str]
    seconds: dict[str, float]
    opaque: list[str]
    stateful: list[str]
    groups: list[list[str]]


@dataclass(frozen=True)
class Coverage:
    """What each test of a run did. Paths and ids start at the tree's root, and lines at 1."""

    report: Report
    places: list[tuple[str, int]]  # where each function that ran starts, decorators included
    reached: dict[str, str]  # for each test, a hexadecimal number with a bit for each place
    seconds: dict[str, float]  # of processor time, in the order that the tests ran
    opaque: frozenset[str]  # tests that may have run anything unseen, as in another process
    stateful: frozenset[str]  # tests that left something behind, such as a cached result
    groups: list[frozenset[str]]  # the tests that shared each value of a fixture

    @classmethod
    def of(cls, report: Report, folder: str) -> "Coverage | None":
        """From a watched run in the project at `folder`. None if it was cut short."""
        try:
            notes = _Notes.model_validate_json(report.notes)
            reached = {test: f"{int(bits, 16):x}" for test, bits in notes.reached.items()}
        except ValueError:
            return None
        if not report.finished or report.limit:
            return None
        # An id that the report lacks held a secret. Its test then counts as none in particular.
        known = report.seen
        ids = {test: posixpath.join(folder, test) for test in notes.seconds}
        ids = {test: name for test, name in ids.items() if name in known}
        shared = 0
        for test in reached.keys() - ids.keys():
            shared |= int(reached[test], 16)
        return cls(
            replace(report, notes="", output=""),
            notes.places,
            {name: reached.get(test, "0") for test, name in ids.items()} | {OUTSIDE: f"{shared:x}"},
            {name: notes.seconds[test] for test, name in ids.items()},
            frozenset(ids.get(test, OUTSIDE) for test in notes.opaque),
            frozenset(ids[test] for test in notes.stateful if test in ids),
            [frozenset(ids.get(test, OUTSIDE) for test in group) for group in notes.groups],
        )

    def tests_running(self, path: str, lines: range) -> list[str]:
        """The passing tests that run a function that starts in `lines`, the narrowest first."""
        tests = self.reaching([(path, lines)]) & self.report.passed
        return sorted(tests, key=lambda test: (int(self.reached[test], 16).bit_count(), test))

    def is_shared(self, path: str, lines: range) -> bool:
        """Whether a function that starts in `lines` runs outside any one test."""
        return OUTSIDE in self.reaching([(path, lines)])

    def reaching(self, parts: Iterable[tuple[str, range]]) -> set[str]:
        """The tests that were seen to reach any of these lines, and perhaps `OUTSIDE`."""
        wanted = 0
        for path, lines in parts:
            for bit, (file, line) in enumerate(self.places):
                if file == path and line in lines:
                    wanted |= 1 << bit
        return {test for test, bits in self.reached.items() if int(bits, 16) & wanted}


_SAVED = TypeAdapter(Coverage)


def coverage_of(testbed: Testbed, tree: Tree, timeout: float | None = None) -> Coverage | None:
    """Of the whole suite. None if the runner can't tell, or the suite does not finish.

    It runs once for a tree and an environment, and the result is kept on disk.
    """
    if testbed.spec.runner != "pytest":
        return None
    key = digest(environment_sha256(testbed), contents(tree))
    file = trials_dir() / "coverage" / f"{key}.json.gz" if is_repeatable(testbed.host) else None

    def find() -> Coverage | None:
        if file and (saved := _load(file)):
            return None if timeout and saved.report.seconds > timeout else saved
        with activity("finding which tests run each function"):
            report = testbed.test(tree, Selection(watch=True), timeout)
        coverage = Coverage.of(report, testbed.spec.folder)
        if file and coverage:
            _save(coverage, file)
        return coverage

    return testbed.host.memo.get(("coverage", key, timeout), find)


def _load(file: Path) -> Coverage | None:
    with suppress(OSError, EOFError, ValueError, zlib.error):
        coverage = _SAVED.validate_json(gzip.decompress(file.read_bytes()))
        file.touch()
        return coverage
    return None


def _save(coverage: Coverage, file: Path) -> None:
    """A cache that can't be written only makes the next command slower."""
    with suppress(OSError, ValueError):
        write_bytes(file, gzip.compress(_SAVED.dump_json(coverage)))
        files = sorted(file.parent.glob("*.json.gz"), key=lambda path: path.stat().st_mtime_ns)
        for old in files[:-MAX_SAVED]:
            old.unlink()
