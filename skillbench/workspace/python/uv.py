"""The calls we make to uv."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from skillbench.storage import cache_dir
from skillbench.workspace.environments.cache import SetupError, call
from skillbench.workspace.python.indexes import index_variables

MAX_EXEMPTIONS = 20  # past this, the index has no dates at all


def installed_pythons() -> dict[str, Path]:
    listed = json.loads(_uv("python", "list", "--only-installed", "--output-format=json"))
    return {
        "{major}.{minor}".format(**found["version_parts"]): Path(found["path"])
        for found in reversed(listed)
        if (found["implementation"], found["variant"]) == ("cpython", "default")
        and re.fullmatch(r"[\d.]+", found["version"])
    }


def get_python(request: str) -> Path:
    """An installed Python, or failing that, a downloaded one."""
    find = ["python", "find", "--system", "--no-project", request]
    try:
        return Path(_uv(*find).strip())
    except SetupError:
        _uv("python", "install", "--no-bin", request)
        return Path(_uv(*find).strip())


def resolve(
    requirements: Sequence[str],
    *,
    python: Path,
    as_of: date | None,
    locked: Sequence[str],
    omit: Sequence[str],
    indexes: Sequence[str],
) -> list[str]:
    """Exact versions: the `locked` ones, and otherwise the newest on the day `as_of`."""
    arguments = ["pip", "compile", "-", "--python", str(python), "--no-header", "--no-annotate"]
    arguments += [f"--no-emit-package={name}" for name in omit]
    exempt: set[str] = set()
    with tempfile.NamedTemporaryFile("w", prefix="skillbench-", suffix=".txt") as constraints:
        Path(constraints.name).write_text("\n".join(locked))
        arguments += ["--constraints", constraints.name]
        while True:
            try:
                dated = _cutoff(as_of, exempt)
                output = _uv(*arguments, *dated, stdin="\n".join(requirements), indexes=indexes)
                return [line for line in output.splitlines() if line and not line.startswith("#")]
            except SetupError as error:
                undatable = _undatable(error.output)
                if undatable <= exempt or len(exempt) > MAX_EXEMPTIONS:
                    raise
                exempt |= undatable


def _cutoff(as_of: date | None, exempt: set[str]) -> list[str]:
    if as_of is None:
        return []
    exemptions = (f"--exclude-newer-package={name}=false" for name in sorted(exempt))
    return [f"--exclude-newer={as_of + timedelta(1)}T00:00:00Z", *exemptions]


def _undatable(complaint: str) -> set[str]:
    """The packages in the way that have no upload date, or that uv needs to build old ones."""
    files = re.findall(r"(\S+?)-\d\S* is missing an upload date", complaint.replace("`", ""))
    failure = re.sub(r"(?m)^warning:.*", "", complaint)
    named = set(map(canonicalize_name, re.findall(r"\w[\w.-]*\w", failure)))
    blamed: set[str] = set(named & set(map(canonicalize_name, files)))
    return blamed | ({"setuptools"} if "`setuptools>=40.8.0`" in failure else set())


def create_environment(
    folder: Path, python: Path, pins: Sequence[str], as_of: date | None, indexes: Sequence[str]
) -> None:
    _uv("venv", "--no-project", "--clear", "--python", str(python), str(folder))
    # Compiled now, since the sandbox mounts it read-only and every test run would pay again.
    install = ["pip", "install", "--no-deps", "--compile-bytecode", "--python", str(folder), "-r-"]
    try:
        _uv(*install, stdin="\n".join(pins), indexes=indexes)
    except SetupError as error:
        if as_of is None or "Failed to build" not in error.output:
            raise
        # An old source package may build only with the back end of its day.
        _uv(*install, *_cutoff(as_of, set()), stdin="\n".join(pins), indexes=indexes)


def _uv(*arguments: str, stdin: str = "", indexes: Sequence[str] = ()) -> str:
    folder = cache_dir()
    folder.mkdir(parents=True, exist_ok=True)
    env = {"UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR") or str(folder / "uv")}
    argv = [find_uv_bin(), "--no-progress", "--color=never", *arguments]
    return call(argv, folder, env | index_variables(indexes), stdin)
