"""Temporary folders that don't outlive a run for long, even one that is killed."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX, _SUFFIX = "skillbench-", ".scratch"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """It is locked while in use. The system drops the lock when we end, however we end."""
    folder = tempfile.TemporaryDirectory(_SUFFIX, _PREFIX, ignore_cleanup_errors=True)
    with _opened(Path(folder.name)) as descriptor, folder:
        with suppress(OSError):  # where locks don't work, nobody can take it for abandoned either
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Path(folder.name).resolve()


def remove_abandoned() -> None:
    """Delete the temporary folders of this user's runs that were killed."""
    for folder in list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_SUFFIX}")):
        with suppress(OSError), ExitStack() as stack:
            descriptor = stack.enter_context(_opened(folder))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # An empty one may be new, and about to be locked.
            if os.fstat(descriptor).st_uid == os.getuid() and os.listdir(descriptor):
                # `tempfile` knows how to delete what a test has made read-only.
                folder.rename(stack.enter_context(temporary_folder()) / "abandoned")


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
