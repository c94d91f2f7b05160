"""A crate's dependencies, vendored and compiled once."""

import posixpath
import shlex
import shutil
import tempfile
from pathlib import Path

from miners.manifests import toml_at
from miners.tree import Blob, Tree
from skillbench.workspace.environments.base import BUILD, Environment, Recipe
from skillbench.workspace.environments.cache import EnvironmentCache, call
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import write_tree

_MANIFESTS = ("Cargo.toml", "Cargo.lock", "rust-toolchain", "rust-toolchain.toml")


class RustEnvironment(Environment):
    def __init__(self, spec: EnvironmentSpec, tree: Tree, environments: EnvironmentCache) -> None:
        manifests = {p: blob.id for p, blob in tree.items() if posixpath.basename(p) in _MANIFESTS}
        key = ["rust", call(["rustc", "--version"], Path("/")), spec.folder, manifests]
        self._folder = environments.folder(key, lambda folder: _vendor(tree, spec.folder, folder))
        sysroot = Path((self._folder / "sysroot").read_text())
        self.read, self.programs = [self._folder, sysroot], [sysroot / "bin"]
        # The project's own crates are cleaned away: the compiled fix must not be lying about.
        names = {str(toml_at(tree, path, "package").get("name", "")) for path in manifests}
        cleaning = (f"cargo clean --package {shlex.quote(name)}" for name in sorted(names - {""}))
        self.recipe = Recipe(key, "\n".join(["cargo test --no-run", *cleaning, "true"]))

    def generated(self, tree: Tree) -> Tree:
        locks = self._folder / "locks"
        found = locks.rglob("Cargo.lock")
        return {path.relative_to(locks).as_posix(): Blob.of(path.read_bytes()) for path in found}

    def furnish(self, scratch: Scratch) -> None:
        super().furnish(scratch)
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
    with tempfile.TemporaryDirectory(prefix="skillbench-") as name:
        copy = Path(name).resolve()
        write_tree(tree, copy)
        vendor = ["cargo", "vendor", "--respect-source-config", str(folder / "vendor")]
        (folder / "config.toml").write_text(call(vendor, copy / project))
        (folder / "sysroot").write_text(call(["rustc", "--print=sysroot"], copy / project).strip())
        locks = {p.relative_to(copy).as_posix(): p for p in copy.rglob("Cargo.lock")}
        made = {
            path: Blob.of(file.read_bytes()) for path, file in locks.items() if path not in tree
        }
        write_tree(made, folder / "locks")
