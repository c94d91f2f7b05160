"""A Go module's dependencies, downloaded and compiled once."""

import posixpath
from pathlib import Path

from miners.tree import Tree
from skillbench.workspace.environments.base import BUILD, BuildStep, Environment
from skillbench.workspace.environments.cache import run_tool
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import write_tree

_MANIFESTS = ("go.mod", "go.sum", "go.work", "go.work.sum")
# Never the project's own packages, or an agent could find the true fix in the build cache.
_COMPILE_DEPENDENCIES = (
    "go list -deps -test -e -f "
    "'{{if or .Standard (and .Module (not .Module.Main) (not .Module.Replace))}}"
    "{{.ImportPath}}{{end}}' ./... | grep -v ' ' | xargs go build || true"
)


class GoEnvironment(Environment):
    def __init__(self, spec: EnvironmentSpec, tree: Tree, host: Host) -> None:
        files = {p: blob for p, blob in tree.items() if posixpath.basename(p) in _MANIFESTS}
        is_vendored = posixpath.join(spec.folder, "vendor/modules.txt") in tree

        def download(folder: Path) -> None:
            write_tree(files, folder / "manifests")
            project = folder / "manifests" / spec.folder
            project.mkdir(parents=True, exist_ok=True)
            env = {"GOMODCACHE": str(folder / "modules"), "GOFLAGS": "-modcacherw"}
            if not is_vendored:
                run_tool(["go", "mod", "download"], project, env)
            (folder / "root").write_text(run_tool(["go", "env", "GOROOT"], project, env).strip())

        version = run_tool(["go", "version"], Path("/"))
        key = ["go", version, spec.folder, is_vendored, {p: blob.id for p, blob in files.items()}]
        self._folder = host.environments.folder(key, download)
        self._root = Path((self._folder / "root").read_text())
        self.read, self.programs = [self._folder, self._root], [self._root / "bin"]
        self.build_step = BuildStep(key, _COMPILE_DEPENDENCIES)

    def variables(self, scratch: Scratch) -> dict[str, str]:
        return {
            "GOROOT": str(self._root),
            "GOMODCACHE": str(self._folder / "modules"),
            "GOCACHE": str(scratch.inside / BUILD),
            "GOFLAGS": "-buildvcs=false",
            "GOPROXY": "off",
            "GOTOOLCHAIN": "local",
        }
