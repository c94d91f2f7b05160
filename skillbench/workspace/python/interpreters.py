"""Find a Python that fits a commit, and learn what it holds."""

import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from collections.abc import Container, Iterable, Sequence
from datetime import date
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from skillbench.errors import SkillbenchError
from skillbench.storage import Record, located
from skillbench.text import one_line
from skillbench.workspace.consent import require_trusted_python
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.python import uv
from skillbench.workspace.python.project import PythonProject

OLDEST = 8  # minor version; uv supports nothing older in full
_YEAR_OF_3_0 = 2011  # at today's yearly pace, Python 3.N comes out late in this year plus N

_DESCRIBE = """
import json, pkgutil, site, sys
print(json.dumps({
    "version": "%d.%d" % sys.version_info[:2],
    "prefix": sys.prefix,
    "base_prefix": sys.base_prefix,
    "sites": site.getsitepackages([sys.prefix, sys.base_prefix]),
    "modules": [module[1] for module in pkgutil.iter_modules()] + list(sys.builtin_module_names),
    "python": sys.executable,
}))
"""


class Interpreter(Record):
    """A Python, or a virtual environment, as it describes itself."""

    python: Path  # the real program, since a shim would fail in the sandbox
    version: str
    prefix: Path
    base_prefix: Path
    sites: tuple[Path, ...]
    modules: frozenset[str]  # every top-level name it can import

    @property
    def is_ready(self) -> bool:
        """Whether it is an environment to use as it is, and not just a Python to build one on."""
        return self.prefix != self.base_prefix or "pytest" in self.modules

    @property
    def supported_from(self) -> date:
        """The date by which most packages supported this version. Older ones rarely run on it."""
        return date(_YEAR_OF_3_0 + int(self.version.split(".")[1]), 12, 31)

    def with_environment(self, folder: Path) -> "Interpreter":
        """A virtual environment on this Python. It isn't asked, or its `.pth` files would run."""
        sites = list(folder.glob("lib/*/site-packages"))
        standard = self.base_prefix.glob(f"lib*/*{self.version}")
        places = [*sites, *(place / part for place in standard for part in ("", "lib-dynload"))]
        modules = frozenset(module.name for module in pkgutil.iter_modules(map(str, places)))
        own = {"python": folder / "bin/python", "prefix": folder, "sites": (*sites, *self.sites)}
        return self.model_copy(update=own | {"modules": modules})

    def folders(self, private: list[Path]) -> list[Path]:
        """The folders that it needs to run. Of one that holds a `private` path, only its parts."""
        prefixes = {self.prefix, self.base_prefix}
        link = self.python
        while link.is_symlink():  # every link on the way must be visible too
            link = Path(os.path.normpath(link.parent / os.readlink(link)))
            prefixes.add(link.parent.parent)
        visible = []
        for prefix in prefixes:
            if prefix == Path.home() / ".local" or any(p.is_relative_to(prefix) for p in private):
                visible += [prefix / name for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
            else:
                visible.append(prefix)
        return sorted(filter(Path.exists, visible))

    def copies_of(self, packages: list[str]) -> list[Path]:
        """Installed copies of the project, which may be newer than a task and hold its answer."""
        sites = {*self.sites, *Path("/usr/lib").glob("python3*/*-packages")}
        sites |= set(Path("/usr/local/lib").glob("python3*/*-packages"))
        return _copies_in(sites, packages)


def copies_under(folders: Iterable[Path], packages: Sequence[str]) -> list[Path]:
    """Copies of the project in any environment that is, or is directly in, one of `folders`."""
    patterns = ("lib/*/site-packages", "*/lib/*/site-packages")
    sites = {site for folder in folders for pattern in patterns for site in folder.glob(pattern)}
    return _copies_in(sites, packages)


def _copies_in(sites: set[Path], packages: Sequence[str]) -> list[Path]:
    return [
        path
        for site in sorted(sites)
        for name in (package.replace(".", "/") for package in packages)
        for path in (site / name, site / f"{name}.py", *site.glob(f"__pycache__/{name}.*"))
        if path.exists()
    ]


def best_for(project: PythonProject, day: date) -> Interpreter:
    """The Python to test `project` with, as it was on `day`."""
    *preferred, last = ranked_versions(project, day, _installed())
    for version in preferred:
        if python := uv.get_python(version):
            return describe(python)
    return find(last)


def ranked_versions(project: PythonProject, day: date, installed: Container[str]) -> list[str]:
    """The versions to try, best first.

    A version is suited if the project allows it, and it was in use on `day`. The newest suited one
    that is installed is best. Next is one to download, and last is any allowed one that is here.
    """
    try:
        wanted = SpecifierSet(project.requires_python)
    except InvalidSpecifier:
        wanted = SpecifierSet()
    minors = range(OLDEST, 40)
    allowed = [n for n in minors if f"3.{n}.99" in wanted or f"3.{n}.0" in wanted] or list(minors)
    newest = min(day.year - _YEAR_OF_3_0 - 1, project.newest_python or 99)
    suited = [n for n in allowed if n <= newest] or allowed[:1]
    present = [n for n in allowed if f"3.{n}" in installed]
    best = max((n for n in present if n in suited), default=None)
    ranked = [best] if best else [suited[-1], *present[:1]]
    return [f"3.{n}" for n in ranked]


def find(request: str) -> Interpreter:
    """An interpreter for a version such as `3.12`, or anything else that uv understands."""
    if python := _installed().get(request) or uv.get_python(request):
        return describe(python)
    raise SetupError(
        f"Python {request} is not installed and could not be downloaded. Install it, "
        "or name another with --python."
    )


def named(choice: str | None, root: Path) -> Interpreter | None:
    """The interpreter at a path or with a command's name; None if `choice` is a version."""
    if not (path := path_of(choice, root)):
        return None
    if not path.is_file():
        raise SkillbenchError(
            f"There is no Python at {path}. Give --python a version such as 3.12, "
            "an interpreter, or a virtual environment."
        )
    require_trusted_python(path, root)
    return _describe(path)  # not cached, since the user may install more into it


def path_of(choice: str | None, root: Path) -> Path | None:
    if not choice or re.fullmatch(r"(pypy|cpython)?[-@]?[\d<>=~!][\d.,*<>=~! t]*", choice):
        return None
    path = located(choice, root)
    if path.is_dir():
        return path / "bin" / "python"
    return Path(found) if "/" not in choice and (found := shutil.which(choice)) else path


@cache
def _installed() -> dict[str, Path]:
    """By minor version. The running Python is preferred, then pyenv's, then those uv finds."""
    found = uv.installed_pythons()
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    for python in sorted(pyenv.glob("3.*/bin/python")):
        if match := re.fullmatch(r"(3\.\d+)\.\d+", python.parts[-3]):
            found[match[1]] = python
    return found | {f"3.{sys.version_info.minor}": Path(sys.executable).resolve()}


def _describe(python: Path) -> Interpreter:
    done = subprocess.run(
        [python, "-I", "-B", "-c", _DESCRIBE], capture_output=True, text=True, errors="replace"
    )
    try:
        return Interpreter.model_validate(json.loads(done.stdout.splitlines()[-1]))
    except (ValueError, IndexError) as error:
        raise SetupError(
            f"{python} is not a working Python 3 ({one_line(done.stderr) or 'no answer'}). "
            "Name another with --python."
        ) from error


describe = cache(_describe)
