"""The cache of built environments, and how to call a tool that runs no package's code."""

import errno
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from miners.git import outside_repository
from miners.remote import without_credentials
from skillbench.activity import activity
from skillbench.errors import TrialError
from skillbench.storage import cache_dir, digest
from skillbench.text import one_line

TIMEOUT = 1800  # seconds; a dependency may have to be compiled


class SetupError(TrialError):
    """A test environment could not be built. `output` is all that the tool said."""

    failure_mode = "no test environment"

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class EnvironmentCache:
    """Environments, shared by every commit that needs the same things."""

    def __init__(self) -> None:
        self._failures: dict[Path, SetupError] = {}  # so that a slow failure is not repeated

    def folder(self, key: object, fill: Callable[[Path], None]) -> Path:
        """The folder for `key`. If it is not in the cache, `fill` is called with it, empty."""
        folder = cache_dir() / "environments" / digest(key)[:20]
        folder.parent.mkdir(parents=True, exist_ok=True)
        complete = folder.with_suffix(".complete")
        with FileLock(folder.with_suffix(".lock")):
            if folder in self._failures:
                raise self._failures[folder]
            if not (complete.exists() and folder.exists()):
                complete.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(exist_ok=True)
                try:
                    with activity("installing the test environment"):
                        fill(folder)
                except SetupError as error:
                    self._failures[folder] = error
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
                complete.touch()
        return folder


def run_tool(argv: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> str:
    """Run a tool as the user would, outside the sandbox, and return its output.

    It is only for asking and for downloading. Whatever may run a script goes through `Installer`.
    """
    name = Path(argv[0]).name
    if not shutil.which(argv[0]):
        raise SetupError(f"{name} is not on the PATH. Install it.")
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=folder,
            env=outside_repository() | dict(env or {}),
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired as error:
        raise SetupError(f"{name} took over {TIMEOUT // 60} minutes.") from error
    if done.returncode == 0:
        return done.stdout
    if done.returncode == -signal.SIGINT:  # as a SetupError, it would cache a fallback
        raise KeyboardInterrupt
    raise failure(name, done.stderr.strip() or done.stdout, folder)


def failure(tool: str, output: str, folder: Path, remedy: str = "") -> Exception:
    said = without_credentials(output)
    if "no space left on device" in said.lower():
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    start = re.search(r"error:|npm error|npm ERR!|ERR_PNPM", said)
    cause = one_line(said[start.start() if start else 0 :], 500)
    return SetupError(f"{tool} says: {cause}{remedy}", said)
