"""A JavaScript project's packages, installed once and linked into each tree."""

import json
import os
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from miners.languages import project_folder
from miners.manifests import json_at
from miners.tree import Blob, Tree, is_safe, parents, subtree
from skillbench.storage import cache_dir
from skillbench.workspace.environments.base import Environment
from skillbench.workspace.environments.cache import SetupError, run_tool
from skillbench.workspace.environments.installer import Installer, users_file
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import write_tree

_NPM_LOCKS = ("package-lock.json", "npm-shrinkwrap.json")
_PNPM_LOCK = "pnpm-lock.yaml"
_INPUTS = (*_NPM_LOCKS, _PNPM_LOCK, "yarn.lock", "pnpm-workspace.yaml", ".npmrc")
# The fields of package.json that affect what is installed.
_FIELD = re.compile(r"name|workspaces|overrides|resolutions|pnpm|\w*[dD]ependencies(Meta)?")
_PNPM_FOR_LOCK = {"5": "7", "6": "8"}  # pnpm's version by its lock's; newer locks get pnpm 10
_NPM_OPTIONS = [
    "--ignore-scripts",
    "--no-audit",
    "--no-fund",
    "--include=dev",
    "--legacy-peer-deps",
]


class JavaScriptEnvironment(Environment):
    def __init__(self, spec: EnvironmentSpec, tree: Tree, host: Host) -> None:
        self._root = _workspace_root(tree, spec.folder)
        self._folders = dict.fromkeys([spec.folder, self._root])
        files = _inputs(subtree(tree, self._root))
        self._members = [posixpath.dirname(p) for p in files if p.endswith("package.json")]
        names = (
            json_at(files, posixpath.join(m, "package.json")).get("name") for m in self._members
        )
        self.packages = [name for name in names if isinstance(name, str) and is_safe(name)]
        facts = run_tool(["node", "-p", "process.version + ' ' + process.execPath"], Path("/"))
        version, _, path = facts.strip().partition(" ")
        is_locked = files.keys() & {*_NPM_LOCKS, _PNPM_LOCK}
        month = f"{spec.as_of:%Y-%m}" if spec.as_of and not is_locked else None
        key = ["javascript", version, {path: blob.id for path, blob in files.items()}, month]
        self.programs = [Path(path).parent]
        npm = partial(_run_npm, host.installer, self.programs)
        self._installed = host.environments.folder(
            key, lambda folder: _install(files, spec.as_of, folder, npm)
        )
        self.read = [self._installed, *self.programs, *Path(path).parents[1].glob("lib")]

    def populate(self, scratch: Scratch) -> None:
        for member in self._members:
            modules = self._installed / member / "node_modules"
            target = scratch.host / "tree" / self._root / member / "node_modules"
            # An agent's edit may have put a link on the path, and we must not write through it.
            if modules.is_dir() and target.resolve() == target and target.parent.is_dir():
                self._link(modules, target, scratch)

    def _link(self, modules: Path, target: Path, scratch: Scratch) -> None:
        """Link package by package, so that tools can write their caches beside them."""
        if os.path.lexists(target):
            return
        target.mkdir()
        for entry in modules.iterdir():
            if entry.name.startswith("@"):
                self._link(entry, target / entry.name, scratch)
                continue
            real = entry.resolve()
            if real.is_relative_to(self._installed):
                place = real.relative_to(self._installed)
                if "node_modules" not in place.parts:  # one of the repository's own packages
                    real = scratch.inside / "tree" / self._root / place
            (target / entry.name).symlink_to(real)

    def variables(self, scratch: Scratch) -> dict[str, str]:
        bins = (scratch.inside / "tree" / folder / "node_modules/.bin" for folder in self._folders)
        return {"PATH": os.pathsep.join(map(str, bins)), "CI": "true", "NO_COLOR": "1"}


def _workspace_root(tree: Tree, folder: str) -> str:
    for above in ["", *parents(folder)]:
        manifest = json_at(tree, posixpath.join(above, "package.json"))
        if "workspaces" in manifest or posixpath.join(above, "pnpm-workspace.yaml") in tree:
            return above
    return folder


def _inputs(tree: Tree) -> Tree:
    """Only what installing depends on, so that many commits share one installation."""
    files = {p: blob for p, blob in tree.items() if p in _INPUTS or p.startswith("patches/")}
    is_workspace = "workspaces" in json_at(tree, "package.json") or "pnpm-workspace.yaml" in tree
    for path in tree:
        if path == "package.json" or (is_workspace and _is_member(path, tree)):
            manifest = {
                key: value
                for key, value in json_at(tree, path).items()
                if _FIELD.fullmatch(key) or (key == "version" and is_workspace)
            }
            files[path] = Blob.of(json.dumps(manifest, sort_keys=True).encode())
    return files


def _is_member(path: str, tree: Tree) -> bool:
    """Whether `path` is the manifest of a workspace's package, and not of a test's fixture."""
    folder, name = posixpath.split(path)
    return name == "package.json" and project_folder(f"{folder}/index.js", tree) == folder


def _run_npm(installer: Installer, node: list[Path], folder: Path, argv: list[str]) -> None:
    """Even with --ignore-scripts, a git dependency or the project's `.npmrc` can run a command."""
    chosen = (os.environ.get(name) for name in ("NPM_CONFIG_USERCONFIG", "npm_config_userconfig"))
    settings = users_file(*chosen, Path.home() / ".npmrc")
    tokens = os.environ.keys() & re.findall(r"(?a)\$\{([A-Za-z_]\w*)", settings)
    env = {name: os.environ[name] for name in tokens} | {"npm_config_cache": str(_downloads())}
    home = {".npmrc": settings}
    installer.run(argv, folder, env=env, home=home, write=[_downloads()], first_on_path=node)


def _downloads() -> Path:
    """Never the user's own cache, since a script could write to it."""
    return cache_dir() / "npm"


def _install(
    files: Tree, as_of: date | None, folder: Path, run: Callable[[Path, list[str]], None]
) -> None:
    """Install from the lock file, or else the versions of the commit's date, or else today's."""
    if "package.json" not in files:
        return
    write_tree(files, folder)
    attempts = []
    if files.keys() & _NPM_LOCKS:
        attempts.append(["npm", "ci", *_NPM_OPTIONS])
    elif _PNPM_LOCK in files:
        lock = re.search(r"lockfileVersion: '?(\d+)", files[_PNPM_LOCK].text())
        pnpm = f"pnpm@{_PNPM_FOR_LOCK.get(lock[1] if lock else '', '10')}"
        options = ["--frozen-lockfile", "--ignore-scripts", f"--store-dir={_downloads()}/pnpm"]
        attempts.append(["npx", "--yes", pnpm, "install", *options])
    if as_of:
        # The month's first day serves all of its commits, unless one needs something newer.
        for day in (as_of.replace(day=1), as_of + timedelta(1)):
            attempts.append(["npm", "install", *_NPM_OPTIONS, f"--before={day}"])
    try:
        for attempt in attempts:
            with suppress(SetupError):
                run(folder, attempt)
                return
        run(folder, ["npm", "install", *_NPM_OPTIONS])
    finally:
        (folder / ".npmrc").unlink(missing_ok=True)  # it may hold a token
