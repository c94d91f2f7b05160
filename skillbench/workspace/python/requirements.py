"""What a Python project depends on, read from its manifests in all common forms.

A requirement is a line as pip reads it. A path in one starts with `./`, at the repository's root.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from miners.manifests import ini_at, lines, table, toml_at
from miners.tree import Tree, subtree
from skillbench.workspace.python import poetry
from skillbench.workspace.python.project import setup_arguments

_FOR_TESTS = re.compile(r"(^|[-_./])(tests?|testing)([-_.]requirements)?(\.txt|\.in)?$")
_FOR_DEVELOPMENT = re.compile(
    r"(^|[-_./])(dev(elop(ment)?)?|local)([-_.]requirements)?(\.txt|\.in)?$"
)
_REQUIREMENTS_FILE = re.compile(r"((tests?|ci)/)?[^/]*requirements[^/]*(/[^/]+)?\.txt")
_RUNTIME_FILES = ("requirements.txt", "requirements/base.txt", "requirements/common.txt")
_NAMES_A_FILE = re.compile(
    r"(-[rcf]|--requirement|--constraint|--find-links)[ =]*(?:\{toxinidir\}/)?(?!\w+://|/)([^\s=]+)"
)
# A path in the project, however an installer spells it, with or without the package's name.
_PATH = re.compile(
    r"(?:[\w.-]+(?P<extras>\[[^]]*\])?\s*@\s*)?"
    r"(?:file:/*\$\{PROJECT_ROOT\}|\{root:uri\}|\{toxinidir\}|file:(?!/)"
    r"|(?=\.|[\w.-]+/|[\w.+-]+\.(?:whl|tar\.gz|zip)\b))"
    r"/?(?P<path>[^\s\[;#]*)(?:#egg=[\w.-]+)?(?P<rest>.*)"
)


@dataclass(frozen=True)
class Requirements:
    """What a project declares that it needs, by purpose."""

    runtime: list[str]
    tests: list[str]
    anywhere: list[str]  # in any extra, group or file
    extras: dict[str, list[str]]
    options: list[str]  # such as `--extra-index-url`, from the files behind the first two


def declared_requirements(repository: Tree, folder: str = "") -> Requirements:
    tree = subtree(repository, folder)
    pyproject, setup = toml_at(tree, "pyproject.toml"), setup_arguments(tree)
    tool = table(pyproject, "tool")

    def read(entries: object) -> list[str]:
        return list(_entries(repository, folder, folder, lines(entries)))

    def files(paths: object) -> list[str]:
        return read([f"-r {path}" for path in lines(paths)])

    dynamic = table(tool, "setuptools", "dynamic")
    stated = (
        table(setup, "extras_require")
        | ini_at(tree, "setup.cfg", "options.extras_require")
        | table(tool, "flit", "metadata", "requires-extra")
        | table(pyproject, "project", "optional-dependencies")
    )
    extras = {extra: read(value) for extra, value in stated.items()}
    for extra, value in table(dynamic, "optional-dependencies").items():
        extras[extra] = files(table(value).get("file"))
    groups = list(poetry.dependency_tables(tree))
    optional = poetry.requirements(dict(groups)["main"], optional=True)
    for extra, names in table(tool, "poetry", "extras").items():
        extras[extra] = [item for item in optional if name_of(item) in map(name_of, lines(names))]

    sets = [(label, poetry.requirements(dependencies)) for label, dependencies in groups]
    runtime = [
        *read(table(pyproject, "project").get("dependencies")),
        *files(table(dynamic, "dependencies").get("file")),
        *read(ini_at(tree, "setup.cfg", "options").get("install_requires")),
        *read(setup.get("install_requires")),
        *read(table(tool, "flit", "metadata").get("requires")),
        *(item for label, items in sets if label == "main" for item in items),
    ] or [*files([path for path in _RUNTIME_FILES if path in tree][:1]), *dict(sets)["pipenv"]]

    sets += [*extras.items(), ("optional", optional), ("test", read(setup.get("tests_require")))]
    sets += [(label, read(items)) for label, items in _groups(tree, pyproject)]
    # tox has conditions and substitutions of its own, which no installer reads.
    tox = [item for item in read(list(_tox(tree, pyproject))) if _is_plain(item)]
    # Development sets bring linters and doc builders, so they are the last choice.
    tests = (
        [line for label, items in sets if _FOR_TESTS.search(label) for line in items]
        or tox
        or [line for label, items in sets if _FOR_DEVELOPMENT.search(label) for line in items]
    )
    in_use = chain(runtime, tests, files(_RUNTIME_FILES[0]))
    return Requirements(
        runtime=without_options(runtime),
        tests=without_options(tests),
        anywhere=without_options(chain(tox, *(items for _, items in sets))),
        extras={canonicalize_name(str(name)): without_options(x) for name, x in extras.items()},
        options=list(dict.fromkeys(line for line in in_use if line.startswith("-"))),
    )


def name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def path_of(requirement: str) -> str | None:
    """The file or folder that it names in the repository, whose root is the empty string."""
    found = re.match(r"\./([^\s\[;]*)", requirement)
    return found[1] if found else None


def extras_of(requirement: str) -> list[str]:
    found = re.match(r"[^\s\[;]*\s*\[([^]]*)\]", requirement)
    return [canonicalize_name(extra.strip()) for extra in found[1].split(",")] if found else []


def from_root(folder: str, path: str) -> str:
    """`path`, which starts at `folder`, as requirements name it."""
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "./" if joined == "." else f"./{joined}"


def without_options(items: Iterable[str]) -> list[str]:
    return sorted({item for item in items if not item.startswith("-")})


def lines_of_file(
    repository: Tree, path: str, folder: str = "", seen: tuple[str, ...] = ()
) -> Iterator[str]:
    """A requirements file's lines, for an installer that runs in `folder`."""
    if path in repository and path not in seen:
        entries = lines(re.sub(r"\\\r?\n", " ", repository[path].text()))
        yield from _entries(repository, folder, posixpath.dirname(path), entries, (*seen, path))


