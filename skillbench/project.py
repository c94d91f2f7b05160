"""A project: the folder that holds `.bench/`, with its settings, its tasks and its sandbox."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from skillbench.config import RESULTS, SUITE, Config
from skillbench.cpus import usable_cpus
from skillbench.errors import SkillbenchError
from skillbench.executor import Executor, Job, Result, in_threads
from skillbench.storage import located
from skillbench.tasks.suite import Suite
from skillbench.text import StrPath
from skillbench.workspace import consent
from skillbench.workspace.host import Host
from skillbench.workspace.python import interpreters
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.secrets import Redactor, credentials, holds_a_key, secrets_given


@dataclass(frozen=True)
class Project:
    """Each command opens one, so that its flags and the config are combined in one place."""

    root: Path
    config: Config  # with the command's flags applied
    suite: Suite
    out: Path  # where CSVs go
    hidden: Sequence[Path] = ()  # other folders that sandboxed code must not see
    forbids_shell: bool = False  # on a cluster's worker, if the client could allow none
    _hosts: dict[Path, Host] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def open(
        cls,
        root: StrPath = ".",
        suite: StrPath | None = None,
        out: StrPath | None = None,
        *,
        python: str | None = None,
        test_cmd: str | None = None,
        jobs: int | None = None,
        require_sandbox: bool = False,
        unsandboxed_shell: bool = False,
    ) -> "Project":
        """The keyword arguments are flags, which take the place of the config's settings."""
        if holds_a_key(test_cmd or ""):
            raise SkillbenchError(
                "--test-cmd holds a secret, and the command is saved in each task. "
                "Name the secret's variable in `tests.pass_env` instead."
            )
        root = Path(root)
        config = Config.load(root)
        consent.require_trusted(config, root)
        if python and (path := interpreters.path_of(python, root)):
            consent.trust_python(path, root)
        config = config.with_tests(python=python, command=test_cmd, jobs=jobs).with_sandbox(
            require=require_sandbox or config.sandbox.require,
            unsandboxed_shell=unsandboxed_shell or consent.is_given(consent.UNSANDBOXED),
        )
        return cls(root, config, Suite(Path(suite or root / SUITE)), Path(out or root / RESULTS))

    @cached_property
    def sandbox(self) -> Sandbox:
        """It is tried out on first use. The tasks and the results are hidden from it."""
        return Sandbox(self.config.sandbox, self.root, [self.suite.folder, self.out, *self.hidden])

    @cached_property
    def redactor(self) -> Redactor:
        """For the config's secrets and the user's keys. A `Host` adds those in `tests.files`."""
        config = self.config
        found = [s for t in (config.tests, config.agent, config.install) for s in secrets_given(t)]
        for table in config.harness.values():
            if isinstance(env := table.get("env"), dict):
                found += credentials((name, str(value)) for name, value in env.items())
        return Redactor().including([*found, *credentials(os.environ.items())])

    @property
    def allows_shell(self) -> bool:
        """Whether an agent may run commands: in the sandbox, or with the user's consent."""
        is_safe = self.sandbox.name != "none" or self.config.sandbox.unsandboxed_shell
        return is_safe and not self.forbids_shell

    def require_confinement(self) -> None:
        """Call this before any work that would run a model's code."""
        if not self.allows_shell:
            raise consent.Unconfined(
                f"A model's code would run with your access to files and the network, because "
                f"there is no sandbox: {self.sandbox.problem}. To accept that risk, give "
                f"--unsandboxed-shell, or set {consent.UNSANDBOXED}=1."
            )

    @property
    def tests_at_once(self) -> int:
        """One run of tests for each core, unless the runs could disturb each other."""
        tests = self.config.tests
        one_at_a_time = self.sandbox.name == "none" or tests.reaches_out
        return tests.jobs or (1 if one_at_a_time else usable_cpus())

    def in_threads(
        self, work: Callable[[Job], Result]
    ) -> AbstractContextManager[Executor[Job, Result]]:
        """For work that runs tests."""
        return in_threads(work, self.tests_at_once, self.sandbox.cancel)

    def host(self, repository: Path) -> Host:
        """What every run of this repository's tests shares."""
        config = self.config
        new = Host(
            config.tests,
            self.sandbox,
            self.root,
            repository,
            known=self.redactor,
            install=config.install,
            opened_to_agents=[located(path, self.root) for path in config.agent.read],
        )
        return self._hosts.setdefault(repository, new)
