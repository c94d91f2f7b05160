"""A Python project, the others in its repository that it needs, and what they need from outside."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain

from miners.languages import project_folder
from miners.manifests import lines, toml_at
from miners.tree import Tree, subtree, upwards
from skillbench.workspace.python.locks import Lock, read_lock
from skillbench.workspace.python.poetry import Table
from skillbench.workspace.python.project import PythonProject
from skillbench.workspace.python.requirements import (
    Requirements,
    declared_requirements,
    extras_of,
    from_root,
    name_of,
    path_of,
)
from skillbench.workspace.python.sources import Sources, package_sources, uv_settings

MAX_PROJECTS = 200

_MANIFEST = re.compile(r"(?:(.*)/)?(?:pyproject\.toml|setup\.py|setup\.cfg)")
# Where a project is found unasked: at most three folders down, and not among docs or examples.
_USUAL_PLACE = re.compile(r"(?!(docs?|examples?|samples?|bench\w*|\.[^/]*)(/|$))([^/]+/?){0,3}+")


@dataclass(frozen=True)
class LocalPackages:
    """None of `projects` may come from an index, so no requirement here names one."""

    projects: list[PythonProject]  # the one under test comes first
    runtime: list[str]
    tests: list[str]
    anywhere: list[str]  # in any extra, group or file
    locked: list[str]
    sources: Sources

    @property
    def main(self) -> PythonProject:
        """The first project that has a name."""
        return next((project for project in self.projects if project.name), self.projects[0])

    @classmethod
    def read(cls, tree: Tree, folder: str) -> "LocalPackages":
        above = upwards(folder)
        workspace = next((top for top in above if folder in _members(tree, top)), folder)
        found = _Projects(tree)
        if not found.add(folder).name:  # tests at the root, and packages in folders beside them
            for other in list(found.by_name.values()):
                if other.folder.startswith(folder):
                    found.add(other.folder)
        found.add(workspace)  # whose groups are installed for all its members

        runtime: set[str] = set()
        tests: set[str] = set()
        for project in found.needed:  # the list grows as local dependencies are found
            own = found.declared[project.folder]
            runtime.update(found.external(own.runtime))
            tests.update(found.external(own.tests))
        declared = list(found.declared.values())
        anywhere = {x for own in declared for x in own.anywhere if found.folder_of(x) is None}

        # A workspace keeps its lock and its settings above its members.
        lock = next(filter(None, (read_lock(subtree(tree, top)) for top in above)), Lock())
        settings = next(
            (top for top in [workspace, *above] if uv_settings(subtree(tree, top))), folder
        )
        packages = found.sources | {name: [source] for name, source in lock.commits.items()}
        sources = Sources.read(
            tree,
            [settings, *found.declared],
            {name: entries for name, entries in packages.items() if name not in found.by_name},
            [*chain.from_iterable(own.options for own in declared), *runtime, *tests],
        )
        return cls(
            found.needed, sorted(runtime), sorted(tests), sorted(anywhere), lock.pins, sources
        )


class _Projects:
    """The repository's projects, and those of them that have been found to be needed."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._folders = tree, _project_folders(tree)
        self.needed: list[PythonProject] = []
        self.declared: dict[str, Requirements] = {}  # by folder
        self.sources: dict[str, list[Table]] = {}  # by package
        self.by_name: dict[str, PythonProject] = {}
        for folder in sorted(filter(_USUAL_PLACE.fullmatch, self._folders))[:MAX_PROJECTS]:
            if project_folder(posixpath.join(folder, "a.py"), tree) == folder:  # so not a fixture
                self._learn(folder)

    def add(self, folder: str) -> PythonProject:
        if folder not in self.declared:
            self.needed.append(self._learn(folder))
            self.declared[folder] = declared_requirements(self._tree, folder)
            for member in _members(self._tree, folder)[:MAX_PROJECTS]:
                self._learn(member)
            self.sources = package_sources(self._tree, folder) | self.sources
            for name, entries in self.sources.items():
                if (path := path_of(str(entries[0].get("path")))) in self._folders:
                    self._learn(str(path), name)
        return next(project for project in self.needed if project.folder == folder)

    def folder_of(self, requirement: str) -> str | None:
        """The folder of the project that `requirement` names, if it is one of these."""
        if (path := path_of(requirement)) is not None:
            return path if path in self._folders or path in self.declared else None
        project = self.by_name.get(name_of(requirement))
        return project.folder if project else None

    def external(self, requirements: Iterable[str]) -> Iterator[str]:
        """Each one that names a project here adds it, and stands for the extras that it names."""
        items = list(requirements)
        for item in items:
            if (folder := self.folder_of(item)) is None:
                yield item
                continue
            self.add(folder)
            for extra in extras_of(item):
                items += [
                    new for new in self.declared[folder].extras.get(extra, []) if new not in items
                ]

    def _learn(self, folder: str, name: str = "") -> PythonProject:
        known = (project for project in self.by_name.values() if project.folder == folder)
        project = next(known, None) or PythonProject.read(self._tree, folder)
        if name or project.name:
            self.by_name[name_of(name or project.name)] = project
        return project


def _project_folders(tree: Tree) -> set[str]:
    return {found[1] or "" for found in map(_MANIFEST.fullmatch, tree) if found}


def _members(tree: Tree, top: str) -> list[str]:
    """The folders of the members of the uv workspace at `top`."""
    workspace = toml_at(tree, posixpath.join(top, "pyproject.toml"), "tool", "uv", "workspace")

    def is_in(key: str, folder: str) -> bool:
        patterns = (from_root(top, pattern)[2:] for pattern in lines(workspace.get(key)))
        return any(
            fnmatchcase(folder, pattern)
            and ("**" in pattern or folder.count("/") == pattern.count("/"))
            for pattern in patterns
        )

    folders = sorted(_project_folders(tree)) if workspace else []
    return [
        folder for folder in folders if is_in("members", folder) and not is_in("exclude", folder)
    ]
