"""A run's files: a CSV that is valid at every moment, and a folder of traces beside it."""

import csv
import io
import os
import re
import tarfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from miners.tree import Blob, Changes, is_safe
from skillbench.errors import SkillbenchError
from skillbench.runs.options import Manifest
from skillbench.storage import digest, write_bytes
from skillbench.tasks.task import TASK_ID
from skillbench.tasks.trace import Attempt, Trace, Transcript
from skillbench.text import one_line

# New columns go at the end.
COLUMNS = (
    *("task_id", "arm", "repeat", "outcome", "score", "failure_mode", "detail"),
    *("run_id", "started_at", "kind", "commit", "model", "agent", "skills", "seed"),
    *("temperature", "context", "max_tokens", "thinking_tokens", "engine", "backend", "sandbox"),
    *("task_sha256", "model_sha256", "pin_sha256", "agent_sha256", "skills_sha256"),
    *("prompt_tokens", "output_tokens", "seconds", "grade_seconds", "tool_sequence", "skill_in"),
    *("targets", "targets_passed", "regression_scope", "output_sha256", "cached", "fix_bits"),
    *("skills_offered", "skills_loaded", "task_skills", "variant_of", "ablated"),
    *("judge", "judge_sha256", "judge_check", "checks", "variant", "setback", "trial_id"),
    *("fix_bits_sha256", "pinned", "agent_version", "answered_by"),
    *("miner", "cluster", "edit_sha256", "sitting", "rules"),
    *("cached_tokens", "cost", "judge_prompt_tokens", "judge_output_tokens", "judge_cost", "sent"),
)
_FIRST_COLUMNS = COLUMNS[: COLUMNS.index("answered_by")]  # those that every run has

MANIFEST = "run.json"
CHANGES = ".tgz"
_MODE = "SKILLBENCH.mode"  # a header in that archive: git's mode, or 0 for a deletion
_REPEAT = re.compile(r"\d{1,9}")
MAX_DETAIL, MAX_CELL = 500, 100_000  # characters

TrialKey = tuple[str, str, int]  # task, arm and repeat


@dataclass(frozen=True)
class TrialResult:
    """A finished trial as plain data: to write down, to cache, or to send to another machine."""

    trace: Trace
    archive: bytes  # the changed files, exactly, so that they can be graded again
    patch: bytes = b""  # the same changes, for people to read

    @classmethod
    def read(cls, trace: Trace, path: Path) -> "TrialResult":
        """`trace` is what the file at `path` holds."""
        return cls(trace, path.with_suffix(CHANGES).read_bytes())

    def amended(self, **fields: object) -> "TrialResult":
        return replace(self, trace=self.trace.model_copy(update=fields))

    def made_in(self, sitting: str) -> "TrialResult":
        """A copy of earlier work keeps the sitting that it has."""
        return self if self.trace.cached else self.amended(sitting=sitting)

    def with_fix_bits_of(self, other: Trace) -> "TrialResult":
        return self.amended(fix_bits=other.fix_bits, fix_bits_sha256=other.fix_bits_sha256)

    def attempt(self) -> Attempt:
        trace = self.trace
        transcript = Transcript(**{name: getattr(trace, name) for name in Transcript.model_fields})
        changes = unpack(self.archive, f"The saved work of {trace.arm} on {trace.task_id}")
        return Attempt(changes, transcript)


def folder_of(path: Path) -> Path:
    return path.with_suffix("")


def manifest_of(csv: Path) -> Manifest:
    if not csv.is_file():
        raise SkillbenchError(f"There is no CSV at {csv}. Check the path.")
    if not (path := folder_of(csv) / MANIFEST).is_file():
        raise SkillbenchError(f"{csv} has no {path}. Keep a run's folder beside its CSV.")
    return Manifest.read(path)


def trace_path(csv: Path, task_id: str, arm: str, repeat: int) -> Path | None:
    """None for an id that no task of ours could have, as in a CSV from elsewhere."""
    name = f"{_slug(arm)[:80]}-{digest(arm)[:6]}-{repeat}.json"
    return folder_of(csv) / task_id / name if re.fullmatch(TASK_ID, task_id) else None


