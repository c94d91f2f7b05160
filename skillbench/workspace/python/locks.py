"""The versions and commits in a Python lock file. They limit what is installed, and add nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from miners.manifests import json_at, lines, table, tables, toml_at
from miners.tree import Blob, Tree
from skillbench.workspace.python.requirements import name_of

LOCK_FILES = ("uv.lock", "pylock.toml", "poetry.lock", "pdm.lock", "Pipfile.lock")


@dataclass(frozen=True)
class Lock:
    pins: list[str] = field(default_factory=list)
    commits: dict[str, dict[str, str]] = field(default_factory=dict)  # as uv's sources


def read_lock(tree: Tree) -> Lock | None:
    """The first at the top of `tree` that lists any package."""
    locks = (_read(name, tree[name]) for name in LOCK_FILES if name in tree)
    return next(filter(None, locks), None)


@lru_cache(maxsize=16)  # a lock is slow to parse, and many commits share it
def _read(name: str, blob: Blob) -> Lock | None:
    if name == "Pipfile.lock":
        entries = json_at({name: blob}, name, "develop") | json_at({name: blob}, name, "default")
        packages = [table(entry) | {"name": package} for package, entry in entries.items()]
    else:
        lock = toml_at({name: blob}, name)
        packages = tables(lock.get("package") or lock.get("packages"))
    commits = {name_of(str(p.get("name"))): git for p in packages if (git := _commit(p))}
    pins = [pin for pin in _pins(packages) if _is_pin(pin) and name_of(pin) not in commits]
    return Lock(pins, commits) if packages else None


def _commit(package: dict[str, Any]) -> dict[str, str]:
    source, vcs = table(package, "source"), table(package, "vcs")
    if "git" in source:  # uv's
        parts = urlsplit(str(source["git"]))
        details: dict[str, Any] = dict(parse_qsl(parts.query))
        url, commit = str(source["git"]).partition("#")[0].partition("?")[0], parts.fragment
    elif source.get("type") == "git":  # Poetry's
        details, url, commit = source, source.get("url", ""), source.get("resolved_reference", "")
    elif vcs.get("type") == "git":  # pylock.toml's
        details, url, commit = vcs, vcs.get("url", ""), vcs.get("commit-id", "")
    else:  # PDM's and Pipenv's
        details, url = package, package.get("git", "")
        commit = package.get("revision") or package.get("ref", "")
    found = {"git": url, "rev": commit, "subdirectory": details.get("subdirectory")}
    return {key: str(value) for key, value in found.items() if value} if url and commit else {}


def _pins(packages: list[dict[str, Any]]) -> Iterator[str]:
    """A package that is locked at several versions gets each with its markers."""
    releases = {(str(package.get("name")), str(package.get("version"))) for package in packages}
    versions = Counter(name for name, _ in releases)
    for package in packages:
        source = table(package, "source")
        if source and "registry" not in source and source.get("type") != "legacy":
            continue  # a folder or a file, whose version no index has
        pin = f"{package.get('name')}=={str(package.get('version')).lstrip('=')}"
        keys = ("resolution-markers", "marker", "markers")
        markers = [marker for key in keys for marker in lines(package.get(key))]
        if versions[str(package.get("name"))] == 1:
            yield pin
        elif markers:
            yield f"{pin}; " + " or ".join(f"({marker})" for marker in markers)


def _is_pin(line: str) -> bool:
    try:
        return bool(Requirement(line).specifier)
    except InvalidRequirement:
        return False
