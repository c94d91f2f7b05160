"""Hashes of where tests run, which say when the result of an earlier run still holds."""

import os
import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import miners
from skillbench.config import Access
from skillbench.storage import DATA, cache_dir, digest, file_sha256
from skillbench.workspace.host import Host
from skillbench.workspace.sandbox import SYSTEM_PATH
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.trees import contents


@cache
def libraries() -> list[object]:
    """Our Python parses the code that `edit` is shown, and Jinja renders the prompt."""
    return [sys.version_info[:2], version("jinja2")]


@cache
def installation_sha256() -> str:
    """Tells this copy of skillbench from any other. It is never stored with a user's results.

    What tests showed is remembered only for one installation, so that a fix to grading or mining
    takes effect at once. A cluster's workers must match it too.
    """
    packages = [Path(miners.__file__).parent, DATA.parent]
    code = (".py", ".js", ".mjs", ".cjs", ".rb", ".gradle")
    sources = (path for folder in packages for path in folder.rglob("*") if path.suffix in code)
    hashes = sorted(file_sha256(path) for path in sources if not path.is_relative_to(DATA))
    return digest(hashes, libraries())


def environment_sha256(testbed: Testbed) -> str:
    """Each folder of programs is looked at once in a command."""
    host, environment = testbed.host, testbed.environment
    folders = [*environment.programs, *map(Path, SYSTEM_PATH.split(os.pathsep))]
    places = [(folder, folder in environment.programs) for folder in folders]
    return digest(
        installation_sha256(),
        testbed.spec.model_dump(exclude={"as_of"}),  # the versions chosen count, not the date
        access_sha256(host.settings),
        contents(host.files),
        [host.sandbox.name, platform.system(), platform.machine(), platform.libc_ver()],
        # An environment that we built is named by a hash of all that went into it.
        sorted(str(p.relative_to(cache_dir())) for p in environment.read if _is_ours(p)),
        [host.memo.get(place, partial(_programs_sha256, *place)) for place in places],
    )


def is_repeatable(host: Host) -> bool:
    """Whether tests can see only their tree and what `environment_sha256` covers."""
    tests = host.settings
    return host.sandbox.name != "none" and is_sealed(tests) and not tests.reaches_out


def is_sealed(access: Access) -> bool:
    """Whether a sandboxed process can see only what we hash."""
    return not any([access.network, access.ports, access.sockets, access.read, access.write])


def access_sha256(access: Access) -> str:
    passed = {name: os.environ.get(name) for name in access.pass_env}
    return digest(access.model_dump(exclude={"jobs", "suite_timeout"}), passed)


def _programs_sha256(folder: Path, with_packages: bool) -> str:
    programs = list(folder.glob("*"))
    if _is_ours(folder):  # rebuilding it changes its dates; only the Python it links to matters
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
