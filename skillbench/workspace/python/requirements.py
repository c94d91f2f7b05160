"""What a Python project depends on, read from its manifests and lock files in all common forms."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from miners.languages import project_folder
from miners.manifests import ini_at, json_at, lines, table, tables, toml_at
from miners.tree import Blob, Tree, parents, subtree
from skillbench.workspace.python.project import PythonProject, as_specifier, setup_arguments
from skillbench.workspace.python.uv import project_indexes

MAX_PROJECTS = 200

# A project's manifest, at most three folders down, and not among docs or examples.
_MANIFEST = re.compile(
    r"(?!(docs?|examples?|samples?|bench\w*|\.[^/]*)/)([^/]+/){0,3}(pyproject\.toml|setup\.(py|cfg))"
)

_FOR_TESTS = re.compile(r"(^|[-_./])(tests?|testing)([-_.]requirements)?(\.txt|\.in)?$")
_FOR_DEVELOPMENT = re.compile(r"(^|[-_./])dev(elop(ment)?)?([-_.]requirements)?(\.txt|\.in)?$")
_REQUIREMENTS_FILE = re.compile(r"((tests?|ci)/)?[^/]*requirements[^/]*(/[^/]+)?\.txt")
# Each lock file's name, and its key for the list of packages.
_TOML_LOCKS = {
    "uv.lock": "package",
    "pylock.toml": "packages",
    "poetry.lock": "package",
    "pdm.lock": "package",
}


@dataclass(frozen=True)
class Requirements:
    """What a project declares that it needs, by purpose. The project itself is never listed."""

    runtime: list[str]
    tests: list[str]
    anywhere: list[str]  # in any extra, group or file


@dataclass(frozen=True)
class LocalPackages:
    """A project and the others in its repository that it needs. None may come from an index."""

    projects: list[PythonProject]  # the one under test comes first
    declared: Requirements  # what they need from outside the repository
    locked: list[str]
    indexes: list[str]

    @property
    def main(self) -> PythonProject:
        """The first project that has a name."""
        return next((project for project in self.projects if project.name), self.projects[0])

    @classmethod
    def read(cls, tree: Tree, folder: str) -> "LocalPackages":
        others = _other_projects(tree, folder)
        projects = [PythonProject.read(tree, folder)]
        local_names = {name_of(projects[0].name), *others}
        if not projects[0].name:  # tests at the root, and packages in folders beside them
            inner = [name for name, other in others.items() if other.folder.startswith(folder)]
            projects += [others.pop(name) for name in inner]
        declared = []
        for project in projects:  # the list grows as local dependencies are found
            own = declared_requirements(subtree(tree, project.folder), project.name)
            declared.append(own)
            for name in map(name_of, [*own.runtime, *own.tests]):
                if name in others:
                    projects.append(others.pop(name))

        def external(lists: Iterable[list[str]]) -> list[str]:
            merged = set(chain.from_iterable(lists))
            return sorted(item for item in merged if name_of(item) not in local_names)

        # A workspace keeps its lock and its indexes above its members.
        nearest_first = dict.fromkeys([folder, *reversed(parents(folder)), ""])
        trees = [subtree(tree, above) for above in nearest_first]
        return cls(
            projects,
            Requirements(
                runtime=external(own.runtime for own in declared),
                tests=external(own.tests for own in declared),
                anywhere=external(own.anywhere for own in declared),
            ),
            locked=next(filter(None, map(locked_versions, trees)), []),
            indexes=next(filter(None, map(project_indexes, trees)), []),
        )


def _other_projects(tree: Tree, folder: str) -> dict[str, PythonProject]:
    """The repository's named projects, other than the one in `folder`, by name."""
    folders = {posixpath.dirname(path) for path in tree if _MANIFEST.fullmatch(path)} - {folder}
    projects = [
        PythonProject.read(tree, other)
        for other in sorted(folders)[:MAX_PROJECTS]
        if project_folder(posixpath.join(other, "a.py"), tree) == other  # so not a test's fixture
    ]
    return {name_of(project.name): project for project in projects if project.name}


