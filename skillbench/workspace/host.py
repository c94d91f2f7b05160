"""What all the testbeds of one command share: settings, the sandbox, caches and threads."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from miners.git import Git
from miners.tree import Blob, Tree, is_safe, overlay
from skillbench.config import InstallSettings, TestSettings
from skillbench.errors import SkillbenchError
from skillbench.storage import MB
from skillbench.workspace.environments.cache import EnvironmentCache
from skillbench.workspace.environments.installer import Installer
from skillbench.workspace.memo import Memo
from skillbench.workspace.python.bytecode import BytecodeStore
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.secrets import Redactor, secrets_given, secrets_in_file
from skillbench.workspace.trees import read_file

MAX_FILES, MAX_FILE_BYTES = 10_000, 256 * MB  # of `tests.files`, in all
MAX_SECRETS_FILE = 64_000  # bytes

_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Host:
    """This machine, as set up to run one repository's tests."""

    settings: TestSettings
    sandbox: Sandbox
    root: Path  # the folder that holds `.bench/`
    repository: Path
    environments: EnvironmentCache = field(default_factory=EnvironmentCache)
    bytecode: BytecodeStore = field(default_factory=BytecodeStore)
    memo: Memo = field(default_factory=Memo)
    known: Redactor = field(default_factory=Redactor)  # for the secrets from outside `settings`
    install: InstallSettings = field(default_factory=InstallSettings)
    opened_to_agents: Sequence[Path] = ()

    @property
    def installer(self) -> Installer:
        return Installer(self.sandbox, self.install, self.redactor)

    def check_files(self) -> None:
        """Refuse a wrong `tests.files` now, and not after minutes of work."""
        _ = self.files

    def with_files(self, tree: Tree) -> Tree:
        """`tree` plus `tests.files`. A file that git tracks may replace only an LFS pointer."""
        added = {}
        for path, blob in self.files.items():
            is_pointer = path in tree and tree[path].read().startswith(_LFS_POINTER)
            if is_pointer or path not in self.tracked:
                added[path] = blob
        return overlay(tree, added) if added else tree

    @cached_property
    def redactor(self) -> Redactor:
        """For all that tests and agents print, which ends up in statements and traces."""
        found = list(secrets_given(self.settings))
        for path, blob in self.files.items():
            if path not in self.tracked and len(blob.read()) < MAX_SECRETS_FILE:
                found += secrets_in_file(blob.text())
        return self.known.including(found)

    @cached_property
    def tracked(self) -> set[str]:
        return set(Git(self.repository).line("ls-files", "-z").split("\0"))

    @cached_property
    def files(self) -> Tree:
        """The files that `tests.files` names, from the repository's working tree."""
        found: dict[str, Blob] = {}
        bytes_left = MAX_FILE_BYTES
        for name in map(os.path.normpath, self.settings.files):
            start = self.repository / name
            if not is_safe(name) or not start.exists():
                raise SkillbenchError(
                    f"`tests.files` names {name}, which is not in {self.repository}. "
                    "Create it, or correct the path: it starts at the repository's root."
                )
            for path in filter(Path.is_file, start.rglob("*") if start.is_dir() else [start]):
                bytes_left -= path.stat().st_size
                if bytes_left < 0 or len(found) == MAX_FILES:
                    raise SkillbenchError(
                        f"`tests.files` names over {MAX_FILES:,} files or {MAX_FILE_BYTES // MB} "
                        "MB, which every test run would copy. Open them with `tests.read` instead."
                    )
                relative = path.relative_to(self.repository).as_posix()
                if is_safe(relative):
                    found[relative] = read_file(path)
        return found