def _entries(
    repository: Tree, folder: str, here: str, entries: Iterable[str], seen: tuple[str, ...] = ()
) -> Iterator[str]:
    """Each `-r` is followed. Files are named from `here`, and packages' paths from `folder`."""
    for entry in entries:
        line = re.sub(r"(^|\s)#.*|\s--(hash|config-settings).*|^(-e|--editable)[ =]*", "", entry)
        line = line.strip()
        if named := _NAMES_A_FILE.match(line):
            option, path = f"-{named[1].lstrip('-')[0]}", from_root(here, named[2])
            if option == "-r":
                yield from lines_of_file(repository, path[2:], folder, seen)
            else:
                yield f"{option} {path}"
        elif not line.startswith("-") and (local := _PATH.fullmatch(line)):
            yield from_root(folder, local["path"]) + (local["extras"] or "") + local["rest"]
        elif egg := re.match(r"[\w+]+://\S*[#&]egg=([\w.-]+)", line):
            yield f"{egg[1]} @ {line}"
        elif line:
            yield line


def _is_plain(line: str) -> bool:
    try:
        return "{" not in line and bool(line.startswith(("-", "./")) or Requirement(line))
    except InvalidRequirement:
        return False


def _groups(tree: Tree, pyproject: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Each list of requirements that is not an extra, with a label that says what it is for."""
    groups, tool = table(pyproject, "dependency-groups"), table(pyproject, "tool")
    for label in groups:
        yield label, list(_group(groups, label))
    for label, items in table(tool, "pdm", "dev-dependencies").items():
        yield label, lines(items)
    for label, env in table(tool, "hatch", "envs").items():
        lists = (lines(value) for key, value in table(env).items() if "dependencies" in key)
        yield label.replace("default", "dev"), list(chain.from_iterable(lists))
    for path in filter(_REQUIREMENTS_FILE.fullmatch, tree):
        yield re.sub(r"^tests?/requirements.txt$", "test", path), [f"-r {path}"]
    yield "dev", lines(table(tool, "uv").get("dev-dependencies"))


def _tox(tree: Tree, pyproject: dict[str, Any]) -> Iterator[str]:
    env = (
        ini_at(tree, "tox.ini", "testenv")
        or toml_at(tree, "tox.toml", "env_run_base")
        or table(pyproject, "tool", "tox", "env_run_base")
    )
    yield from lines(env.get("deps"))
    yield from (f".[{extra}]" for extra in lines(env.get("extras")))
    for label in lines(env.get("dependency_groups")):
        yield from _group(table(pyproject, "dependency-groups"), label)


def _group(groups: dict[str, Any], name: str, seen: tuple[str, ...] = ()) -> Iterator[str]:
    items = groups.get(name)
    if not isinstance(items, list) or name in seen:
        return
    for item in items:
        if isinstance(item, str):
            yield item
        else:
            yield from _group(groups, str(table(item).get("include-group")), (*seen, name))
