"""The calls we make to uv."""

import errno
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from uv import find_uv_bin

from skillbench.errors import SkillbenchError
from skillbench.storage import cache_dir
from skillbench.text import one_line

TIMEOUT = 1800  # seconds; a dependency may have to be compiled


class SetupError(SkillbenchError):
    """A test environment can't be had."""


@cache
def find_python(request: str) -> Path:
    """An interpreter for a version such as `3.12`, or a range such as `>=3.10`."""
    try:
        wanted = SpecifierSet(f"=={request}.*" if request[:1].isdigit() else request)
    except InvalidSpecifier:
        pass  # perhaps a name that uv knows, like pypy3.11
    else:
        if platform.python_version() in wanted:
            return Path(sys.executable).resolve()
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
        if version := next(wanted.filter(sorted(path.name for path in pyenv.glob("3.*"))), None):
            return pyenv / version / "bin" / "python"
    find = ["python", "find", "--system", "--no-project", request]
    try:
        return Path(_uv(*find).strip())
    except SetupError:
        try:
            _uv("python", "install", "--no-bin", request)
        except SetupError as error:
            raise SetupError(
                f"Python {request} is not installed and could not be downloaded. Install it, "
                f"or name another with --python. {error}"
            ) from error
        return Path(_uv(*find).strip())


@cache
def resolve(requirements: tuple[str, ...], python: Path, until: datetime, omit: str) -> list[str]:
    """Exact versions as of `until`, or as of today if the index can't answer for that date."""
    arguments = ["pip", "compile", "-", "--python", str(python), "--no-header", "--no-annotate"]
    arguments += ["--no-emit-package", omit] if omit else []
    stdin = "\n".join(requirements)
    try:
        cutoff = until.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        output = _uv(*arguments, "--exclude-newer", cutoff, stdin=stdin)
    except SetupError:
        output = _uv(*arguments, stdin=stdin)
    return [line for line in output.splitlines() if line and not line.startswith("#")]


def create_environment(folder: Path, python: Path, pins: Sequence[str]) -> None:
    _uv("venv", "--no-project", "--clear", "--python", str(python), str(folder))
    # Compiled now, since the sandbox mounts it read-only and every test run would pay again.
    install = ["pip", "install", "--no-deps", "--compile-bytecode", "--python", str(folder)]
    _uv(*install, "-r", "-", stdin="\n".join(pins))


def _uv(*arguments: str, stdin: str = "") -> str:
    folder = cache_dir()
    folder.mkdir(parents=True, exist_ok=True)
    env = {"UV_CACHE_DIR": str(folder / "uv")} | {
        name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES
    }
    try:
        done = subprocess.run(
            [find_uv_bin(), "--no-progress", "--color=never", *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=folder,
            env=env,
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired as error:
        raise SetupError(f"uv took over {TIMEOUT // 60} minutes.") from error
    if done.returncode == 0:
        return done.stdout
    if "No space left on device" in done.stderr:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    complaint = done.stderr[max(done.stderr.find("error:"), 0) :]
    raise SetupError(f"uv says: {one_line(complaint, 500)}")


# Inherited from a git hook, these would send uv's clones into the user's repository.
_REPOSITORY_VARIABLES = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE"),
}
