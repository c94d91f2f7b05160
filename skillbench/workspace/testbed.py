"""Run a project's tests, or any command, on a fresh copy of a tree."""

import json
import os
import shlex
import stat
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from miners.manifests import table
from miners.tree import EXECUTABLE, Blob, Tree, is_safe
from skillbench.config import Access, TestSettings
from skillbench.storage import MB
from skillbench.workspace.environment import Environment, EnvironmentSpec
from skillbench.workspace.process import Finished
from skillbench.workspace.project import Project
from skillbench.workspace.report import Report, repeatable
from skillbench.workspace.sandbox import SYSTEM_PATH, Sandbox, Scratch
from skillbench.workspace.trees import write_tree

MAX_REPORT_BYTES = 256 * MB

_PLUGIN = "_skillbench_plugin"
_OPTIONS = ["-p", _PLUGIN, "-p", "no:randomly", "--rootdir=.", "--maxfail=0"]
_OPTIONS += ["--continue-on-collection-errors", "--tb=short", "--color=no", "-q"]


@dataclass(frozen=True)
class Selection:
    """Which tests to run. The default is the whole suite."""

    files: tuple[str, ...] = ()
    only: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()

    @classmethod
    def of(cls, test_ids: Collection[str]) -> "Selection":
        return cls(files_of(test_ids), only=frozenset(test_ids))


def files_of(test_ids: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted({test_id.partition("::")[0] for test_id in test_ids}))


@dataclass(frozen=True)
class Testbed:
    """One project, its environment and the sandbox."""

    __test__ = False

    project: Project
    spec: EnvironmentSpec
    environment: Environment
    sandbox: Sandbox
    settings: TestSettings
    repository: Path

    def patience(self, normal_seconds: float) -> float:
        """How long to wait for tests that take `normal_seconds` when all is well."""
        return min(max(self.settings.timeout, 2 * normal_seconds), 20 + 10 * normal_seconds)

    def test(
        self, tree: Tree, selection: Selection, timeout: float | None = None, restarts: int = 0
    ) -> Report:
        """Run tests. After one hangs or crashes pytest, go on with the rest `restarts` times."""
        report = self._test_once(tree, selection, timeout)
        if restarts == 0 or report.interrupted is None:
            return report
        remaining = Selection(selection.files, selection.only, selection.skip | report.seen)
        rest = self.test(tree, remaining, timeout, restarts - 1)
        rest.passed |= report.passed
        rest.skipped |= report.skipped
        rest.failed |= report.failed
        return rest

    @contextmanager
    def prepared(self, tree: Tree) -> Iterator[Scratch]:
        """A new copy of `tree` each time, so no bytecode or state survives from another run."""
        version = self.spec.project_version
        with self.sandbox.scratch() as scratch:
            write_tree(self.built(tree), scratch.host / "tree")
            write_tree(self.project.metadata(version), scratch.host / "support")
            write_tree(self._scripts(), scratch.host / "support" / "bin")
            yield scratch

    def built(self, tree: Tree) -> Tree:
        return {**self.project.generated(self.spec.project_version), **tree}

    def run(
        self,
        argv: Sequence[str],
        scratch: Scratch,
        access: Access,
        env: Mapping[str, str],
        timeout: float | None = None,
    ) -> Finished:
        support = scratch.inside / "support"
        imports = [*(scratch.inside / "tree" / root for root in self.project.roots), support]
        variables = {
            "PATH": f"{support / 'bin'}:{self.environment.python.parent}:{SYSTEM_PATH}",
            "PYTHONPATH": os.pathsep.join(map(str, imports)),
            "PYTHONHASHSEED": "0",
            "PYTHONNOUSERSITE": "1",
        }
        return self.sandbox.run(
            argv,
            scratch,
            access,
            env=variables | dict(env),
            read=self.environment.folders([Path.home(), self.repository]),
            private=[self.repository, *self.environment.copies_of(self.project.packages)],
            timeout=timeout,
        )

    def shadows(self, path: str) -> bool:
        """Whether adding `path` would replace pytest, a dependency or a standard module."""
        taken = self.environment.modules | sys.stdlib_module_names | {_PLUGIN}
        return self.project.top_level(path) in taken

    def _test_once(self, tree: Tree, selection: Selection, timeout: float | None) -> Report:
        with self.prepared(tree) as scratch:
            request = {
                "report": str(scratch.inside / "io" / "report"),
                "tree": str(scratch.inside / "tree"),
                "packages": self.project.packages,
                "only": sorted(selection.only),
                "skip": sorted(selection.skip),
            }
            support = scratch.host / "support"
            (support / "request.json").write_text(json.dumps(request))
            plugin = Path(__file__).with_name("pytest_plugin.py").read_bytes()
            (support / f"{_PLUGIN}.py").write_bytes(plugin)
            default = f"{shlex.quote(str(self.environment.python))} -m pytest"
            command = self.settings.command or self.spec.test_cmd or default
            files = [f"./{file}" for file in selection.files]
            finished = self.run(
                ["/bin/sh", "-c", f'{command.strip()} "$@"', "sh", *_OPTIONS, *files],
                scratch,
                self.settings,
                {"SKILLBENCH_REQUEST": str(scratch.inside / "support" / "request.json")},
                timeout,
            )
            report = Report.parse(_report_lines(scratch.host / "io" / "report"))

        folders = {f"{scratch.inside}/tree/": "", f"{scratch.inside}/tmp": "/tmp"}
        folders |= {f"{scratch.inside}/tree": ".", str(scratch.inside): "/sandbox"}
        for texts in (report.failed, report.uncollected):
            texts.update({name: repeatable(text, folders) for name, text in texts.items()})
        report.output = repeatable(finished.output, folders)
        report.limit, report.seconds = finished.limit, finished.seconds
        return report

    def _scripts(self) -> Tree:
        """The project's console scripts, for tests that run it by name."""
        python = shlex.quote(str(self.environment.python))
        scripts = {}
        for name, target in table(self.project.entry_points, "console_scripts").items():
            module, _, function = str(target).partition(":")
            code = f"import sys, {module}; sys.argv[0] = {name!r}; sys.exit({module}.{function}())"
            if is_safe(name):
                script = f'#!/bin/sh\nexec {python} -c {shlex.quote(code)} "$@"\n'
                scripts[name] = Blob.of(script.encode(), EXECUTABLE)
        return scripts


def _report_lines(path: Path) -> list[str]:
    """The tests could have put anything at `path`, so only a plain file is read."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return []
        with path.open(encoding="ascii", errors="replace") as file:
            return file.readlines(MAX_REPORT_BYTES)
    except (FileNotFoundError, PermissionError):
        return []
