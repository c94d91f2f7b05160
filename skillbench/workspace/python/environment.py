"""A Python environment that holds a project's dependencies, but not the project."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from miners.tree import Tree, subtree
from skillbench.workspace.environments.base import Environment, files_under
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.python import django, installed, interpreters, uv
from skillbench.workspace.python.bytecode import BytecodeCompiler
from skillbench.workspace.python.interpreters import Interpreter
from skillbench.workspace.python.packages import LocalPackages
from skillbench.workspace.python.sources import Sources
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import contents, write_tree


class PythonEnvironment(Environment):
    def __init__(self, spec: EnvironmentSpec, tree: Tree, host: Host) -> None:
        local = LocalPackages.read(tree, spec.folder)
        self._projects, self._version = local.projects, spec.project_version or "0"
        self._interpreter = interpreter = _interpreter_for(spec, local, host)
        self._own_names = {project.top_level(p) for project in self._projects for p in tree}
        self.packages = [name for project in self._projects for name in project.packages]
        self.read = interpreter.folders([Path.home(), host.repository])
        opened = interpreters.copies_under(host.opened_to_agents, self.packages)
        self.hidden = [*interpreter.copies_of(self.packages), *opened]
        self.programs = [interpreter.python.parent]
        self._django = (
            django.variables(spec.django, subtree(tree, spec.folder)) if spec.django else {}
        )
        self._is_pytest = spec.runner == "pytest"
        private = [host.repository, *self.hidden]
        self._compiler = BytecodeCompiler(
            interpreter.python, self.read, private, host.sandbox, host.bytecode
        )
        if spec.build:
            self.build_step = installed.wheel_build(local.main, tree, interpreter.python)

    def generated(self, tree: Tree) -> Tree:
        files = dict(installed.compiled_catalogs(tree))
        for project in self._projects:
            files |= installed.version_file(project, project.version or self._version)
        if self.build_output:
            files |= files_under(self.build_output)
        return files

    def populate(self, scratch: Scratch) -> None:
        support = scratch.host / "support"
        for project in self._projects:
            write_tree(installed.metadata(project, project.version or self._version), support)
            write_tree(installed.scripts(project, self._interpreter.python), support)
        if self._django:
            write_tree(django.plugin(), support)

    @contextmanager
    def caching(self, scratch: Scratch, tree: Tree, test_files: Sequence[str]) -> Iterator[None]:
        bundle = self._compiler.bundle(tree, test_files) if self._is_pytest else b""
        (scratch.host / "support" / "bytecode").write_bytes(bundle)
        yield
        self._compiler.note_imports(scratch, tree)

    def variables(self, scratch: Scratch) -> dict[str, str]:
        support = scratch.inside / "support"
        roots = [scratch.inside / "tree" / root for p in self._projects for root in p.roots]
        return {
            "PATH": str(support / "bin"),
            "PYTHONPATH": os.pathsep.join(map(str, [*roots, support])),
            "PYTHONHASHSEED": "0",
            "PYTHONNOUSERSITE": "1",
            "SETUPTOOLS_SCM_PRETEND_VERSION": self._version,
            "SKILLBENCH_PYTHON": str(self._interpreter.python),
            **self._django,
        }

    def shadows(self, path: str) -> bool:
        names = {project.top_level(path) for project in self._projects} - self._own_names
        taken = self._interpreter.modules | sys.stdlib_module_names
        return any(name in taken or str(name).startswith("_skillbench") for name in names)


def _interpreter_for(spec: EnvironmentSpec, local: LocalPackages, host: Host) -> Interpreter:
    request = host.settings.python or spec.python
    if request is None:
        raise SetupError("This task names no Python. Set `python` under its `[environment]`.")
    base = interpreters.named(request, host.root)
    if base and base.is_ready:
        return base
    if not spec.requirements and spec.runner == "pytest":
        raise SetupError(
            "This task was mined in an environment of your own, so it lists no dependencies. "
            "Name that environment with --python, or run `skillbench mine --force`."
        )
    base = base or interpreters.find(request)
    return build(base, spec.requirements, spec.as_of, local.sources, host)


def build(
    base: Interpreter, pins: list[str], as_of: date | None, sources: Sources, host: Host
) -> Interpreter:
    """A virtual environment on `base` with exactly `pins`, from the cache if it is there."""
    used = sources.for_pins()
    # One version may be different code in another index. Most projects name none.
    origin = filter(
        None, [used.settings and repr(used.settings), used.options, contents(used.files)]
    )
    folder = host.environments.folder(
        ["python", str(base.python.resolve()), pins, *origin],
        lambda folder: uv_for(base, sources, host).create_environment(folder, pins, as_of),
    )
    return base.with_environment(folder)


def uv_for(base: Interpreter, sources: Sources, host: Host) -> uv.Uv:
    return uv.Uv(host.installer, base.python, base.folders([Path.home(), host.repository]), sources)
