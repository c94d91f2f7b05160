"""Run a project's tests, or any command, on a fresh copy of a tree."""

import os
import posixpath
import re
import shlex
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event

from miners.tree import Tree, overlay, subtree
from skillbench.config import Access
from skillbench.workspace import services
from skillbench.workspace.checkout import checked_out
from skillbench.workspace.environments.base import BUILD, BuildStep, Environment
from skillbench.workspace.environments.cache import TIMEOUT, SetupError
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.languages import environment_for
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report, repeatable
from skillbench.workspace.runners.base import Invocation, Selection
from skillbench.workspace.runners.registry import RUNNERS
from skillbench.workspace.sandbox import SYSTEM_PATH, Scratch
from skillbench.workspace.trees import start_repository, write_tree
from skillbench.workspace.untracked import made_from

RESTARTS = 3  # how often to go on with the remaining tests after one hangs or crashes the runner
_GIT_USER = "[user]\nname = skillbench\nemail = skillbench@localhost\n"  # so that tests can commit


@dataclass(frozen=True)
class Testbed:
    """One project, its environment and the sandbox. Paths and ids start at the tree's root."""

    __test__ = False  # or pytest would take it for a class of tests

    spec: EnvironmentSpec
    environment: Environment
    host: Host

    @classmethod
    def open(cls, spec: EnvironmentSpec, tree: Tree, host: Host) -> "Testbed":
        """Build the environment, or take it from the cache. `tree` includes the true change."""
        environment = environment_for(spec, tree, host)
        testbed = cls(spec, environment, host)
        if step := environment.build_step:
            key = ["built", host.sandbox.name, step.key]
            environment.build_output = host.environments.folder(
                key, lambda folder: testbed._build(step, tree, folder)
            )
        return testbed

    def timeout_for(self, normal_seconds: float) -> float:
        """How long to wait for tests that take `normal_seconds` when all is well."""
        return min(max(self.host.settings.timeout, 2 * normal_seconds), 20 + 10 * normal_seconds)

    def test(
        self, tree: Tree, selection: Selection, timeout: float | None = None, restarts: int = 0
    ) -> Report:
        """Run tests. After one hangs or ends the run, go on with the rest `restarts` times."""
        report = self._test_once(tree, selection, timeout)
        report.redact_ids(self.host.redactor.redact, keep=selection.only)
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

    def other_steps(self, tree: Tree) -> str:
        """What the project's own test command does besides its tests, if anything."""
        spec = self.spec
        return "" if spec.test_cmd else RUNNERS[spec.runner].other_steps(subtree(tree, spec.folder))

    def run_other_steps(self, tree: Tree) -> Report:
        steps, settings = self.other_steps(tree), self.host.settings
        if not (steps or isinstance(self.spec.build, str)):
            return Report(finished=True)
        tree = self.host.with_files(tree)
        with self._for_tests(tree) as scratch:
            if settings.setup:
                self.run(settings.setup, scratch, settings)
            finished = self.build(tree, scratch)
            if not (finished and finished.exit_code):
                finished = self.run(self._in_project(steps), scratch, settings)
        report = Report(finished=True, output=finished.output)
        report.limit, report.exit_code = finished.limit, finished.exit_code
        self._scrub(report, scratch)
        return report

    def is_test_script(self, path: str) -> bool:
        """Whether the test command runs `path`, so that editing it could forge the results."""
        words = set(re.findall(r"[\w./-]+", self.spec.test_cmd or ""))
        if "make" in words:
            words |= {"Makefile", "makefile", "GNUmakefile"}
        return path in {posixpath.normpath(posixpath.join(self.spec.folder, w)) for w in words}

    @contextmanager
    def prepared(self, tree: Tree) -> Iterator[Scratch]:
        """A scratch folder with a new copy of `tree`, so that no state survives between runs.

        Each run starts a new interpreter too. Runs forked from a warm one would share a memory
        layout, which would hide the flakiness of a test that depends on it.
        """
        with self.host.sandbox.scratch() as scratch:
            write_tree(checked_out(self.built(tree)), scratch.host / "tree")
            self.environment.populate(scratch)
            yield scratch

    def build(self, tree: Tree, scratch: Scratch) -> Finished | None:
        """Tests run even if this fails, since a compiler that complains may still do its work."""
        run = partial(self.run, scratch=scratch, access=self.host.settings)
        return self.environment.build(scratch, tree, run)

    def built(self, tree: Tree) -> Tree:
        """`tree`, with the files that its build would add."""
        generated = {**made_from(self.spec.untracked, tree), **self.environment.generated(tree)}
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
        hidden: Sequence[Path] = (),
        until: Event | None = None,
        is_served: bool = False,
        excused: Callable[[], float] = float,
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
            private=[host.repository, *environment.hidden, *hidden],
            timeout=timeout,
            until=until,
            is_served=is_served,
            excused=excused,
        )
        services.require_alive(access, host.root)
        return finished

    @contextmanager
    def _for_tests(self, tree: Tree) -> Iterator[Scratch]:
        with self.prepared(tree) as scratch:
            if self.spec.git:  # which would slow every run, and few tests need
                start_repository(tree, scratch.host / "tree")
                (scratch.host / "home/.gitconfig").write_text(_GIT_USER)
            yield scratch

    def _in_project(self, script: str) -> str:
        return f"cd ./{shlex.quote(self.spec.folder)} || exit\n{script}\n"

    def _build(self, step: BuildStep, tree: Tree, folder: Path) -> None:
        with self.prepared(tree) as scratch:
            (scratch.host / BUILD).mkdir()
            script = self._in_project(step.script)
            finished = self.run(script, scratch, self.host.settings, timeout=TIMEOUT)
            if finished.exit_code or (scratch.host / BUILD).is_symlink():
                complaint = Report(output=self.host.redactor.redact(finished.output)).complaint()
                raise SetupError(f"The project's own build fails: {complaint}")
            step.keep(scratch.host / BUILD, folder)

    def _test_once(self, tree: Tree, selection: Selection, timeout: float | None) -> Report:
        settings = self.host.settings
        tree = self.host.with_files(tree)
        selection = selection.within(self.spec.folder, self.spec.language)
        with services.after_reset(settings, self.host.root), self._for_tests(tree) as scratch:
            setup = settings.setup and self.run(settings.setup, scratch, settings, timeout=timeout)
            if setup and setup.exit_code:
                finished, report = setup, Report(loaded=True, setup_failed=True)
            else:
                self.build(tree, scratch)
                finished, report = self._run_tests(tree, selection, scratch, timeout)
                report.seconds = setup.seconds if setup else 0
        report.normalize(self.spec.folder, selection.wants)
        report.output = finished.output + report.output
        report.limit, report.exit_code = finished.limit, finished.exit_code
        if selection.cpu_limit and finished.exit_code in (-signal.SIGPROF, 128 + signal.SIGPROF):
            report.limit = "time"
        report.seconds += finished.seconds
        self._scrub(report, scratch)
        return report

    def _run_tests(
        self, tree: Tree, selection: Selection, scratch: Scratch, timeout: float | None
    ) -> tuple[Finished, Report]:
        runner, folder = RUNNERS[self.spec.runner], self.spec.folder
        command, packages = self.spec.test_cmd, self.environment.packages
        run = Invocation(
            subtree(tree, folder), selection, command, packages, scratch, folder, self.spec.language
        )
        script = self._in_project(runner.script(run))
        files = [posixpath.join(folder, file) for file in selection.files]
        with self.environment.caching(scratch, tree, files):
            finished = self.run(script, scratch, self.host.settings, timeout=timeout)
        return finished, runner.read(run, finished)

    def _scrub(self, report: Report, scratch: Scratch) -> None:
        """Take the user's secrets and this run's paths out of every text in `report`."""
        names = {f"file://{scratch.inside}/tree/": "", f"{scratch.inside}/tree/": ""}
        names |= {f"{scratch.inside}/tmp": "/tmp", f"{scratch.inside}/tree": "."}
        names |= {str(scratch.inside): "/sandbox"}

        def scrubbed(text: str) -> str:
            return repeatable(self.host.redactor.redact(text), names)

        for texts in (report.failed, report.uncollected, report.skipped):
            texts.update({name: scrubbed(text) for name, text in texts.items()})
        report.output = scrubbed(report.output)
        report.absent = report.absent and scrubbed(report.absent)
