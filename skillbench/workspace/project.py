"""What a Python project's files say about it, read without running any of them."""

import ast
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from packaging.version import InvalidVersion, Version

from miners.layout import Layout, Role
from miners.manifests import ini_at, lines, table, toml_at
from miners.tree import Blob, Tree, is_safe
from skillbench.outline import parse


@dataclass(frozen=True)
class Project:
    name: str
    version: str | None  # None when the build works it out
    requires_python: str
    roots: list[str]  # the folders that imports start from
    packages: list[str]  # the top-level names that they provide
    entry_points: dict[str, dict[str, str]]
    version_file: str | None  # written by the build, so absent from git

    @classmethod
    def read(cls, tree: Tree) -> "Project":
        pyproject = toml_at(tree, "pyproject.toml")
        project, tool = table(pyproject, "project"), table(pyproject, "tool")
        options = ini_at(tree, "setup.cfg", "options")
        setup = setup_arguments(tree)
        fields = setup | ini_at(tree, "setup.cfg", "metadata") | table(tool, "poetry") | project
        roots = _import_roots(tree, tool)
        scripts = table(tool, "poetry", "scripts") | table(project, "scripts")
        return cls(
            name=str(fields.get("name", "")),
            version=as_version(str(fields.get("version", ""))),
            requires_python=str(
                project.get("requires-python") or (setup | options).get("python_requires") or ""
            ),
            roots=roots,
            packages=_packages(tree, roots),
            entry_points={**table(project, "entry-points"), "console_scripts": scripts},
            version_file=(
                table(tool, "hatch", "build", "hooks", "vcs").get("version-file")
                or table(tool, "setuptools_scm").get("version_file")
                or table(tool, "setuptools_scm").get("write_to")
            ),
        )

    def top_level(self, path: str) -> str | None:
        """The importable name that `path` provides or belongs to."""
        return _top_level(path, self.roots)

    def generated(self, version: str) -> Tree:
        """The files that a build would add to the tree."""
        if not isinstance(self.version_file, str) or not is_safe(self.version_file):
            return {}
        text = version
        if self.version_file.endswith(".py"):
            text = (
                f"__version__ = version = {version!r}\n"
                f"__version_tuple__ = version_tuple = {Version(version).release!r}\n"
            )
        return {self.version_file: Blob.of(text.encode())}

    def metadata(self, version: str) -> Tree:
        """What `importlib.metadata` would find if the project were installed."""
        if not self.name:
            return {}
        folder = re.sub(r"\W+", "_", self.name) + f"-{version}.dist-info"
        entry_points = "".join(
            f"[{group}]\n" + "".join(f"{name} = {to}\n" for name, to in table(entries).items())
            for group, entries in self.entry_points.items()
        )
        metadata = f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {version}\n"
        return {
            f"{folder}/METADATA": Blob.of(metadata.encode()),
            f"{folder}/entry_points.txt": Blob.of(entry_points.encode()),
        }


def as_version(text: str | None) -> str | None:
    try:
        return str(Version(text or ""))
    except InvalidVersion:
        return None


def setup_arguments(tree: Tree) -> dict[str, Any]:
    """The arguments of `setup()` in setup.py that are literals, or names bound to literals."""
    module = parse(tree["setup.py"].text()) if "setup.py" in tree else None
    if module is None:
        return {}
    names = {
        target.id: node.value
        for node in module.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    arguments = {}
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            for keyword in node.keywords:
                value = keyword.value
                with suppress(ValueError, TypeError):
                    bound = names.get(value.id, value) if isinstance(value, ast.Name) else value
                    arguments[str(keyword.arg)] = ast.literal_eval(bound)
    return arguments


def _import_roots(tree: Tree, tool: dict[str, Any]) -> list[str]:
    def declared() -> Iterator[str]:
        yield from lines(table(tool, "setuptools", "package-dir").get(""))
        yield from lines(table(tool, "setuptools", "packages", "find").get("where"))
        yield from lines(table(setup_arguments(tree), "package_dir").get(""))
        yield from lines(ini_at(tree, "setup.cfg", "options.packages.find").get("where"))
        for package in table(tool, "poetry").get("packages", []):
            yield from lines(table(package).get("from"))
        if "src/__init__.py" not in tree:
            yield "src"

    folders = dict.fromkeys(map(posixpath.normpath, declared()))
    code = [path for path in tree if path.endswith(".py")]
    return [*(f for f in folders if any(path.startswith(f + "/") for path in code)), "."]


def _top_level(path: str, roots: list[str]) -> str | None:
    root = next(root for root in roots if root == "." or path.startswith(root + "/"))
    first = path.removeprefix(root + "/").split("/")[0]
    name, _, suffix = first.partition(".")
    return name if name.isidentifier() and (not suffix or first.endswith((".py", ".so"))) else None


def _packages(tree: Tree, roots: list[str]) -> list[str]:
    layout = Layout(tree)
    found = set()
    for path in tree:
        if path.endswith(".py") and (name := _top_level(path, roots)):
            entries = {
                posixpath.normpath(f"{root}/{name}{tail}")
                for root in roots
                for tail in (".py", "/__init__.py")
            }
            if path in entries and layout.role(path) is Role.SOURCE:
                found.add(name)
    return sorted(found - {"setup"})
