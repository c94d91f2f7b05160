"""Show one installation's `node_modules` in any number of trees.

Copying it would take seconds for each run of tests, so each package is a link to the shared one.
But Node follows a link before it looks for a package's dependencies. So a package that depends on
one of the repository's own is copied, and then finds that in the tree.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from miners.manifests import table
from skillbench.workspace.javascript.packages import ORIGIN, dependencies

# `shared` is a link to the installation, and `link` one whose target is given.
Entry = tuple[str, Literal["folder", "copy", "shared", "link"], str]

_STORES = (".pnpm", ".bun")  # which hold a folder with a `node_modules` for each package
_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")


@dataclass(frozen=True)
class Modules:
    """What a package manager left in `folder`, which is laid out as the repository is."""

    folder: Path
    tops: list[Path]  # the `node_modules` of the repository's own packages
    packages: dict[Path, dict[str, Any]]  # each package.json in them, by its real folder

    @classmethod
    def read(cls, folder: Path, members: Iterable[str]) -> "Modules":
        folder = folder.resolve()
        places = (folder / member / "node_modules" for member in members)
        tops = [place for place in places if place.is_dir() and place.resolve() == place]
        return cls(folder, tops, {path: _manifest(path) for top in tops for path in _packages(top)})

    def with_scripts(self) -> list[str]:
        """The names of the packages that have an install script, or an add-on to compile."""
        names = {
            str(manifest.get("name"))
            for path, manifest in self.packages.items()
            if table(manifest, "scripts").keys() & {"preinstall", "install", "postinstall"}
            or (path / "binding.gyp").exists()
        }
        return sorted(filter(_NAME.fullmatch, names))

    def entries(self) -> list[Entry]:
        """What to make in a tree, in order."""
        own = self._own_copies()
        copied = self._dependents(set(own)) - own.keys()
        opened = {parent for path in (*copied, *own) for parent in path.parents}

        def mirror(path: Path) -> Iterator[Entry]:
            name = self._name(path)
            if path.is_symlink():
                yield name, "link", os.readlink(path)
            elif path in own:
                yield name, "link", os.path.relpath(own[path], path.parent)
            elif path.is_file() or (path in copied and path not in opened):
                yield name, "copy", ""
            elif path in opened or path in self.tops or path.name.startswith(("@", ".bin")):
                yield name, "folder", ""  # so that tools can write their caches in it
                for child in sorted(path.iterdir()):
                    if child.name != ".cache":
                        yield from mirror(child)
            elif any(parent in copied for parent in path.parents):
                yield name, "copy", ""
            else:
                yield name, "shared", ""

        entries = [entry for top in self.tops for entry in mirror(top)]
        for path, origin in own.items():  # whose dependencies were installed for the copy
            places = [path / "node_modules", *(p for p in path.parents if p.name == "node_modules")]
            modules = self._name(next(filter(_is_folder, places)))
            entries.append((self._name(origin / "node_modules"), "shared", modules))
        return entries

    def _own_copies(self) -> dict[Path, Path]:
        """The copies that a manager made of the repository's packages, and where each is from."""
        origins = {path: manifest.get(ORIGIN) for path, manifest in self.packages.items()}
        folders = {p: self.folder / f for p, f in origins.items() if isinstance(f, str)}
        return {p: f for p, f in folders.items() if f.resolve().is_relative_to(self.folder)}

    def _dependents(self, own: set[Path]) -> set[Path]:
        """The packages that lead to one of the repository's own, directly or not."""
        users: dict[Path, list[Path]] = {}
        for path, manifest in self.packages.items():
            for name in dependencies(manifest | {"devDependencies": {}}):
                places = (Path(p, "node_modules", name) for p in (path, *path.parents))
                inside = (place for place in places if place.is_relative_to(self.folder))
                if found := next(filter(os.path.lexists, inside), None):
                    users.setdefault(Path(os.path.realpath(found)), []).append(path)
        waiting = [path for path in users if path in own or path not in self.packages]
        reached: set[Path] = set()
        while waiting:
            new = set(users.get(waiting.pop(), [])) - reached
            reached |= new
            waiting += new
        return reached

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def populate(tree: Path, installed: Path, entries: Iterable[Entry]) -> None:
    """Make `entries` in `tree`, but only in folders made here or beside a package's own files."""
    made: set[str] = set()
    for name, kind, target in entries:
        path, parent = f"{tree}/{name}", os.path.dirname(name)
        if parent not in made:
            # An agent's edit may have put a link on the path, and we must not write through it.
            is_sound = Path(path).resolve() == Path(path) and (tree / parent).is_dir()
            if "node_modules" in parent.split("/") or not is_sound or os.path.lexists(path):
                continue
        if kind == "folder":
            os.mkdir(path)
            made.add(name)
        elif kind == "copy" and (installed / name).is_dir():
            shutil.copytree(installed / name, path, symlinks=True)
        elif kind == "copy":
            shutil.copy(installed / name, path)
        else:
            os.symlink(target if kind == "link" else f"{installed}/{target or name}", path)


def _packages(modules: Path) -> Iterator[Path]:
    for path in filter(_is_folder, modules.iterdir() if _is_folder(modules) else []):
        if path.name.startswith("@"):
            yield from _packages(path)
        elif path.name in _STORES:
            for entry in path.iterdir():
                yield from _packages(entry / "node_modules")
        elif not path.name.startswith("."):
            yield path
            yield from _packages(path / "node_modules")


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        return table(json.loads((folder / "package.json").read_bytes()))
    except (OSError, ValueError, RecursionError):
        return {}
