"""Hashes of what surrounds a trial: our own code, and the place where its tests run."""

import os
import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import miners
import skillbench
from skillbench.config import Access
from skillbench.storage import cache_dir, digest, file_sha256
from skillbench.workspace.folders import contents
from skillbench.workspace.sandbox import SYSTEM_PATH
from skillbench.workspace.testbed import Testbed

_BYSTANDERS = {"analysis", "cli", "example", "__pycache__"}  # folders that no trial or task sees


@cache
def code_sha256() -> str:
    """Covers our prompts, parsers and oracles, whether or not the version number has moved.

    Our Python parses the code that `edit` is shown, and Jinja renders its prompt.
    """
    files = {
        path.relative_to(package.parent).as_posix(): file_sha256(path)
        for package in (Path(module.__file__ or "").parent for module in (miners, skillbench))
        for path in package.rglob("*")
        if path.suffix in (".py", ".mjs")
        if _BYSTANDERS.isdisjoint(path.relative_to(package).parts)
    }
    return digest(files, sys.version_info[:2], version("jinja2"))


def is_sealed(access: Access) -> bool:
    """Whether a process is kept from all that we can't hash."""
    return not any([access.network, access.ports, access.sockets, access.read, access.write])


def access_sha256(access: Access) -> str:
    passed = {name: os.environ.get(name) for name in access.pass_env}
    return digest(access.model_dump(exclude={"jobs", "suite_timeout"}), passed)


class Surveyor:
    """Hashes testbeds. It looks at each folder once, so make one for each run."""

    def __init__(self) -> None:
        self._programs = cache(_programs_sha256)

    def sha256(self, testbed: Testbed) -> str:
        host, environment = testbed.host, testbed.environment
        folders = [*environment.programs, *map(Path, SYSTEM_PATH.split(os.pathsep))]
        return digest(
            testbed.spec.model_dump(exclude={"as_of"}),  # often today; what it chose counts
            access_sha256(host.settings),
            contents(host.files),
            [host.sandbox.name, platform.system(), platform.machine(), platform.libc_ver()],
            # Ours are named after all that went into them.
            sorted(str(p.relative_to(cache_dir())) for p in environment.read if _is_ours(p)),
            [self._programs(folder, folder in environment.programs) for folder in folders],
        )


def _programs_sha256(folder: Path, with_packages: bool) -> str:
    programs = list(folder.glob("*"))
    if _is_ours(folder):  # built again, it has new dates; only the Python it links to can differ
        return digest(_sizes_and_dates(filter(Path.is_symlink, programs)))
    sites = folder.parent.glob("lib/python*/*-packages") if with_packages else []
    modules = (p for site in sites for p in site.rglob("*") if "__pycache__" not in p.parts)
    return digest(_sizes_and_dates([*programs, *filter(Path.is_file, modules)]))


def _sizes_and_dates(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    found = []
    for path in paths:
        with suppress(OSError):  # a broken link
            facts = path.stat()
            found.append((path.name, facts.st_size, facts.st_mtime_ns))
    return sorted(found)


def _is_ours(path: Path) -> bool:
    return path.is_relative_to(cache_dir())
