"""What a testbed asks of any language's environment."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from miners.tree import Blob, Tree
from skillbench.workspace.process import Finished
from skillbench.workspace.sandbox import Scratch

BUILD = "home/build"  # where a build's results go, in a scratch folder


def copy_build(source: Path, target: Path) -> None:
    shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)


def files_under(folder: Path, pattern: str = "*") -> Tree:
    paths = filter(Path.is_file, folder.rglob(pattern))
    return {path.relative_to(folder).as_posix(): Blob.of(path.read_bytes()) for path in paths}


@dataclass(frozen=True)
class BuildStep:
    """A slow script that runs once, in the sandbox, and leaves its results in `BUILD`."""

    key: object  # all that the results depend on
    script: str
    keep: Callable[[Path, Path], None] = copy_build  # takes them from `BUILD` into the cache


class Environment:
    """The system's own programs, and nothing more. Each language overrides what it needs.

    A subclass is made with `(spec, tree, host)`, and downloads into `host.environments`.
    """

    read: Sequence[Path] = ()  # what the sandbox must show
    hidden: Sequence[Path] = ()  # what it must hide, even inside those
    programs: Sequence[Path] = ()  # folders for the PATH
    packages: Sequence[str] = ()  # names that tests must import from their own tree
    build_step: BuildStep | None = None
    build_output: Path | None = None  # what `build_step` kept, once the testbed has run it

    def generated(self, tree: Tree) -> Tree:
        """The files that a build would add to `tree`."""
        return {}

    def populate(self, scratch: Scratch) -> None:
        """Add what commands need to a scratch folder whose tree has just been written."""
        if self.build_output:
            copy_build(self.build_output, scratch.host / BUILD)

    def build(
        self, scratch: Scratch, tree: Tree, run: Callable[[str], Finished]
    ) -> Finished | None:
        """Build `tree` in `scratch`, if its tests need that. `run` runs shell code at its root."""
        return None

    @contextmanager
    def caching(self, scratch: Scratch, tree: Tree, test_files: Sequence[str]) -> Iterator[None]:
        """Wraps each run of tests, so that it can reuse what was compiled for earlier ones."""
        yield

    def variables(self, scratch: Scratch) -> dict[str, str]:
        """The environment variables of each command."""
        return {}

    def shadows(self, path: str) -> bool:
        """Whether adding `path` would replace the runner, a dependency or a standard module."""
        return False
