"""Where a project's packages come from, in the form that uv reads.

uv is given the project's own `[tool.uv]` settings and pip's options as they stand. Those of
Poetry, PDM and Pipenv are put in uv's terms.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from miners.manifests import lines, table, tables, toml_at
from miners.tree import SYMLINK, Tree, subtree
from skillbench.workspace.python import poetry
from skillbench.workspace.python.poetry import Table
from skillbench.workspace.python.requirements import (
    from_root,
    lines_of_file,
    name_of,
    path_of,
    without_options,
)

BEST_MATCH = "unsafe-best-match"  # the best version in any index, which is how pip picks
# The settings that say which versions to choose, and those that say how to get them.
_CHOOSING = {"constraint-dependencies", "override-dependencies", "exclude-dependencies"}
_CHOOSING |= {"prerelease", "resolution", "dependency-metadata"}
_GETTING = {"index-url", "extra-index-url", "no-index", "index-strategy", "config-settings"}
_GETTING |= {"build-constraint-dependencies", "extra-build-dependencies", "extra-build-variables"}
_INDEX_OPTION = re.compile(r"(-i|-f|--(extra-)?index-url|--find-links|--no-index)\b")
_DEFAULT_INDEX = re.compile(r"^(-i|--index-url)[ =]*")
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".html")


@dataclass(frozen=True)
class Sources:
    """Its paths start at the repository's root."""

    settings: Table = field(default_factory=dict)  # a `[tool.uv]` table
    options: Sequence[str] = ()  # lines for a requirements file
    constraints: Sequence[str] = ()
    files: Tree = field(default_factory=dict)  # the packages that the repository itself holds

    @classmethod
    def read(
        cls, tree: Tree, folders: Sequence[str], packages: Table, requirements: Sequence[str]
    ) -> "Sources":
        """The first of the projects in `folders` has the say on settings.

        `packages` are the sources of single packages, and `requirements` include pip's options.
        """
        own = uv_settings(subtree(tree, folders[0]))
        settings = {key: own[key] for key in sorted(own.keys() & (_CHOOSING | _GETTING))}
        indexes = [index for folder in folders for index in _indexes(tree, folder)]
        by_name = {str(index.get("name", index["url"])): index for index in reversed(indexes)}
        options, constraints = _pips_options(tree, requirements)
        options += [f"-f {_place(folders[0], place)}" for place in lines(own.get("find-links"))]
        if any(_takes_the_best(subtree(tree, folder)) for folder in folders) or any(
            option.startswith("--extra") for option in options
        ):
            settings.setdefault("index-strategy", BEST_MATCH)
        # For uv, an index in the user's variables would take the place of the project's.
        options += [
            _DEFAULT_INDEX.sub("--extra-index-url ", x) for x in options if _DEFAULT_INDEX.match(x)
        ]
        if "--pre" in requirements:
            settings.setdefault("prerelease", "allow")
        settings |= {"index": list(reversed(by_name.values())), "sources": packages}

        places = [*requirements, *(option.removeprefix("-f ") for option in options)]
        places += [index["url"] for index in indexes]
        places += [str(one.get("path")) for entries in packages.values() for one in entries]
        held = tuple(
            f"/{path}/".replace("//", "/") for path in map(path_of, places) if path is not None
        )
        files = {
            path: blob
            for path, blob in (tree.items() if held else ())
            if path.endswith(_ARCHIVES) and f"/{path}/".startswith(held) and blob.mode != SYMLINK
        }
        settings = {key: value for key, value in settings.items() if value}
        return cls(settings, options, constraints, files)

    def for_pins(self) -> "Sources":
        """Just what is needed to install versions that have been chosen."""
        settings = {key: value for key, value in self.settings.items() if key not in _CHOOSING}
        packages = {
            name: from_index
            for name, entries in settings.pop("sources", {}).items()
            if (from_index := [entry for entry in entries if "index" in entry])
        }
        options = list(filter(_INDEX_OPTION.match, self.options))
        return Sources(
            settings | ({"sources": packages} if packages else {}), options, (), self.files
        )

    @property
    def has_a_default_index(self) -> bool:
        is_named = any(index.get("default") for index in self.settings.get("index", []))
        return (
            is_named or "index-url" in self.settings or any(map(_DEFAULT_INDEX.match, self.options))
        )

    @property
    def has_a_first_index(self) -> bool:
        """Whether some index must be asked before the others, as a private one is."""
        indexes = self.settings.get("index", [])
        return "extra-index-url" in self.settings or not all(
            i.get("explicit") or i.get("default") for i in indexes
        )