def declared_requirements(tree: Tree, name: str) -> Requirements:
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
        *_poetry(table(tool, "poetry", "dependencies")),
    ]
    if not runtime:
        runtime = [*_file(tree, "requirements.txt"), *_poetry(toml_at(tree, "Pipfile", "packages"))]

    sets = [(extra, lines(value)) for extra, value in extras.items()]
    sets += _labelled_sets(tree, pyproject)
    sets.append(("test", lines(setup.get("tests_require"))))
    tox = list(_tox(tree, pyproject, name))
    # Development sets bring linters and doc builders, so they are the last choice.
    tests = (
        [line for label, items in sets if _FOR_TESTS.search(label) for line in items]
        or tox
        or [line for label, items in sets if _FOR_DEVELOPMENT.search(label) for line in items]
    )
    anywhere = [*(line for _, items in sets for line in items), *tox]
    return Requirements(
        runtime=_without_project(runtime, name, extras),
        tests=_without_project(tests, name, extras),
        anywhere=_without_project(anywhere, name, extras),
    )


def name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def _labelled_sets(tree: Tree, pyproject: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Each list of requirements that is not an extra, with a label that says what it is for."""
    groups, tool = table(pyproject, "dependency-groups"), table(pyproject, "tool")
    for label in groups:
        yield label, list(_group(groups, label))
    for label, group in table(tool, "poetry", "group").items():
        yield label, _poetry(table(group, "dependencies"))
    for label, items in table(tool, "pdm", "dev-dependencies").items():
        yield label, lines(items)
    for label, env in table(tool, "hatch", "envs").items():
        lists = (lines(value) for key, value in table(env).items() if "depend" in key)
        yield label.replace("default", "dev"), list(chain.from_iterable(lists))
    for path in filter(_REQUIREMENTS_FILE.fullmatch, tree):
        yield re.sub(r"^tests?/requirements.txt$", "test", path), list(_file(tree, path))
    yield "optional", _poetry(table(tool, "poetry", "dependencies"), optional=True)
    yield "dev", _poetry(table(tool, "poetry", "dev-dependencies"))
    yield "dev", _poetry(toml_at(tree, "Pipfile", "dev-packages"))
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
    if not isinstance(items, list) or name in seen:
        return
    for item in items:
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
    """The requirement lines of the file at `path`, with each `-r other.txt` followed."""
    for entry in entries:
        if match := re.match(r"(?:-r|--requirement)[ =]*(?:\{toxinidir\}/)?(\S+)", entry):
            included = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[1]))
            yield from _file(tree, included, seen)
        elif not entry.startswith("#"):
            yield entry.split(" --hash")[0]


def _poetry(dependencies: dict[str, Any], optional: bool = False) -> list[str]:
    """A table of Poetry's or Pipenv's dependencies, as standard requirements."""
    found = []
    for name, value in dependencies.items():
        details = {"version": value} if isinstance(value, str) else table(value)
        is_local = "path" in details or "git" in details
        if name != "python" and not is_local and bool(details.get("optional")) == optional:
            extras = ",".join(lines(details.get("extras")))
            found.append(f"{name}[{extras}]{as_specifier(str(details.get('version', '*')))}")
    return found


def locked_versions(tree: Tree) -> list[str]:
    """The pins in the first lock file found. They limit versions, and install nothing."""
    for name in _TOML_LOCKS:
        pins = _pins_in_toml(name, tree[name]) if name in tree else None
        if pins is not None:
            return list(pins)
    pipenv = json_at(tree, "Pipfile.lock", "develop") | json_at(tree, "Pipfile.lock", "default")
    pins = [f"{name}{table(entry).get('version', '')}" for name, entry in pipenv.items()]
    return list(filter(_is_pin, pins))


@lru_cache(maxsize=16)  # a lock is slow to parse, and many commits share it
def _pins_in_toml(name: str, lock: Blob) -> list[str] | None:
    packages = tables(toml_at({name: lock}, name).get(_TOML_LOCKS[name]))
    return list(filter(_is_pin, _pins(packages))) if packages else None


def _pins(packages: list[dict[str, Any]]) -> Iterator[str]:
    """A package that is locked at several versions gets each with its markers."""
    releases = {(str(package.get("name")), str(package.get("version"))) for package in packages}
    versions = Counter(name for name, _ in releases)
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


def _is_pin(line: str) -> bool:
    try:
        return bool(Requirement(line).specifier)
    except InvalidRequirement:
        return False
