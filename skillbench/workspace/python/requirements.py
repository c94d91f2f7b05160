"""Collect the dependencies that a project declares for itself and its tests."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from miners.manifests import ini_at, lines, table, toml_at
from miners.tree import Tree
from skillbench.workspace.python.poetry import as_requirements
from skillbench.workspace.python.project import setup_arguments

_FOR_TESTS = re.compile(r"(^|[-_./])(tests?|testing)([-_.]requirements)?(\.txt|\.in)?$")
_FOR_DEVELOPMENT = re.compile(r"(^|[-_./])dev(elop(ment)?)?([-_.]requirements)?(\.txt|\.in)?$")
_REQUIREMENTS_FILE = re.compile(r"((tests?|ci)/)?[^/]*requirements[^/]*(/[^/]+)?\.txt")


@dataclass(frozen=True)
class Declared:
    """Requirements, none of which is the project itself."""

    runtime: list[str]
    tests: list[str]
    anywhere: list[str]  # in any extra, group or file


def declared_requirements(tree: Tree, name: str) -> Declared:
    pyproject, setup = toml_at(tree, "pyproject.toml"), setup_arguments(tree)
    tool = table(pyproject, "tool")
    extras = (
        table(setup, "extras_require")
        | ini_at(tree, "setup.cfg", "options.extras_require")
        | table(tool, "flit", "metadata", "requires-extra")
        | table(pyproject, "project", "optional-dependencies")
    )
    dynamic = table(tool, "setuptools", "dynamic", "dependencies")
    runtime = [
        *lines(table(pyproject, "project").get("dependencies")),
        *(line for path in lines(dynamic.get("file")) for line in _file(tree, path)),
        *lines(ini_at(tree, "setup.cfg", "options").get("install_requires")),
        *lines(setup.get("install_requires")),
        *lines(table(tool, "flit", "metadata").get("requires")),
        *as_requirements(table(tool, "poetry", "dependencies")),
    ] or [*_file(tree, "requirements.txt"), *as_requirements(toml_at(tree, "Pipfile", "packages"))]

    sets = [*((extra, lines(value)) for extra, value in extras.items()), *_sets(tree, pyproject)]
    sets.append(("test", lines(setup.get("tests_require"))))
    tox = list(_tox(tree, pyproject, name))
    # Development sets bring linters and doc builders, so they are the last choice.
    tests = (
        [line for label, items in sets if _FOR_TESTS.search(label) for line in items]
        or tox
        or [line for label, items in sets if _FOR_DEVELOPMENT.search(label) for line in items]
    )
    anywhere = [*(line for _, items in sets for line in items), *tox]
    return Declared(
        *(_without_project(items, name, extras) for items in (runtime, tests, anywhere))
    )


def name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def _sets(tree: Tree, pyproject: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Every other list of requirements, with a label that says what it is for."""
    groups, tool = table(pyproject, "dependency-groups"), table(pyproject, "tool")
    for label in groups:
        yield label, list(_group(groups, label))
    for label, group in table(tool, "poetry", "group").items():
        yield label, as_requirements(table(group, "dependencies"))
    for label, items in table(tool, "pdm", "dev-dependencies").items():
        yield label, lines(items)
    for label, env in table(tool, "hatch", "envs").items():
        items = [
            line for key, value in table(env).items() if "depend" in key for line in lines(value)
        ]
        yield label.replace("default", "dev"), items
    for path in filter(_REQUIREMENTS_FILE.fullmatch, tree):
        yield re.sub(r"^tests?/requirements.txt$", "test", path), list(_file(tree, path))
    yield "optional", as_requirements(table(tool, "poetry", "dependencies"), optional=True)
    yield "dev", as_requirements(table(tool, "poetry", "dev-dependencies"))
    yield "dev", as_requirements(toml_at(tree, "Pipfile", "dev-packages"))
    yield "dev", lines(table(tool, "uv").get("dev-dependencies"))


def _tox(tree: Tree, pyproject: dict[str, Any], name: str) -> Iterator[str]:
    env = (
        ini_at(tree, "tox.ini", "testenv")
        or toml_at(tree, "tox.toml", "env_run_base")
        or table(pyproject, "tool", "tox", "env_run_base")
    )
    yield from _entries(tree, "tox.ini", lines(env.get("deps")))
    yield from (f"{name}[{extra}]" for extra in lines(env.get("extras")))
    for label in lines(env.get("dependency_groups")):
        yield from _group(table(pyproject, "dependency-groups"), label)


def _without_project(items: list[str], name: str, extras: dict[str, Any]) -> list[str]:
    """Valid requirements, with each reference to the project replaced by the extras it names."""
    extras = {canonicalize_name(key): value for key, value in extras.items()}
    found, items = set(), list(items)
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
    items = groups.get(name)
    for item in items if isinstance(items, list) and name not in seen else []:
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
