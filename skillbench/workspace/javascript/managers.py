"""npm, pnpm, Yarn and Bun: which one a project uses, in which version, and how to call it."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path
from typing import ClassVar

from miners.manifests import require_sound, table
from skillbench.storage import cache_dir
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.installer import users_file
from skillbench.workspace.host import Host
from skillbench.workspace.javascript import node
from skillbench.workspace.javascript.node import Node
from skillbench.workspace.javascript.packages import LOCKS, PNPM_WORKSPACE, Workspace

log = logging.getLogger(__name__)

# With no version named, the format of the lock file decides. Later formats get the last one.
_PNPM_FOR_LOCK = {"5": "7", "6": "8", "": "10"}
_BERRY_FOR_LOCK = {"4": "2", "5": "3", "6": "3", "": "4"}
_VERSION = re.compile(r"[\d^~<>=][\w.^~<>=|* -]*")
_NOT_PNP = re.compile(r"(?m)^nodeLinker:\W*(node-modules|pnpm)")
# Failures that a less exact way to install may get past.
_UNRESOLVED = re.compile(
    r"ERESOLVE|ETARGET|ENOVERSIONS|EUSAGE|OUTDATED_LOCKFILE|CONFIG_MISMATCH|lockfile is frozen"
)
# Yarn's lines of progress and its warnings. The later ones are known by their codes.
_PROGRESS = re.compile(
    r"^(yarn install v|\[\d/\d\] |info |warning |\S+ YN00(00|02|04|07|13|32|60|61|68|76|85|86):).*",
    re.MULTILINE,
)
_SCRIPT_FAILED = "A package's install script failed, so tests that need its work will too. %s"
_UNCHECKED = (
    "pnpm checks each locked package, for every platform, against the project's supply-chain "
    "policy. If your registry only lacks some of them and you trust the lock file, set "
    "pnpm_config_trust_lockfile=true to skip that."
)
_USERS_VARIABLE = re.compile(r"(?ai)(YARN|PNPM_CONFIG|BUN_CONFIG)_\w+")
# These packages would download a browser into a home folder that is then thrown away.
_NO_BROWSERS = {
    "CYPRESS_INSTALL_BINARY": "0",
    "PUPPETEER_SKIP_DOWNLOAD": "true",
    "PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD": "1",
}


@dataclass(frozen=True)
class Manager:
    """This class is npm, and the others override what they do differently."""

    version: str = ""  # or a range; none is whichever npm comes with Node
    name: ClassVar[str] = "npm"
    needs: ClassVar[Sequence[str]] = ()  # files that it can't run a script without

    @property
    def sources(self) -> list[str]:
        """The packages in the npm registry that provide it, best first."""
        return [f"{self.name}@{self.version}"] if self.version else []

    def variables(self, root: Path) -> dict[str, str]:
        """For every command, in an installation or in a tree. `root` is the workspace's."""
        return {"npm_config_update_notifier": "false"}

    def installs(self, is_locked: bool, as_of: date | None) -> Iterator[str]:
        """Commands that install, from the most exact to the least. Most leave scripts for later."""
        ways = ["ci"] if is_locked else []
        if as_of:
            # The month's first day serves all of its commits, unless one needs something newer.
            ways += (f"install --before={d}" for d in (as_of.replace(day=1), as_of + timedelta(1)))
        for way in [*ways, "install"]:
            command = f"npm {way} --ignore-scripts --no-audit --no-fund --include=dev"
            yield from (command, f"{command} --legacy-peer-deps")

    def rebuilds(self, names: Sequence[str]) -> list[str]:
        """Commands that run these packages' install scripts, if the project's settings allow."""
        return [f"npm rebuild {name}" for name in names]

    def require_sound_lock(self, workspace: Workspace) -> None:
        """Managers pass over a lock that they can't read, and install other versions."""
        require_sound(workspace.tree, self.locks(workspace))

    def locks(self, workspace: Workspace) -> list[str]:
        own = (name for name, manager in LOCKS.items() if manager == self.name)
        return list(map(workspace.path, filter(workspace.has, own)))


class Pnpm(Manager):
    name = "pnpm"

    def variables(self, root: Path) -> dict[str, str]:
        settings = {
            "verify_deps_before_run": "false",  # or it would install again in each tree
            "manage_package_manager_versions": "false",  # this is the version that was asked for
            "pm_on_fail": "ignore",  # the same, since pnpm 11
            "update_notifier": "false",
        }
        return {f"{tool}_config_{k}": v for k, v in settings.items() for tool in ("npm", "pnpm")}

    def installs(self, is_locked: bool, as_of: date | None) -> Iterator[str]:
        for lock in ["--frozen-lockfile"] * is_locked + ["--no-frozen-lockfile"]:
            yield f"pnpm install {lock} --ignore-scripts --config.engine-strict=false"

    def rebuilds(self, names: Sequence[str]) -> list[str]:
        return [f"pnpm rebuild --recursive {name}" for name in names]