class Results:
    """Held by one process at a time. Another waits for `patience` seconds."""

    def __init__(self, path: Path, patience: float = 0) -> None:
        self.path, self.folder = path, folder_of(path)
        self._lock = FileLock(self.folder / "lock")
        try:
            self._lock.acquire(timeout=patience)
        except Timeout as error:
            raise SkillbenchError(f"Another run is writing {path}. Let it finish first.") from error

    @classmethod
    def create(cls, out: Path, label: str, manifest: Manifest) -> "Results":
        out.mkdir(parents=True, exist_ok=True)
        stem = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{_slug(label)[:60]}"
        for number in count(1):
            folder = out.resolve() / (stem if number == 1 else f"{stem}-{number}")
            path = folder.with_name(folder.name + ".csv")
            with suppress(FileExistsError):
                if not path.exists():
                    folder.mkdir()
                    break
        write_bytes(folder / ".gitignore", b"# Traces quote the repository's code.\n*\n")
        manifest.write(folder / MANIFEST)
        write_bytes(path, _encode([COLUMNS]))
        return cls(path)

    def recover(self) -> set[TrialKey]:
        """The finished trials. A torn last line and `error` rows are dropped, to be run again."""
        kept = {key: row for key, row in self.rows().items() if row["outcome"] != "error"}
        self.keep(kept.values())
        return set(kept)

    def rows(self) -> dict[TrialKey, dict[str, str]]:
        """The cells of each whole line, as they are written."""
        data = self.path.read_bytes()
        text = data[: data.rfind(b"\n") + 1].decode("utf-8-sig", "replace")
        try:
            header, *rows = [row for row in csv.reader(io.StringIO(text)) if row] or [[]]
        except csv.Error as error:
            raise self._edited(f" ({error})") from error
        is_ours = tuple(header) == COLUMNS[: max(len(header), len(_FIRST_COLUMNS))]
        is_ours &= len({tuple(row[:3]) for row in rows}) == len(rows)
        if not is_ours or any(
            len(row) != len(header) or not _REPEAT.fullmatch(row[2]) for row in rows
        ):
            raise self._edited()
        return {
            (row[0], row[1].removeprefix("'"), int(row[2])): dict(zip(header, row, strict=True))
            for row in rows
        }

    def keep(self, rows: Iterable[Mapping[str, str]]) -> None:
        """Leave only these of `rows()`, and add any columns that they lack."""
        data = _encode([COLUMNS, *([row.get(column, "") for column in COLUMNS] for row in rows)])
        if data != self.path.read_bytes():
            write_bytes(self.path, data)

    def add(self, row: Mapping[str, object], result: TrialResult) -> None:
        """The trace goes first, so that every row has one."""
        trace = result.trace
        path = trace_path(self.path, trace.task_id, trace.arm, trace.repeat)
        assert path is not None
        write_bytes(path.with_suffix(CHANGES), result.archive)
        write_bytes(path.with_suffix(".patch"), result.patch)
        trace.write(path)
        row = {**row, "detail": one_line(trace.detail, MAX_DETAIL)}
        line = _encode([[_cell(row.get(column)) for column in COLUMNS]])
        with self.path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except OSError as error:
                file.truncate(size)
                error.filename = str(self.path)
                raise

    def close(self) -> None:
        self._lock.release()

    def _edited(self, sign: str = "") -> SkillbenchError:
        return SkillbenchError(
            f"{self.path} has been edited since it was written{sign}, so it can't be resumed. "
            "Restore it, or start a new run."
        )


def pack(changes: Changes) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for path, blob in changes.items():
            entry, data = tarfile.TarInfo(path), blob.read() if blob else b""
            entry.size, entry.pax_headers = len(data), {_MODE: f"{blob.mode if blob else 0:o}"}
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def unpack(data: bytes, name: str) -> Changes:
    changes: dict[str, Blob | None] = {}
    try:
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            for entry in archive:
                file, mode = archive.extractfile(entry), int(entry.pax_headers[_MODE], 8)
                if file is None or not is_safe(entry.name):
                    raise ValueError(entry.name)
                changes[entry.name] = Blob.of(file.read(), mode) if mode else None
    except (tarfile.TarError, zlib.error, EOFError, KeyError, ValueError) as error:
        raise SkillbenchError(f"{name} is damaged. Restore it, or run that task again.") from error
    return changes


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.2f}".rstrip("0").rstrip(".")
    if isinstance(value, str):
        # One line to a row, and an apostrophe before what a spreadsheet would run as a formula.
        text = one_line(value, MAX_CELL)
        return f"'{text}" if text.startswith(("=", "+", "-", "@", "'")) else text
    return str(value).lower()


def _encode(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text, flags=re.ASCII).strip("-.") or "run"
