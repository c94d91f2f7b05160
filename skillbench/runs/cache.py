"""Finished trials, kept between runs. Each is one file, written whole, so no lock is needed."""

import json
import logging
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from skillbench.errors import SkillbenchError, explained
from skillbench.runs.results import TrialResult
from skillbench.storage import MB, replacing, trials_dir
from skillbench.tasks.trace import Trace

log = logging.getLogger(__name__)

DEFAULT_MB = 1024
KEPT_SHARE = 0.9  # of the limit, after a trim, so that not every write needs one
ABANDONED = 3600  # seconds after which a half-written file is taken for a crash's

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError)


@dataclass(frozen=True)
class CacheEntry:
    """A trial, with hashes of what its work and its verdict depend on. See `keys.py`."""

    result: TrialResult
    work_key: str
    verdict_key: str | None  # None if it must be graded anew each time


@dataclass(frozen=True)
class CacheUse:
    folder: Path
    trials: int
    bytes: int
    limit_bytes: int


@explained()
def cache(*, clear: bool = False) -> CacheUse:
    """What the trial cache holds, after emptying it if asked. Models and environments stay."""
    trials = TrialCache()
    if clear:
        trials.trim(0)
    sizes = [facts.st_size for _, facts in trials.files()]
    return CacheUse(trials.folder, len(sizes), sum(sizes), trials.limit)


class TrialCache:
    """A cache that can't be read or written only makes a run slower."""

    def __init__(self) -> None:
        self.folder, self.limit = trials_dir(), _limit()
        self._room = 0  # bytes that can be written before the size is looked at again
        self._is_writable = self.limit > 0

    def has(self, key: str) -> bool:
        return bool(self.limit) and os.path.exists(self._path(key))

    def get(self, key: str) -> CacheEntry | None:
        path = self._path(key)
        if not self.limit:
            return None
        try:
            with zipfile.ZipFile(path) as file:  # whose checksums show any damage
                trace = Trace.model_validate(json.loads(file.read("trace")))
                result = TrialResult(trace, file.read("archive"), file.read("patch"))
                own_key, work_key, verdict_key = json.loads(file.read("keys"))
        except (OSError, *_DAMAGE):
            return None
        with suppress(OSError):
            path.touch()
        return CacheEntry(result, work_key, verdict_key) if own_key == key else None

    def put(self, key: str, entry: CacheEntry | None) -> None:
        """An `entry` of None removes what the key had."""
        if not self._is_writable:
            return
        try:
            if entry is None:
                self._path(key).unlink(missing_ok=True)
                return
            with replacing(self._path(key)) as draft:
                with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as file:
                    file.writestr("keys", json.dumps([key, entry.work_key, entry.verdict_key]))
                    file.writestr("trace", json.dumps(entry.result.trace.model_dump(mode="json")))
                    file.writestr("archive", entry.result.archive)
                    file.writestr("patch", entry.result.patch)
                self._room -= draft.stat().st_size
            if self._room < 0:
                self._make_room()
        except OSError as error:
            self._is_writable = False
            log.warning("Trials can't be cached in %s: %s.", self.folder, error.strerror or error)

    def trim(self, size: float) -> int:
        """Remove the least recently used until `size` bytes suffice. Returns the bytes left."""
        files = sorted(self.files(), key=lambda file: file[1].st_mtime_ns)
        total = sum(facts.st_size for _, facts in files)
        for path, facts in files:
            if total <= size:
                break
            path.unlink(missing_ok=True)
            total -= facts.st_size
        for path, facts in self.files(".*.tmp"):
            if facts.st_mtime < time.time() - ABANDONED:
                path.unlink(missing_ok=True)
        return total

    def files(self, pattern: str = "*.zip") -> Iterator[tuple[Path, os.stat_result]]:
        for path in self.folder.glob(f"??/{pattern}"):
            with suppress(FileNotFoundError):  # another run has just trimmed it
                yield path, path.stat()

    def _make_room(self) -> None:
        size = sum(facts.st_size for _, facts in self.files())
        if size > self.limit:
            size = self.trim(self.limit * KEPT_SHARE)
        # Other runs may be writing too, so look again well before the limit.
        self._room = min(self.limit - size, int(self.limit * (1 - KEPT_SHARE)))

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.zip"


def _limit() -> int:
    chosen = os.environ.get("SKILLBENCH_TRIALS_MB", "").strip() or str(DEFAULT_MB)
    if not (chosen.isdecimal() and len(chosen) < 10):
        raise SkillbenchError(
            f"SKILLBENCH_TRIALS_MB is {chosen!r}. Make it a whole number, or 0 for no cache."
        )
    return int(chosen) * MB
