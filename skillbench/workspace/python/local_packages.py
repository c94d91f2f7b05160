"""A project, and the others in its repository that it needs: none may come from an index."""

import posixpath
import re
from dataclasses import dataclass

from miners.languages import project_folder
from miners.tree import Tree, parents, subtree
from skillbench.workspace.python.indexes import project_indexes
from skillbench.workspace.python.locks import locked_versions
from skillbench.workspace.python.project import PythonProject
from skillbench.workspace.python.requirements import Declared, declared_requirements, name_of

MAX_PROJECTS = 200

_MANIFEST = re.compile(
    r"(?!(docs?|examples?|samples?|bench\w*|\.[^/]*)/)([^/]+/){0,3}(pyproject\.toml|setup\.(py|cfg))"
)


@dataclass(frozen=True)
class LocalPackages:
    projects: list[PythonProject]  # the one under test comes first
    declared: Declared
    locked: list[str]
    indexes: list[str]

    @property
    def main(self) -> PythonProject:
        return next((project for project in self.projects if project.name), self.projects[0])

    @classmethod
    def read(cls, tree: Tree, folder: str) -> "LocalPackages":
        folders = {posixpath.dirname(path) for path in tree if _MANIFEST.fullmatch(path)} - {folder}
        others = [
            PythonProject.read(tree, other)
            for other in sorted(folders)[:MAX_PROJECTS]
            if project_folder(posixpath.join(other, "a.py"), tree) == other
        ]
        waiting = {name_of(project.name): project for project in others if project.name}
        local = set(waiting)
        projects = [PythonProject.read(tree, folder)]
        if not projects[0].name:  # tests at the root, and packages in folders beside them
            inner = [name for name, other in waiting.items() if other.folder.startswith(folder)]
            projects += map(waiting.pop, inner)
        found = []
        for project in projects:  # which grows
            declared = declared_requirements(subtree(tree, project.folder), project.name)
            found.append(declared)
            needed = map(name_of, [*declared.runtime, *declared.tests])
            projects += (waiting.pop(name) for name in needed if name in waiting)
        local.add(name_of(projects[0].name))

        def outside(part: str) -> list[str]:
            items = {item for declared in found for item in getattr(declared, part)}
            return sorted(item for item in items if name_of(item) not in local)

        # A workspace keeps its lock and its indexes above its members.
        homes = [subtree(tree, up) for up in dict.fromkeys([folder, *parents(folder)[::-1], ""])]
        return cls(
            projects,
            Declared(outside("runtime"), outside("tests"), outside("anywhere")),
            next(filter(None, map(locked_versions, homes)), []),
            next(filter(None, map(project_indexes, homes)), []),
        )
