"""Run a project's tests, or any command, on a fresh copy of a tree."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from miners.tree import Tree, overlay, subtree
from skillbench.config import Access
from skillbench.text import one_line
from skillbench.workspace import services
from skillbench.workspace.environments.base import BUILD, Environment, Recipe
from skillbench.workspace.environments.cache import TIMEOUT, SetupError
from skillbench.workspace.environments.go import GoEnvironment
from skillbench.workspace.environments.javascript import JavaScriptEnvironment
from skillbench.workspace.environments.rust import RustEnvironment
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.process import Finished
from skillbench.workspace.python.environment import PythonEnvironment
from skillbench.workspace.report import Report, repeatable
from skillbench.workspace.runners.base import Job, Selection
from skillbench.workspace.runners.detection import RUNNERS
from skillbench.workspace.sandbox import SYSTEM_PATH, Scratch
from skillbench.workspace.trees import write_tree

RESTARTS = 3  # a bug may hang or crash the runner, and the remaining tests still count

_TOOLCHAINS = {"javascript": JavaScriptEnvironment, "go": GoEnvironment, "rust": RustEnvironment}


@dataclass(frozen=True)
class Testbed:
    """One project, its environment and the sandbox. Paths and ids start at the tree's root."""

    __test__ = False

    spec: EnvironmentSpec
    environment: Environment
    host: Host

    @classmethod
    def open(cls, spec: EnvironmentSpec, tree: Tree, host: Host) -> "Testbed":
        """`tree` is the one with the true change. The environment is built on first use."""
        environment = Environment()
        if spec.language == "python":
            environment = PythonEnvironment(spec, tree, host)
        elif spec.language in _TOOLCHAINS:
            environment = _TOOLCHAINS[spec.language](spec, tree, host.environments)
        testbed = cls(spec, environment, host)
        if recipe := environment.recipe:
            key = ["built", host.sandbox.name, recipe.key]
            environment.product = host.environments.folder(
                key, lambda f: testbed._build(recipe, tree, f)
            )
        return testbed

    def patience(self, normal_seconds: float) -> float:
        """How long to wait for tests that take `normal_seconds` when all is well."""
        return min(max(self.host.settings.timeout, 2 * normal_seconds), 20 + 10 * normal_seconds)

    def test(
        self, tree: Tree, selection: Selection, timeout: float | None = None, restarts: int = 0
    ) -> Report:
        """Run tests. After one hangs or ends the run, go on with the rest `restarts` times."""
        report = self._test_once(tree, selection, timeout)
        if restarts == 0 or report.interrupted is None:
            return report
        remaining = replace(selection, only=selection.only - report.seen)
        if selection.only and not remaining.only:
            return report
        remaining = replace(remaining, skip=selection.skip | report.seen)
        rest = self.test(tree, remaining, timeout, restarts - 1)
        rest.passed |= report.passed
        rest.skipped |= report.skipped
        rest.failed |= report.failed
        rest.seconds += report.seconds
        return rest

    def steers(self, path: str) -> bool:
        """Whether `path` is a script of the user's that runs the tests, and so could forge them."""
        words = set(re.findall(r"[\w./-]+", self.spec.test_cmd or ""))
        words |= {"Makefile", "makefile", "GNUmakefile"} if "make" in words else set()
        return path in {posixpath.normpath(posixpath.join(self.spec.folder, w)) for w in words}

    @contextmanager
    def prepared(self, tree: Tree) -> Iterator[Scratch]:
        """A new copy of `tree` each time, so no bytecode or state survives from another run."""
        with self.host.sandbox.scratch() as scratch:
            write_tree(self.built(tree), scratch.host / "tree")
            self.environment.furnish(scratch)
            yield scratch

    def built(self, tree: Tree) -> Tree:
        generated = self.environment.generated(tree)
        return overlay(generated, tree) if generated else tree

    def run(
        self,
        script: str,
        scratch: Scratch,
        access: Access,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        *,
        read: Sequence[Path] = (),
        until: Event | None = None,
    ) -> Finished:
        """Run shell code at the tree's root. Raises `ServiceError` if a server is or goes down."""
        environment, host = self.environment, self.host
        variables = environment.variables(scratch)
        path = [variables.get("PATH"), *environment.programs, SYSTEM_PATH]
        variables["PATH"] = os.pathsep.join(map(str, filter(None, path)))
        (scratch.host / "support" / "job.sh").write_bytes(os.fsencode(script))
        services.require_alive(access, host.root)
        finished = host.sandbox.run(
            ["/bin/sh", str(scratch.inside / "support" / "job.sh")],
            scratch,
            access,
            env=variables | dict(env or {}),
            read=[*environment.read, *read],
            private=[host.repository, *environment.hidden],
            timeout=timeout,
            until=until,
        )
        services.require_alive(access, host.root)
        return finished

    def _in_project(self, script: str) -> str:
        return f"cd ./{shlex.quote(self.spec.folder)} || exit\n{script}\n"

    def _build(self, recipe: Recipe, tree: Tree, folder: Path) -> None:
        with self.prepared(tree) as scratch:
            (scratch.host / BUILD).mkdir()
            script = self._in_project(recipe.script)
            finished = self.run(script, scratch, self.host.settings, timeout=TIMEOUT)
            if finished.exit_code or (scratch.host / BUILD).is_symlink():
                complaint = one_line(Report(output=finished.output).complaint())
                raise SetupError(f"The project's own build fails: {complaint}")
            recipe.keep(scratch.host / BUILD, folder)

    def _test_once(self, tree: Tree, selection: Selection, timeout: float | None) -> Report:
        settings, runner, folder = self.host.settings, RUNNERS[self.spec.runner], self.spec.folder
        tree, selection = self.host.with_files(tree), selection.within(folder, self.spec.language)
        with services.fresh(settings, self.host.root), self.prepared(tree) as scratch:
            setup = settings.setup and self.run(settings.setup, scratch, settings, timeout=timeout)
            if setup and setup.exit_code:
                finished, report = setup, Report(loaded=True, setup_failed=True)
            else:
                command, packages = self.spec.test_cmd, self.environment.packages
                job = Job(subtree(tree, folder), selection, command, packages, scratch, folder)
                script = self._in_project(runner.script(job))
                files = [posixpath.join(folder, file) for file in selection.files]
                with self.environment.warmed(scratch, tree, files):
                    finished = self.run(script, scratch, settings, timeout=timeout)
                report = runner.read(job, finished)
        report.settle(folder, selection.wants)
        report.output = finished.output + report.output
        report.limit, report.seconds = finished.limit, finished.seconds
        report.exit_code = finished.exit_code
        report.seconds += setup.seconds if setup and setup is not finished else 0
        self._scrub(report, scratch)
        return report

    def _scrub(self, report: Report, scratch: Scratch) -> None:
        """Take out the user's secrets, and this run's paths."""
        names = dict(self.host.secrets)
        names |= {f"file://{scratch.inside}/tree/": "", f"{scratch.inside}/tree/": ""}
        names |= {f"{scratch.inside}/tmp": "/tmp", f"{scratch.inside}/tree": "."}
        names |= {str(scratch.inside): "/sandbox"}
        for texts in (report.failed, report.uncollected, report.skipped):
            texts.update({name: repeatable(text, names) for name, text in texts.items()})
        report.output = repeatable(report.output, names)
        report.absent = report.absent and repeatable(report.absent, names)