class Yarn(Manager):
    name = "yarn"

    def variables(self, root: Path) -> dict[str, str]:
        return {"YARN_IGNORE_ENGINES": "true", "YARN_DISABLE_SELF_UPDATE_CHECK": "true"}

    def installs(self, is_locked: bool, as_of: date | None) -> Iterator[str]:
        command = "yarn install --non-interactive --production=false"
        yield from (command, f"{command} --ignore-scripts")

    def rebuilds(self, names: Sequence[str]) -> list[str]:
        return []  # it can run scripts only as it installs

    def require_sound_lock(self, workspace: Workspace) -> None:
        """Its lock has a format of its own, and it stops at a fault, naming the file."""


@dataclass(frozen=True)
class Berry(Manager):
    """Yarn 2 and later."""

    is_pnp: bool = False  # whether the project uses Plug'n'Play
    name: ClassVar[str] = "yarn"
    needs: ClassVar[Sequence[str]] = ("yarn.lock",)

    @property
    def _major(self) -> int:
        return node.oldest_allowed(self.version)[0][0]

    @property
    def sources(self) -> list[str]:
        versions = [self.version, self._major]  # a few releases are not in the registry
        return [f"@yarnpkg/cli-dist@{version}" for version in versions]

    def variables(self, root: Path) -> dict[str, str]:
        # Plug'n'Play refuses an import of a dependency's dependency, so those stay out of reach.
        strict = {"YARN_NM_HOISTING_LIMITS": "dependencies"} if self.is_pnp else {}
        return strict | {
            # Plug'n'Play's map of packages holds only in the folder where it was made.
            "YARN_NODE_LINKER": "node-modules",
            "YARN_INSTALL_STATE_PATH": str(root / "node_modules/.install-state.gz"),
            "YARN_ENABLE_GLOBAL_CACHE": "true",
            "YARN_ENABLE_IMMUTABLE_INSTALLS": "false",
            "YARN_ENABLE_NETWORK": "true",  # a cache that the project commits is not used
            "YARN_ENABLE_TELEMETRY": "false",
        }

    def installs(self, is_locked: bool, as_of: date | None) -> Iterator[str]:
        yield "yarn install " + ("--skip-builds" if self._major == 2 else "--mode=skip-build")

    def rebuilds(self, names: Sequence[str]) -> list[str]:
        return ["yarn rebuild"]

    def require_sound_lock(self, workspace: Workspace) -> None:
        for path in self.locks(workspace):
            require_sound(workspace.tree, [path], "yaml")


class Bun(Manager):
    name = "bun"

    def installs(self, is_locked: bool, as_of: date | None) -> Iterator[str]:
        for lock in [" --frozen-lockfile"] * is_locked + [""]:
            yield f"bun install --ignore-scripts{lock}"

    def rebuilds(self, names: Sequence[str]) -> list[str]:
        return ["bun install --force"]

    def require_sound_lock(self, workspace: Workspace) -> None:
        """Its lock has a format of its own, and with --frozen-lockfile it stops at a fault."""


def manager_of(workspace: Workspace) -> Manager:
    """The one that package.json names, or else the one whose files are there."""
    manifest = workspace.manifest
    name, _, version = str(manifest.get("packageManager", "")).partition("@")
    if not name:
        declared = table(manifest, "devEngines", "packageManager")
        name, version = str(declared.get("name")), str(declared.get("version"))
    if name not in LOCKS.values():
        signs = {PNPM_WORKSPACE: "pnpm", ".yarnrc.yml": "yarn", **LOCKS}
        name = next((signs[file] for file in signs if workspace.has(file)), "npm")
        version = str(table(manifest, "volta").get(name, ""))
    version = version.partition("+")[0]
    version = version if _VERSION.fullmatch(version) else ""
    if name == "pnpm":
        usual = _for_lock(workspace.text("pnpm-lock.yaml"), "lockfileVersion", _PNPM_FOR_LOCK)
        allowed = str(table(manifest, "engines").get("pnpm", ""))  # which pnpm insists on
        if _VERSION.fullmatch(allowed) and not version:
            major = max(node.oldest_allowed(allowed))[0]
            usual = str(max(major, int(usual))) if re.fullmatch(r">=?[ \d.]+", allowed) else allowed
        return Pnpm(version or usual)
    if name == "yarn":
        lock = workspace.text("yarn.lock")
        if not version and ("\n__metadata:" in f"\n{lock}" or workspace.has(".yarnrc.yml")):
            version = _for_lock(lock, r"__metadata:\s+version", _BERRY_FOR_LOCK)
        if node.oldest_allowed(version)[0][0] <= 1:
            return Yarn(version or "1")
        return Berry(version, is_pnp=not _NOT_PNP.search(workspace.text(".yarnrc.yml")))
    return Bun(version or "1") if name == "bun" else Manager(version)


def _for_lock(lock: str, key: str, versions: Mapping[str, str]) -> str:
    found = re.search(rf"{key}: ['\"]?(\d+)", lock)
    return versions.get(found[1] if found else "", versions[""])


