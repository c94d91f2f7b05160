"""Which packages a repository has, and which of them are installed together.

Every path here starts at the repository's root.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from miners.manifests import json_at, lines, require_sound, table, text_at
from miners.tree import EXECUTABLE, Blob, Tree, is_safe, upwards

# Each lock file, and the manager that writes it.
LOCKS = {
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
PNPM_WORKSPACE = "pnpm-workspace.yaml"
SETTINGS = (PNPM_WORKSPACE, ".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml")
ORIGIN = "skillbench:folder"  # a key that we add to a package.json, to know its copies by

_HOOKS = re.compile(r"\.pnpmfile\.[cm]js|(patches|\.yarn/(releases|plugins|patches))/.*")
# The fields of package.json that affect what is installed.
_FIELD = re.compile(
    r"name|private|bin|workspaces|overrides|resolutions|pnpm|catalogs?|packageManager|devEngines"
    r"|(install|publish)Config|allowScripts|\w*[dD]ependencies(Meta)?"
)
_LOCAL = re.compile(r"(?:file|link|portal):(.+)|(\.\.?(?:/.*)?)")
_ARCHIVES = (".tgz", ".tar.gz", ".tar", ".patch", ".diff")
_GLOB = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]", "{": "(?:", ",": "|", "}": ")"}


@dataclass(frozen=True)
class Workspace:
    """The packages that one run of a package manager installs for. Often there is only one."""

    tree: Tree
    root: str
    packages: dict[str, dict[str, Any]]  # each package.json by its folder, with `file:` ones too

    @classmethod
    def at(cls, tree: Tree, root: str) -> "Workspace":
        patterns = _member_patterns(tree, root)
        folders = (posixpath.dirname(path) for path in tree if path.endswith("/package.json"))
        waiting = [root, *(folder for folder in folders if _is_member(folder, root, patterns))]
        packages = {}
        for folder in waiting:
            if folder not in packages and posixpath.join(folder, "package.json") in tree:
                packages[folder] = manifest_in(tree, folder)
                waiting += _local_folders(folder, packages[folder])
        return cls(tree, root, packages)

    @property
    def manifest(self) -> dict[str, Any]:
        return self.packages.get(self.root, {})

    @property
    def folders(self) -> dict[str, str]:
        """Each package's folder, by its name."""
        names = {folder: manifest.get("name") for folder, manifest in self.packages.items()}
        return {n: folder for folder, n in names.items() if isinstance(n, str) and is_safe(n)}

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def has(self, name: str) -> bool:
        return self.path(name) in self.tree

    def text(self, name: str) -> str:
        return text_at(self.tree, self.path(name))

    def require_sound(self) -> None:
        manifests = [posixpath.join(folder, "package.json") for folder in self.packages]
        require_sound(self.tree, [*manifests, *map(self.path, [PNPM_WORKSPACE, ".yarnrc.yml"])])

    def inputs(self) -> Tree:
        """Only what installing depends on, so that many commits share one installation.

        None of it is source code, since agents can read the installation, and it is made from
        the solved commit.
        """
        start = len(self.path(""))
        files = {
            path: blob
            for path, blob in self.tree.items()
            if path.startswith(self.path(""))
            if path[start:] in (*LOCKS, *SETTINGS) or _HOOKS.fullmatch(path[start:])
        }
        mentions = self.text(PNPM_WORKSPACE)
        for folder, manifest in self.packages.items():
            kept = {key: value for key, value in manifest.items() if _FIELD.fullmatch(key)}
            if len(self.packages) > 1 or list(_local_folders(folder, manifest)):
                kept |= {"version": manifest.get("version", "0.0.0"), ORIGIN: folder}
            mentions += (text := json.dumps(kept, sort_keys=True))
            files[posixpath.join(folder, "package.json")] = Blob.of(text.encode())
            files = dict(self._programs(folder)) | files
        archives = (path for path in self.tree if path.endswith(_ARCHIVES))
        return files | {p: self.tree[p] for p in archives if posixpath.basename(p) in mentions}

    def _programs(self, folder: str) -> Iterator[tuple[str, Blob]]:
        """Stand-ins for a package's programs, since managers link only those that exist."""
        programs = self.packages[folder].get("bin")
        for name in lines(list(table(programs).values()) or programs):
            if is_safe(path := posixpath.normpath(posixpath.join(folder, name))):
                start = re.match(r"#!.*", text_at(self.tree, path))
                first_line = start[0] if start else "#!/usr/bin/env node"
                yield path, Blob.of(f"{first_line}\n".encode(), EXECUTABLE)


def manifest_in(tree: Tree, folder: str) -> dict[str, Any]:
    return json_at(tree, posixpath.join(folder, "package.json"))


def dependencies(manifest: dict[str, Any]) -> dict[str, Any]:
    kinds = ("peerDependencies", "optionalDependencies", "devDependencies", "dependencies")
    return {name: wanted for kind in kinds for name, wanted in table(manifest, kind).items()}


def roots_above(tree: Tree, folder: str) -> list[str]:
    """Where to install for the package in `folder`, nearest first.

    Node looks for modules in every folder above, so a package that has no lock file and is in no
    workspace may rely on what is installed there.
    """
    above = upwards(folder)
    roots: list[str] = []
    for place in (place for place in above if posixpath.join(place, "package.json") in tree):
        for root in above[above.index(place) + 1 :]:
            if _is_member(place, root, _member_patterns(tree, root)):
                return [*roots, root]
        roots.append(place)
        if any(posixpath.join(place, name) in tree for name in LOCKS):
            break
    return roots or [folder]


def _member_patterns(tree: Tree, root: str) -> list[str]:
    if (path := posixpath.join(root, PNPM_WORKSPACE)) in tree:
        try:
            return lines(table(yaml.safe_load(tree[path].text())).get("packages"))
        except (yaml.YAMLError, ValueError, RecursionError):
            return ["**"]  # so that the fault is reported when its packages are installed
    declared = manifest_in(tree, root).get("workspaces")
    return lines(table(declared).get("packages", declared))


def _is_member(folder: str, root: str, patterns: list[str]) -> bool:
    if not patterns or "node_modules" in folder.split("/"):
        return False
    found = [p for p in patterns if matches(folder, posixpath.join(root, p.removeprefix("!")))]
    return bool(found) and not any(pattern.startswith("!") for pattern in found)


def matches(path: str, glob: str) -> bool:
    """Whether `glob`, which may hold `*`, `**`, `?` and `{a,b}`, stands for `path`."""
    parts = re.findall(r"\*\*/|.", f"{posixpath.normpath(glob)}/")
    try:
        return bool(re.fullmatch("".join(_GLOB.get(p) or re.escape(p) for p in parts), f"{path}/"))
    except re.error:  # its braces don't pair up
        return False


def _local_folders(folder: str, manifest: dict[str, Any]) -> Iterator[str]:
    for wanted in lines(
        [*dependencies(manifest).values(), *table(manifest, "resolutions").values()]
    ):
        if local := _LOCAL.fullmatch(wanted):
            path = posixpath.normpath(posixpath.join(folder, local[1] or local[2]))
            yield "" if path == "." else path
