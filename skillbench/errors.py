"""The exceptions that users are meant to see."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class SkillbenchError(Exception):
    """Bad input or set-up. The message names the cause and the remedy."""


class TrialError(SkillbenchError):
    """A fault of the set-up and not of the agent. The trial is an `error`, and the run goes on."""

    failure_mode = "error"  # what the CSV calls it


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
