"""Find a Python that fits a commit, and learn what it holds."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from skillbench.errors import SkillbenchError
from skillbench.storage import located
from skillbench.text import one_line
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.python import uv
from skillbench.workspace.python.project import PythonProject

OLDEST = 8  # minor version; uv supports nothing older in full
_YEAR_OF_3_0 = 2011  # counting back from today's pace: 3.N comes out late in this year plus N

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


@dataclass(frozen=True)
class Interpreter:
    python: Path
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
    def settled(self) -> date:
        """When packages had caught up with this version. Older ones rarely run on it."""
        return date(_YEAR_OF_3_0 + int(self.version.split(".")[1]), 12, 31)

    def folders(self, private: list[Path]) -> list[Path]:
        """What must be visible for the interpreter to run."""
        prefixes = {self.prefix, self.base_prefix}
        link = self.python
        while link.is_symlink():  # each hop must be there too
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
        return [
            path
            for site in sorted(sites)
            for name in (package.replace(".", "/") for package in packages)
            for path in (site / name, site / f"{name}.py", *site.glob(f"__pycache__/{name}.*"))
            if path.exists()
        ]


def fitting(project: PythonProject, day: date) -> Interpreter:
    """The newest Python that was in use on `day`, and that the project allows and knew of."""
    try:
        wanted = SpecifierSet(project.requires_python)
    except InvalidSpecifier:
        wanted = SpecifierSet()
    allowed = [n for n in range(OLDEST, 40) if f"3.{n}.99" in wanted or f"3.{n}.0" in wanted]
    allowed = allowed or list(range(OLDEST, 40))
    newest = min(day.year - _YEAR_OF_3_0 - 1, project.newest_python or 99)
    suited = [n for n in allowed if n <= newest] or allowed[:1]
    installed = _installed()
    if present := [n for n in suited if f"3.{n}" in installed]:
        return describe(installed[f"3.{present[-1]}"])
    if downloaded := _downloaded(f"3.{suited[-1]}"):
        return describe(downloaded)
    return find(f"3.{next((n for n in allowed if f'3.{n}' in installed), suited[-1])}")


def find(request: str) -> Interpreter:
    """An interpreter for a version such as `3.12`, or anything else that uv understands."""
    if python := _installed().get(request) or _downloaded(request):
        return describe(python)
    raise SetupError(
        f"Python {request} is not installed and could not be downloaded. Install it, "
        "or name another with --python."
    )


def named(choice: str | None, root: Path) -> Interpreter | None:
    """The interpreter at a path or with a command's name; None if `choice` is a version."""
    if not choice or re.fullmatch(r"(pypy|cpython)?[-@]?[\d<>=~!][\d.,*<>=~! t]*", choice):
        return None
    path = located(choice, root)
    if path.is_dir():
        path = path / "bin" / "python"
    elif "/" not in choice and (found := shutil.which(choice)):
        path = Path(found)
    if not path.is_file():
        raise SkillbenchError(
            f"There is no Python at {path}. Give --python a version such as 3.12, "
            "an interpreter, or a virtual environment."
        )
    return _describe(path)  # not remembered, since the user may install more into it


@cache
def _installed() -> dict[str, Path]:
    """By minor version. Our own comes first, then pyenv's, which hide behind shims."""
    found: dict[str, Path] = {}
    with suppress(SetupError):
        found |= uv.installed_pythons()
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    for python in sorted(pyenv.glob("3.*/bin/python")):
        if match := re.fullmatch(r"(3\.\d+)\.\d+", python.parts[-3]):
            found[match[1]] = python
    return found | {f"3.{sys.version_info.minor}": Path(sys.executable).resolve()}


@cache
def _downloaded(request: str) -> Path | None:
    try:
        return uv.get_python(request)
    except SetupError:
        return None


def _describe(python: Path) -> Interpreter:
    done = subprocess.run(
        [python, "-I", "-B", "-c", _DESCRIBE], capture_output=True, text=True, errors="replace"
    )
    try:
        facts = json.loads(done.stdout.splitlines()[-1])
    except (ValueError, IndexError) as error:
        raise SetupError(
            f"{python} is not a working Python 3 ({one_line(done.stderr) or 'no answer'}). "
            "Name another with --python."
        ) from error
    return Interpreter(
        python=Path(facts["python"]),  # seen through shims, which would not work in the sandbox
        version=facts["version"],
        prefix=Path(facts["prefix"]),
        base_prefix=Path(facts["base_prefix"]),
        sites=tuple(map(Path, facts["sites"])),
        modules=frozenset(facts["modules"]),
    )


describe = cache(_describe)