def uv_settings(project: Tree) -> Table:
    settings = toml_at(project, "pyproject.toml", "tool", "uv") | toml_at(project, "uv.toml")
    return table(settings, "pip") | settings


def package_sources(tree: Tree, folder: str) -> dict[str, list[Table]]:
    """Where the project in `folder` says that single packages come from."""
    project = subtree(tree, folder)
    stated: Table = {}
    for _, dependencies in poetry.dependency_tables(project):
        stated = poetry.sources(dependencies) | stated
    found = {}
    for name, value in (stated | table(uv_settings(project), "sources")).items():
        entries = tables(value) or [table(value)]
        # We install one list, with no extras or groups, so those for the first named will do.
        wanted = (entry for entry in entries if _condition(entry) == _condition(entries[0]))
        found[name_of(name)] = [_from_root(folder, entry) for entry in wanted]
    return found


def _condition(entry: Table) -> tuple[object, object]:
    return entry.get("extra"), entry.get("group")


def _from_root(folder: str, entry: Table) -> Table:
    """A source or an index, for a project at the root that has no extras or groups."""
    kept = {key: value for key, value in entry.items() if key not in ("extra", "group")}
    places: Table = {
        key: _place(folder, str(entry[key])) for key in ("path", "url") if key in entry
    }
    names = {
        key: re.sub(r"[^\w.-]", "-", str(entry[key])) for key in ("name", "index") if key in entry
    }
    # Poetry and Pipenv take an address such as `git@host:path`, which is no URL.
    if short := re.fullmatch(r"(\w+@[\w.-]+):(.*)", str(entry.get("git"))):
        places["git"] = f"ssh://{short[1]}/{short[2]}"
    return kept | places | names


def _place(folder: str, place: str) -> str:
    return place if "://" in place or place.startswith("/") else from_root(folder, place)


def _indexes(tree: Tree, folder: str) -> Iterator[Table]:
    project = subtree(tree, folder)
    found = tables(uv_settings(project).get("index"))
    pipenv = tables(toml_at(project, "Pipfile").get("source"))
    pipenv[1:] = [source | {"priority": "explicit"} for source in pipenv[1:]]
    for source in [*_listed(project, "poetry"), *_listed(project, "pdm"), *pipenv]:
        own = {key: source[key] for key in ("name", "url") if key in source}
        is_explicit = source.get("priority") == "explicit"
        found.append(
            own | {"explicit": is_explicit, "default": _is_public(source) and not is_explicit}
        )
    return (_from_root(folder, index) for index in found if "url" in index)


def _takes_the_best(project: Tree) -> bool:
    """Whether the project's installer puts no index before the public one."""
    listed = [s for s in _listed(project, "poetry") if s.get("priority") != "explicit"]
    later = [s for s in listed if s.get("secondary") or s.get("priority", "primary") != "primary"]
    is_public_first = any(map(_is_public, listed)) or (bool(later) and later == listed)
    return is_public_first or bool(_listed(project, "pdm"))


def _listed(project: Tree, tool: str) -> list[Table]:
    return tables(toml_at(project, "pyproject.toml", "tool", tool).get("source"))


def _is_public(source: Table) -> bool:
    """Whether it takes the public index's place, which it may do with any address."""
    return str(source.get("name")).lower() == "pypi"


def _pips_options(tree: Tree, requirements: Sequence[str]) -> tuple[list[str], list[str]]:
    """The options that uv is to read, and the lines of the constraints files that they name."""
    found, constraints = list(requirements), []
    for line in found:  # the list grows as one file names another
        if line.startswith("-c ./"):
            own = list(lines_of_file(tree, line.removeprefix("-c ./")))
            constraints += without_options(own)
            found += [option for option in own if option.startswith("-") and option not in found]
    remote = re.compile(r"(-c|--constraint)[ =]*\w+://")
    options = [line for line in found if _INDEX_OPTION.match(line) or remote.match(line)]
    return list(dict.fromkeys(options)), constraints
