"""A JavaScript project's packages, installed once by its own manager and linked into each tree."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from miners.manifests import BrokenFile
from miners.tree import Blob, Tree, upwards
from skillbench.storage import digest
from skillbench.workspace.environments.base import Environment
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.javascript import building, modules
from skillbench.workspace.javascript.managers import Toolchain
from skillbench.workspace.javascript.packages import SETTINGS, Workspace, roots_above
from skillbench.workspace.javascript.scripts import steps_of
from skillbench.workspace.process import Finished
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import contents, ignored_by_git, write_tree

_PROJECT, _ENTRIES = "project", "entries.json"  # in an installation's folder


class JavaScriptEnvironment(Environment):
    def __init__(self, spec: EnvironmentSpec, tree: Tree, host: Host) -> None:
        self._spec, self._solved, self._host = spec, tree, host
        workspaces = [Workspace.at(tree, root) for root in roots_above(tree, spec.folder)]
        try:
            self._installations = [_Installation.of(w, spec.as_of, host) for w in workspaces]
        except BrokenFile as error:
            raise SetupError(str(error)) from error
        self._root, self._tools = workspaces[0].root, self._installations[0].tools
        self.node = self._tools.node
        self.packages = [name for workspace in workspaces for name in workspace.folders]
        self.programs = self._tools.programs
        self.read = [*(each.folder for each in self._installations), *self._tools.folders]

    def generated(self, tree: Tree) -> Tree:
        return {path: blob for each in self._installations for path, blob in each.new_lock.items()}

    def populate(self, scratch: Scratch) -> None:
        for each in self._installations:
            modules.populate(scratch.host / "tree", each.folder / _PROJECT, each.entries)

    def variables(self, scratch: Scratch) -> dict[str, str]:
        tree, folder = scratch.inside / "tree", self._spec.folder
        above = upwards(folder)
        path = os.pathsep.join(str(tree / place / "node_modules/.bin") for place in above)
        own = self._tools.manager.variables(tree / self._root)
        return own | {"PATH": path, "CI": "true", "NO_COLOR": "1"}

    def build(
        self, scratch: Scratch, tree: Tree, run: Callable[[str], Finished]
    ) -> Finished | None:
        if not isinstance(self._spec.build, str):
            return None
        script = building.script(self._spec.build, self._spec.folder)
        settings = self._host.settings
        if settings.setup or settings.reaches_out:  # then more than the tree may go into it
            return run(script)
        key = digest(contents(tree), script, settings.model_dump_json()), *self.read, scratch.inside
        has_git = (scratch.host / "tree/.git").exists()
        return building.build(scratch.host / "tree", (key, has_git), partial(run, script))

    def shadows(self, path: str) -> bool:
        """What an agent's own build left could make ours skip its work, so it is left out."""
        is_new = bool(self._spec.build) and path not in self._solved
        return is_new and bool(ignored_by_git([path], self._solved))


@dataclass(frozen=True)
class _Installation:
    tools: Toolchain
    folder: Path
    entries: list[modules.Entry]
    new_lock: Tree  # for a project that commits none, if its manager runs no script without one

    @classmethod
    def of(cls, workspace: Workspace, as_of: date | None, host: Host) -> "_Installation":
        workspace.require_sound()
        tools, files = Toolchain.of(workspace, host), workspace.inputs()
        month = f"{as_of:%Y-%m}" if as_of and not tools.manager.locks(workspace) else None
        versions = [tools.node.version, repr(tools.manager)]
        key = ["javascript", versions, contents(files), workspace.root, month, _patching(workspace)]
        folder = host.environments.folder(key, partial(_install, workspace, tools, as_of))
        needed = [workspace.path(name) for name in tools.manager.needs if not workspace.has(name)]
        lock = {path: Blob.of(plain_file(folder / _PROJECT / path)) for path in needed}
        return cls(tools, folder, json.loads((folder / _ENTRIES).read_bytes()), lock)


def _install(workspace: Workspace, tools: Toolchain, as_of: date | None, folder: Path) -> None:
    project, root, manager = folder / _PROJECT, workspace.root, tools.manager
    entries = []
    if workspace.packages:
        manager.require_sound_lock(workspace)
        write_tree(workspace.inputs(), project)
        tools.install(project, root, bool(manager.locks(workspace)), as_of)
        tools.rebuild(
            modules.Modules.read(project, workspace.packages).with_scripts(), project, root
        )
        if _patching(workspace) and (project / root / "node_modules/patch-package").exists():
            tools.run("node node_modules/patch-package/index.js", project, root)
        entries = modules.Modules.read(project, workspace.packages).entries()
        for name in SETTINGS:
            (project / root / name).unlink(missing_ok=True)  # it may hold a token
    (folder / _ENTRIES).write_text(json.dumps(entries))


def _patching(workspace: Workspace) -> bool:
    """Of the project's own install scripts, this alone changes what is installed."""
    steps = (s for name in ("postinstall", "prepare") for s in steps_of(workspace.manifest, name))
    return any("patch-package" in step.text for step in steps)
