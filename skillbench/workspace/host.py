"""What all the testbeds of one command share."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from miners.git import Git
from miners.tree import EXECUTABLE, FILE, Blob, Tree, is_safe, overlay
from skillbench.config import TestSettings
from skillbench.cpus import usable_cpus
from skillbench.errors import SkillbenchError
from skillbench.storage import MB
from skillbench.workspace.environments.cache import EnvironmentCache
from skillbench.workspace.python.bytecode import Store
from skillbench.workspace.sandbox import Sandbox

MAX_FILES, MAX_FILE_BYTES = 10_000, 256 * MB  # of `tests.files`, in all
MAX_SECRETS_FILE = 64_000  # bytes
MIN_SECRET = 8  # characters; a shorter value is too common a word to hide

_LFS = b"version https://git-lfs"
_SETTING = re.compile(r"""(\w+)["']? *[=:] *["']?([^\s"',]+)""")


@dataclass(frozen=True)
class Host:
    settings: TestSettings
    sandbox: Sandbox
    root: Path  # the folder that holds `.bench/`
    repository: Path
    environments: EnvironmentCache = field(default_factory=EnvironmentCache)
    bytecode: Store = field(default_factory=Store)

    def check_files(self) -> None:
        """Refuse a wrong `tests.files` now, and not after minutes of work."""
        _ = self.files

    def with_files(self, tree: Tree) -> Tree:
        """`tree` and `tests.files`. Today's copy of a tracked file replaces only an LFS pointer."""
        added = {
            path: blob
            for path, blob in self.files.items()
            if path not in self.tracked or (path in tree and tree[path].read().startswith(_LFS))
        }
        return overlay(tree, added) if added else tree

    @cached_property
    def secrets(self) -> dict[str, str]:
        """Values to keep out of statements, which get committed, and what to say instead."""
        named = [(name, os.environ.get(name, "")) for name in self.settings.pass_env]
        for path, blob in self.files.items():
            if path not in self.tracked and len(blob.read()) < MAX_SECRETS_FILE:
                named += _SETTING.findall(blob.text())
        longest_first = sorted(named, key=lambda item: -len(item[1]))
        return {value: f"${name}" for name, value in longest_first if len(value) >= MIN_SECRET}

    @cached_property
    def tracked(self) -> set[str]:
        return set(Git(self.repository).line("ls-files", "-z").split("\0"))

    @cached_property
    def files(self) -> Tree:
        """The files that `tests.files` names, from the repository's working tree."""
        found: dict[str, Blob] = {}
        room = MAX_FILE_BYTES
        for name in map(os.path.normpath, self.settings.files):
            start = self.repository / name
            if not is_safe(name) or not start.exists():
                raise SkillbenchError(
                    f"`tests.files` names {name}, which is not in {self.repository}. "
                    "Create it, or correct the path: it starts at the repository's root."
                )
            for path in filter(Path.is_file, start.rglob("*") if start.is_dir() else [start]):
                room -= path.stat().st_size
                if room < 0 or len(found) == MAX_FILES:
                    raise SkillbenchError(
                        f"`tests.files` names over {MAX_FILES:,} files or {MAX_FILE_BYTES // MB} "
                        "MB, which every test run would copy. Open them with `tests.read` instead."
                    )
                if is_safe(place := path.relative_to(self.repository).as_posix()):
                    mode = EXECUTABLE if path.stat().st_mode & 0o100 else FILE
                    found[place] = Blob.of(path.read_bytes(), mode)
        return found


@contextmanager
def workers(settings: TestSettings, sandbox: Sandbox) -> Iterator[ThreadPoolExecutor]:
    """A pool for runs of tests, which stops them all if the block is interrupted."""
    alone = sandbox.name == "none" or settings.reaches_out  # runs could disturb each other
    with ThreadPoolExecutor(settings.jobs or (1 if alone else usable_cpus())) as pool:
        try:
            yield pool
        except BaseException:
            sandbox.cancel()
            pool.shutdown(cancel_futures=True)
            raise
