"""A sitting is the work that leads up to one verdict.

Each verdict is another chance of a false one, so rows name their sitting, and `compare` allows for
how many there were. A call of `score` that is interrupted gives no verdict, so the next call that
writes to the same folder carries its sitting on.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from skillbench.storage import write_bytes

_UNFINISHED = "unfinished-"  # starts the name of an empty file, whose rest names the sitting


@contextmanager
def open_sitting(run_folder: Path) -> Iterator[str]:
    """Gives the sitting's name, which sorts by time."""
    pattern = f"*/{_UNFINISHED}*Z"
    names = (mark.name.removeprefix(_UNFINISHED) for mark in run_folder.parent.glob(pattern))
    name = max(names, default=f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
    write_bytes(run_folder / f"{_UNFINISHED}{name}", b"")
    yield name
    for mark in run_folder.parent.glob(pattern):
        with suppress(OSError):  # it may be another user's
            mark.unlink()
