"""The versions that a project has locked."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from miners.manifests import json_at, lines, table, tables, toml_at
from miners.tree import Blob, Tree

_TOML_LOCKS = {
    "uv.lock": "package",
    "pylock.toml": "packages",
    "poetry.lock": "package",
    "pdm.lock": "package",
}


def locked_versions(tree: Tree) -> list[str]:
    """Constraints from the first lock file there is. What gets installed is decided elsewhere."""
    for name in filter(tree.__contains__, _TOML_LOCKS):
        if (found := _in_toml(name, tree[name])) is not None:
            return list(found)
    sections = (json_at(tree, "Pipfile.lock", name) for name in ("develop", "default"))
    pinned = {name: table(entry) for section in sections for name, entry in section.items()}
    return list(filter(_is_valid, (f"{name}{p.get('version', '?')}" for name, p in pinned.items())))


@lru_cache(maxsize=16)  # a lock is slow to parse, and many commits share it
def _in_toml(name: str, lock: Blob) -> list[str] | None:
    packages = tables(toml_at({name: lock}, name).get(_TOML_LOCKS[name]))
    return list(filter(_is_valid, _constraints(packages))) if packages else None


def _constraints(packages: list[dict[str, Any]]) -> Iterator[str]:
    versions = Counter(
        name for name, _ in {(str(p.get("name")), str(p.get("version"))) for p in packages}
    )
    for package in packages:
        source = table(package, "source")
        if source and "registry" not in source and source.get("type") != "legacy":
            continue  # a folder or a git repository, whose version no index has
        pin = f"{package.get('name')}=={package.get('version')}"
        keys = ("resolution-markers", "marker", "markers")
        markers = [marker for key in keys for marker in lines(package.get(key))]
        if versions[str(package.get("name"))] == 1:
            yield pin
        elif markers:
            yield f"{pin}; " + " or ".join(f"({marker})" for marker in markers)


def _is_valid(line: str) -> bool:
    try:
        return bool(Requirement(line).specifier)
    except InvalidRequirement:
        return False
