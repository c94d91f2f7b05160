"""Poetry's and Pipenv's tables of dependencies, as standard requirements and uv's sources."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from packaging.markers import default_environment
from poetry.core.constraints.version import VersionConstraint, VersionRange, parse_constraint

from miners.manifests import table, tables, toml_at
from miners.tree import Tree

Table = dict[str, Any]

_PIPENV_NAMES = {"ref": "rev", "index": "source", "file": "url"}
_SOURCE_KEYS = ("git", "rev", "tag", "branch", "subdirectory", "url", "path")  # uv's too


def dependency_tables(project: Tree) -> Iterator[tuple[str, Table]]:
    """Each table in Poetry's terms, with its group's name. The runtime's is `main`."""
    poetry = toml_at(project, "pyproject.toml", "tool", "poetry")
    yield "main", table(poetry, "dependencies")
    yield "dev", table(poetry, "dev-dependencies")
    for name, group in table(poetry, "group").items():
        yield name, table(group, "dependencies")
    for name, key in (("pipenv", "packages"), ("dev", "dev-packages")):
        packages = toml_at(project, "Pipfile", key)
        yield name, {package: _from_pipenv(value) for package, value in packages.items()}


def requirements(dependencies: Table, optional: bool = False) -> list[str]:
    """One that Poetry would refuse is given as it stands, for uv to refuse by name."""
    found = []
    for name, details in _entries(dependencies):
        if bool(details.get("optional")) == optional:
            try:
                found += _requirement(name, details)
            except Exception:  # its parsers raise errors of many classes
                found.append(f"{name} {details.get('version', details)}")
    return found


def sources(dependencies: Table) -> Table:
    """Where each package comes from, if not from just any index."""
    found: Table = {}
    for name, details in _entries(dependencies):
        if source := {key: details[key] for key in _SOURCE_KEYS if key in details}:
            found.setdefault(name, source)
        elif str(details.get("source", "pypi")).lower() != "pypi":
            found.setdefault(name, {"index": details["source"]})
    return found


def as_specifier(constraint: str) -> str:
    """Poetry's `^1.2` or `>=1.2 <2` as a standard specifier, or nothing if it is neither."""
    with suppress(ValueError):
        return _specifier(parse_constraint(constraint))
    return ""


def _entries(dependencies: Table) -> Iterator[tuple[str, Table]]:
    for name, value in dependencies.items():
        if name != "python":
            yield from ((name, details) for details in tables(value) or [_details(value)])


def _details(value: object) -> Table:
    return value if isinstance(value, dict) else {"version": value}


def _from_pipenv(value: object) -> Table:
    details = {_PIPENV_NAMES.get(key, key): item for key, item in _details(value).items()}
    if "://" not in str(details.get("url", "://")):
        details["path"] = details.pop("url")
    markers = [f"{key} {details[key]}" for key in default_environment() if key in details]
    markers += [f"({details['markers']})"] if "markers" in details else []
    return details | ({"markers": " and ".join(markers)} if markers else {})


def _requirement(name: str, details: Table) -> list[str]:
    from poetry.core.factory import Factory  # slow to import, and most projects need none

    keys = ("version", "extras", "markers", "python", "platform")
    dependency = Factory.create_dependency(name, {k: details[k] for k in keys if k in details})
    line = dependency.complete_pretty_name + _specifier(dependency.constraint)
    if dependency.marker.is_empty():  # no system meets it
        return []
    return [line if dependency.marker.is_any() else f"{line}; {dependency.marker}"]


def _specifier(constraint: VersionConstraint) -> str:
    if "||" in str(constraint):  # a specifier can't say "or", so it spans the gaps
        first, *_, last = constraint.flatten()
        constraint = VersionRange(first.min, last.max, first.include_min, last.include_max)
    text = "" if constraint.is_any() else str(constraint)
    return f"=={text}" if text[:1].isdigit() else text
