"""Collect the dependencies that a project declares for itself and its tests."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from miners.manifests import ini_at, lines, table, toml_at
from miners.tree import Tree
from skillbench.workspace.project import setup_arguments

_FOR_TESTS = re.compile(r"(^|[-_./])(tests?|testing)([-_.]requirements)?(\.txt|\.in)?$")
_FOR_DEVELOPMENT = re.compile(r"(^|[-_./])dev(elop(ment)?)?([-_.]requirements)?(\.txt|\.in)?$")
_REQUIREMENTS_FILE = re.compile(r"((tests?|ci)/)?[^/]*requirements[^/]*(/[^/]+)?\.txt")


def declared_requirements(tree: Tree, project_name: str) -> list[str]:
    """Run-time and test dependencies, and pytest. Never the project itself."""
    pyproject = toml_at(tree, "pyproject.toml")
    setup = setup_arguments(tree)
    poetry = table(pyproject, "tool", "poetry")
    extras = (
        table(setup, "extras_require")
        | ini_at(tree, "setup.cfg", "options.extras_require")
        | table(pyproject, "project", "optional-dependencies")
    )
    runtime = [
        *lines(table(pyproject, "project").get("dependencies")),
        *lines(ini_at(tree, "setup.cfg", "options").get("install_requires")),
        *lines(setup.get("install_requires")),
        *_poetry(table(poetry, "dependencies")),
    ] or list(_file(tree, "requirements.txt"))

    groups = table(pyproject, "dependency-groups")
    sets = [
        *((name, lines(value)) for name, value in extras.items()),
        *((name, list(_group(groups, name))) for name in groups),
        *(
            (name, _poetry(table(group, "dependencies")))
            for name, group in table(poetry, "group").items()
        ),
        *((path, list(_file(tree, path))) for path in filter(_REQUIREMENTS_FILE.fullmatch, tree)),
        ("test", [*_file(tree, "tests/requirements.txt"), *lines(setup.get("tests_require"))]),
        ("test", lines(table(pyproject, "tool", "hatch", "envs", "test").get("dependencies"))),
        ("dev", _poetry(table(poetry, "dev-dependencies"))),
        ("dev", lines(table(pyproject, "tool", "uv").get("dev-dependencies"))),
    ]
    # Development sets bring linters and doc builders, so they are a second choice.
    for_tests = (
        [line for name, items in sets if _FOR_TESTS.search(name) for line in items]
        or list(_entries(tree, "tox.ini", lines(ini_at(tree, "tox.ini", "testenv").get("deps"))))
        or [line for name, items in sets if _FOR_DEVELOPMENT.search(name) for line in items]
    )
    return _without_project([*runtime, *for_tests, "pytest"], project_name, extras)


def _without_project(items: list[str], name: str, extras: dict[str, Any]) -> list[str]:
    """Valid requirements, with each reference to the project replaced by the extras it names."""
    extras = {canonicalize_name(key): value for key, value in extras.items()}
    found = set()
    while items:
        item = re.sub(r"(^|\s)#.*", "", items.pop())
        try:
            requirement = Requirement(re.sub(r"^(-e\s*)?\.(?=\[)", name, item))
        except InvalidRequirement:
            continue
        if canonicalize_name(requirement.name) == canonicalize_name(name):
            for extra in requirement.extras:
                items += lines(extras.pop(canonicalize_name(extra), None))
        elif not (requirement.url or "").startswith(("file:", "{")):
            found.add(str(requirement))
    return sorted(found)


def _group(groups: dict[str, Any], name: str, seen: tuple[str, ...] = ()) -> Iterator[str]:
    for item in groups.get(name, []) if name not in seen else []:
        if isinstance(item, str):
            yield item
        else:
            yield from _group(groups, str(table(item).get("include-group")), (*seen, name))


def _file(tree: Tree, path: str, seen: tuple[str, ...] = ()) -> Iterator[str]:
    if path in tree and path not in seen:
        text = re.sub(r"\\\r?\n", " ", tree[path].text())
        yield from _entries(tree, path, lines(text), (*seen, path))


def _entries(
    tree: Tree, path: str, entries: Iterable[str], seen: tuple[str, ...] = ()
) -> Iterator[str]:
    for entry in entries:
        if match := re.match(r"(?:-r|--requirement)[ =]*(?:\{toxinidir\}/)?(\S+)", entry):
            included = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[1]))
            yield from _file(tree, included, seen)
        elif not entry.startswith("#"):
            yield entry.split(" --hash")[0]


def _poetry(dependencies: dict[str, Any]) -> list[str]:
    found = []
    for name, value in dependencies.items():
        details = {"version": value} if isinstance(value, str) else table(value)
        if name != "python" and not details.get("optional") and "path" not in details:
            extras = ",".join(lines(details.get("extras")))
            found.append(f"{name}[{extras}]{_specifier(str(details.get('version', '*')))}")
    return found


def _specifier(constraint: str) -> str:
    """Poetry's `^1.2`, `~1.2` and `1.2` as standard specifiers."""
    if constraint == "*" or "|" in constraint:
        return ""
    if match := re.fullmatch(r"([\^~]) ?((\d+(?:\.\d+)*)\S*)", constraint):
        parts = match[3].split(".")
        significant = next((i for i, part in enumerate(parts) if int(part)), len(parts) - 1)
        fixed = parts[: significant + 1] if match[1] == "^" else parts[:2]
        return f">={match[2]},=={'.'.join(fixed)}.*"
    return f"=={constraint}" if constraint[:1].isdigit() else constraint
