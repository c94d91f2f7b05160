"""The exceptions that users are meant to see."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

Value = TypeVar("Value")


class SkillbenchError(Exception):
    """Bad input or set-up. The message names the cause and the remedy."""


class TrialError(SkillbenchError):
    """A fault of the set-up and not of the agent. The trial is an `error`, and the run goes on."""

    failure_mode = "error"  # what the CSV calls it

    def __init__(self, message: str, failure_mode: str = "") -> None:
        super().__init__(message)
        self.failure_mode = failure_mode or self.failure_mode


def once(step: Callable[[], Value], expected: type[Exception]) -> Callable[[], Value]:
    """Do `step` on the first call only. Later calls return its value, or raise its error again."""

    @cache
    def outcome() -> Value | Exception:
        try:
            return step()
        except expected as error:
            return error

    def again() -> Value:
        if isinstance(found := outcome(), Exception):
            raise found
        return found

    return again


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def explained() -> Iterator[None]:
    """Turn the expected failures of git and the file system into `SkillbenchError`."""
    from miners.git import HistoryError

    try:
        yield
    except HistoryError as error:
        raise SkillbenchError(str(error)) from error
    except OSError as error:
        where = f" at {error.filename}" if error.filename else ""
        if is_disk_full(error):
            raise SkillbenchError(
                f"No space left on the disk{where}. Free some and try again: finished work is "
                "kept. TMPDIR and SKILLBENCH_CACHE move the large files elsewhere."
            ) from error
        raise SkillbenchError(
            f"{error.strerror or error}{where}. Check the path and its permissions."
        ) from error
