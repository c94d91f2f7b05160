"""A crate's dependencies, vendored and compiled once."""

import posixpath
import re
import shlex
import shutil
from pathlib import Path

import tomli_w

from miners.manifests import toml_at
from miners.tree import SYMLINK, Blob, Tree
from skillbench.workspace.environments.base import BUILD, BuildStep, Environment, files_under
from skillbench.workspace.environments.cache import run_tool
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.temporary import temporary_folder
from skillbench.workspace.trees import write_tree

_MANIFESTS = ("Cargo.toml", "Cargo.lock", "rust-toolchain", "rust-toolchain.toml")


class RustEnvironment(Environment):
    def __init__(self, spec: EnvironmentSpec, tree: Tree, host: Host) -> None:
        manifests = {p: blob.id for p, blob in tree.items() if posixpath.basename(p) in _MANIFESTS}
        key = ["rust", run_tool(["rustc", "--version"], Path("/")), spec.folder, manifests]
        self._folder = host.environments.folder(
            key, lambda folder: _vendor(tree, spec.folder, folder)
        )
        sysroot = Path((self._folder / "sysroot").read_text())
        self.read, self.programs = [self._folder, sysroot], [sysroot / "bin"]
        # The project's own crates are cleaned, or an agent could find the true fix in the build.
        names = {str(toml_at(tree, path, "package").get("name", "")) for path in manifests}
        cleaning = (f"cargo clean --package {shlex.quote(name)}" for name in sorted(names - {""}))
        self.build_step = BuildStep(key, "\n".join(["cargo test --no-run", *cleaning, "true"]))

    def generated(self, tree: Tree) -> Tree:
        return files_under(self._folder / "locks")

    def populate(self, scratch: Scratch) -> None:
        super().populate(scratch)
        (scratch.host / "home/.cargo").mkdir()
        shutil.copy(self._folder / "config.toml", scratch.host / "home/.cargo")

    def variables(self, scratch: Scratch) -> dict[str, str]:
        return {
            "CARGO_TARGET_DIR": str(scratch.inside / BUILD),
            "CARGO_NET_OFFLINE": "true",
            "CARGO_INCREMENTAL": "0",
            "CARGO_PROFILE_DEV_DEBUG": "0",
            "CARGO_PROFILE_TEST_DEBUG": "0",
        }


def _vendor(tree: Tree, project: str, folder: Path) -> None:
    """Download the dependencies, and keep any lock file that cargo had to write."""
    with temporary_folder() as copy:
        write_tree(_without_commands(tree), copy)
        vendor = ["cargo", "vendor", "--respect-source-config", str(folder / "vendor")]
        (folder / "config.toml").write_text(run_tool(vendor, copy / project))
        sysroot = run_tool(["rustc", "--print=sysroot"], copy / project)
        (folder / "sysroot").write_text(sysroot.strip())
        locks = files_under(copy, "Cargo.lock")
        write_tree({path: locks[path] for path in locks.keys() - tree.keys()}, folder / "locks")


def _without_commands(tree: Tree) -> Tree:
    """Downloading runs no build script, but cargo's and rustup's settings can name programs."""
    kept = {}
    for path, blob in tree.items():
        *folders, name = path.lower().split("/")
        if folders[-1:] == [".cargo"] and name in ("config", "config.toml"):
            settings = {table: toml_at(tree, path, table) for table in ("source", "patch")}
            settings["registries"] = {
                registry: {"index": str(toml_at(tree, path, "registries", registry).get("index"))}
                for registry in toml_at(tree, path, "registries")
            }
            kept[path] = Blob.of(tomli_w.dumps(settings).encode())
        elif name in ("rust-toolchain", "rust-toolchain.toml"):
            channel = str(toml_at(tree, path, "toolchain").get("channel", blob.text().strip()))
            if re.fullmatch(r"\w[\w.-]*", channel) and blob.mode != SYMLINK:
                kept[path] = Blob.of(tomli_w.dumps({"toolchain": {"channel": channel}}).encode())
        elif name != ".cargo":  # a link, which could lead to any settings
            kept[path] = blob
    return kept
