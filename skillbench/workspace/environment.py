"""Python environments that hold a project's dependencies, but not the project."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime, time
from functools import cache
from pathlib import Path

from filelock import FileLock
from pydantic import field_validator

from miners.tree import Tree
from skillbench.config import TestSettings
from skillbench.errors import SkillbenchError
from skillbench.storage import Record, cache_dir, digest, located, portable
from skillbench.text import one_line
from skillbench.workspace import uv
from skillbench.workspace.project import Project, as_version
from skillbench.workspace.requirements import declared_requirements

_DESCRIBE = """
import importlib.util, json, pkgutil, site, sys
print(json.dumps({
    "version": "%d.%d" % sys.version_info[:2],
    "prefix": sys.prefix,
    "base_prefix": sys.base_prefix,
    "sites": site.getsitepackages([sys.prefix, sys.base_prefix]),
    "modules": [module[1] for module in pkgutil.iter_modules()] + list(sys.builtin_module_names),
    "has_pytest": importlib.util.find_spec("pytest") is not None,
}))
"""


class EnvironmentSpec(Record):
    """Enough to get a task's environment back on another machine."""

    python: str  # a version to build with, or the path of an environment to use as it is
    requirements: list[str] = []
    project_version: str = "0"  # an exported tree has no tags to work it out from
    test_cmd: str | None = None

    @field_validator("project_version")
    @classmethod
    def _valid_version(cls, text: str) -> str:
        if (version := as_version(text)) is None:
            raise ValueError(f"{text!r} is not a version number")
        return version


@dataclass(frozen=True)
class Environment:
    python: Path
    version: str
    prefix: Path
    base_prefix: Path
    sites: tuple[Path, ...]
    modules: frozenset[str]  # every top-level name it can import
    has_pytest: bool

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
            for name in packages
            for path in (site / name, site / f"{name}.py", *site.glob(f"__pycache__/{name}.*"))
            if path.exists()
        ]


def plan_environment(
    tree: Tree, date: datetime, tag: str | None, settings: TestSettings, root: Path
) -> EnvironmentSpec:
    """Choose the environment for a commit: the one the user names, or its own dependencies."""
    project = Project.read(tree)
    tagged = re.search(r"\d+(\.\d+)*", tag or "")
    version = project.version or (tagged[0] if tagged else "0")
    named = named_environment(settings.python, root)
    if named and named.has_pytest:
        python = portable(named.python, root)
        return EnvironmentSpec(python=python, project_version=version, test_cmd=settings.command)

    base = named or describe(uv.find_python(settings.python or project.requires_python))
    # Packages from before an interpreter existed rarely run on it. 3.N came out late in 2011 + N.
    released = datetime(2011 + int(base.version.split(".")[1]), 12, 31, tzinfo=UTC)
    until = max(datetime.combine(date, time.max, UTC), released)
    wanted = (*declared_requirements(tree, project.name), *settings.requirements)
    return EnvironmentSpec(
        python=base.version,
        requirements=uv.resolve(wanted, base.python, until, project.name),
        project_version=version,
        test_cmd=settings.command,
    )


def open_environment(spec: EnvironmentSpec, choice: str | None, root: Path) -> Environment:
    """The environment for `spec`, built on first use. `choice` overrides its Python."""
    request = choice or spec.python
    named = named_environment(request, root)
    if named and named.has_pytest:
        return named
    base = named or describe(uv.find_python(request))
    pins = spec.requirements
    if not pins:
        raise uv.SetupError(
            "This task was mined in an environment of your own, so it lists no dependencies. "
            "Name that environment with --python, or run `skillbench mine --force`."
        )
    folder = cache_dir() / "environments" / digest(str(base.python.resolve()), pins)[:20]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            uv.create_environment(folder, base.python, pins)
            (folder / "complete").touch()
    return describe(folder / "bin" / "python")


def named_environment(choice: str | None, root: Path) -> Environment | None:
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
    environment = describe(path)
    if environment.prefix != environment.base_prefix and not environment.has_pytest:
        raise SkillbenchError(
            f"The environment {environment.prefix} has no pytest. Install it there, "
            "or leave out --python to have an environment built."
        )
    return environment


@cache
def describe(python: Path) -> Environment:
    # `sys.executable` sees through shims, which would not work in the sandbox.
    script = _DESCRIBE + "print(sys.executable)"
    done = subprocess.run(
        [python, "-I", "-B", "-c", script], capture_output=True, text=True, errors="replace"
    )
    try:
        *_, report, executable = done.stdout.splitlines()
        facts = json.loads(report)
    except ValueError as error:
        raise uv.SetupError(
            f"{python} is not a working Python 3 ({one_line(done.stderr) or 'no answer'}). "
            "Name another with --python."
        ) from error
    return Environment(
        python=Path(executable),
        version=facts["version"],
        prefix=Path(facts["prefix"]),
        base_prefix=Path(facts["base_prefix"]),
        sites=tuple(map(Path, facts["sites"])),
        modules=frozenset(facts["modules"]),
        has_pytest=facts["has_pytest"],
    )