@dataclass(frozen=True)
class Toolchain:
    """A project's package manager and its Node, ready to run."""

    manager: Manager
    node: Node
    host: Host = field(repr=False)
    fetched: Path | None = None  # the manager's own folder

    @classmethod
    def of(cls, workspace: Workspace, host: Host) -> "Toolchain":
        wanted, manager = node.wanted_by(workspace), manager_of(workspace)
        plain = cls(Manager(), node.find(wanted, host), host)
        if not manager.sources:
            return plain
        folder = host.environments.folder(
            ["manager", manager.sources], lambda folder: plain._fetch(manager.sources, folder)
        )
        own = folder / "node_modules" / manager.sources[0].rpartition("@")[0] / "package.json"
        wanted.append(str(table(json.loads(own.read_bytes()), "engines").get("node", "")))
        return replace(plain, manager=manager, node=node.find(wanted, host), fetched=folder)

    @property
    def programs(self) -> list[Path]:
        own = [self.fetched / "node_modules/.bin"] if self.fetched else []
        return [*own, self.node.program.parent]

    @property
    def folders(self) -> list[Path]:
        return [*filter(None, [self.fetched]), *self.node.folders]

    def install(self, folder: Path, root: str, is_locked: bool, as_of: date | None) -> None:
        commands = list(self.manager.installs(is_locked, as_of))
        for command in commands:
            try:
                self.run(command, folder, root)
                return
            except SetupError as error:
                if command != commands[-1] and "Command failed.\nExit code" in error.output:
                    log.warning(_SCRIPT_FAILED, error)
                elif command == commands[-1] or not _UNRESOLVED.search(error.output):
                    is_unchecked = re.search(r"(?s)failed supply-chain.*FETCH_404", error.output)
                    policy = _UNCHECKED if is_unchecked else ""
                    said = f"{self.node.warning} {error} {policy}".strip()
                    raise SetupError(said, error.output) from error

    def rebuild(self, names: Sequence[str], folder: Path, root: str) -> None:
        """Many install scripts only download something that tests have no use for."""
        for command in self.manager.rebuilds(names) if names else []:
            try:
                self.run(command, folder, root)
            except SetupError as error:
                log.warning(_SCRIPT_FAILED, error)

    def run(self, command: str, folder: Path, root: str = "") -> None:
        """Even with no scripts, a git dependency or the project's `.npmrc` can run a command."""
        home = _users_settings()
        named = re.findall(r"(?a)\$\{([A-Za-z_]\w*)", "\n".join(home.values()))
        env = {k: v for k, v in os.environ.items() if k in named or _USERS_VARIABLE.fullmatch(k)}
        env |= _NO_BROWSERS | self._caches() | self.manager.variables(folder / root)
        prefix = self.node.program.parents[1]
        if (prefix / "include/node/node.h").exists():  # which saves node-gyp a download
            env["npm_config_nodedir"] = str(prefix)
        self.host.installer.run(
            command.split(),
            folder / root,
            env=env,
            home=home,
            read=self.folders,
            write=[folder, _downloads()],
            first_on_path=self.programs,
            noise=_PROGRESS,
        )

    def _caches(self) -> dict[str, str]:
        names = ["npm_config_cache", "XDG_CACHE_HOME", "BUN_INSTALL_CACHE_DIR"]
        names += ["YARN_GLOBAL_FOLDER", "YARN_CACHE_FOLDER"]
        if self.manager.name == "pnpm":
            names += ["npm_config_store_dir", "pnpm_config_store_dir"]
        return {name: str(_downloads() / name.lower()) for name in names}

    def _fetch(self, sources: list[str], folder: Path) -> None:
        for source in sources:
            name, _, version = source.rpartition("@")
            manifest = {"dependencies": {name: version}, "allowScripts": {name: True}}
            (folder / "package.json").write_text(json.dumps(manifest))
            try:
                self.run("npm install --no-audit --no-fund --no-engine-strict", folder)
                return
            except SetupError as error:
                if source == sources[-1]:
                    raise SetupError(f"{sources[0]} can't be had: {error}", error.output) from error


def _users_settings() -> dict[str, str]:
    """The files that lead the user's managers to a registry, by their place in a home folder."""
    home = Path.home()
    chosen = (os.environ.get(name) for name in ("NPM_CONFIG_USERCONFIG", "npm_config_userconfig"))
    files = {".npmrc": users_file(*chosen, home / ".npmrc")}
    pnpm = "Library/Preferences/pnpm" if sys.platform == "darwin" else ".config/pnpm"
    names = [".yarnrc", ".yarnrc.yml", ".bunfig.toml"]
    names += (f"{pnpm}/{name}" for name in ("rc", "config.yaml", "auth.ini"))
    return files | {name: users_file(home / name) for name in names}


def _downloads() -> Path:
    """Never the user's own cache, since a script could write to it."""
    return cache_dir() / "npm"
