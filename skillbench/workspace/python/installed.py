"""Make a tree look installed.

The project under test is never installed, so it doesn't matter whether an old commit's build back
end still works, and no run waits for it. A wheel is built only if the tests miss what it makes.
"""

import posixpath
import re
import shlex
import zipfile
from functools import lru_cache
from pathlib import Path

import polib
from packaging.version import Version

from miners.layout import Layout, Role
from miners.tree import EXECUTABLE, Blob, Tree, is_safe
from skillbench.workspace.environments.base import BuildStep
from skillbench.workspace.python.project import PythonProject
from skillbench.workspace.trees import write_tree

_BUILD_WHEEL = """
import importlib, os, sys
module, _, attribute = sys.argv[1].partition(":")
back_end = importlib.import_module(module)
getattr(back_end, attribute, back_end).build_wheel(os.path.expanduser("~/build"))
"""


def version_file(project: PythonProject, version: str) -> Tree:
    """The file that setuptools-scm or hatch-vcs would write."""
    if project.version_file is None:
        return {}
    text = version
    if project.version_file.endswith(".py"):
        text = (
            f"__version__ = version = {version!r}\n"
            f"__version_tuple__ = version_tuple = {Version(version).release!r}\n"
        )
    return {project.version_file: Blob.of(text.encode())}


def metadata(project: PythonProject, version: str) -> Tree:
    """What `importlib.metadata` would find."""
    if not project.name:
        return {}
    folder = re.sub(r"\W+", "_", project.name) + f"-{version}.dist-info"
    entry_points = "".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in project.entry_points.items()
    )
    facts = f"Metadata-Version: 2.1\nName: {project.name}\nVersion: {version}\n"
    return {
        f"{folder}/METADATA": Blob.of(facts.encode()),
        f"{folder}/entry_points.txt": Blob.of(entry_points.encode()),
    }


def scripts(project: PythonProject, python: Path) -> Tree:
    """The console scripts, for tests that run the project by name."""
    found = {}
    for name, target in project.entry_points["console_scripts"].items():
        module, _, function = str(target).partition(":")
        code = f"import sys, importlib; sys.argv[0] = {name!r}; "
        code += f"sys.exit(importlib.import_module({module!r}).{function}())"
        if is_safe(name):
            script = f'#!/bin/sh\nexec {shlex.join([str(python), "-c", code])} "$@"\n'
            found[f"bin/{name}"] = Blob.of(script.encode(), EXECUTABLE)
    return found


def wheel_build(project: PythonProject, tree: Tree, python: Path) -> BuildStep:
    """Build a wheel, and keep the files that the tree lacks: extensions and generated code."""

    def keep(built: Path, kept: Path) -> None:
        for wheel in built.glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                for name in filter(is_safe, archive.namelist()):
                    path = _place(project, name, tree)
                    if path and ".dist-info/" not in name:
                        write_tree({path: Blob.of(archive.read(name))}, kept)

    layout = Layout(tree)
    # Ordinary Python files are left out of the key, so that most commits share one build.
    inputs = {
        path: blob.id
        for path, blob in tree.items()
        if layout.role(path) in (Role.SOURCE, Role.RUNNER)
        and (not path.endswith(".py") or posixpath.basename(path) in ("setup.py", "build.py"))
    }
    command = shlex.join([str(python), "-c", _BUILD_WHEEL, project.back_end])
    return BuildStep(["wheel", str(python), project.folder, inputs], command, keep)


def _place(project: PythonProject, name: str, tree: Tree) -> str | None:
    """Where a wheel's file goes in the tree. None if it came from there."""
    paths = [posixpath.normpath(f"{root}/{name}") for root in project.roots]
    if any(path in tree for path in paths):
        return None
    package = name.partition("/")[0]
    for root, path in zip(project.roots, paths, strict=True):
        if posixpath.normpath(f"{root}/{package}/__init__.py") in tree:
            return path
    return paths[0]


def compiled_catalogs(tree: Tree) -> Tree:
    """The gettext .mo files that `tree` lacks, made from its .po files."""
    found = {}
    for path, blob in tree.items():
        if path.endswith(".po") and "/LC_MESSAGES/" in path and not path.startswith("doc"):
            target = path.removesuffix(".po") + ".mo"
            if target not in tree and (compiled := _compile(blob)):
                found[target] = compiled
    return found


@lru_cache(maxsize=1024)
def _compile(source: Blob) -> Blob | None:
    try:
        encoding = polib.detect_encoding(source.text() + "\n")
        # The line end keeps polib from taking the text for a file's name.
        catalog = polib.pofile(source.read().decode(encoding) + "\n", encoding=encoding)
        return Blob.of(catalog.to_binary())
    except (OSError, ValueError, LookupError):
        return None
