"""What a testbed asks of any language's environment."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from miners.tree import Tree
from skillbench.workspace.sandbox import Scratch

BUILD = "home/build"  # in a job's scratch folder


def copy_build(built: Path, kept: Path) -> None:
    shutil.copytree(built, kept, symlinks=True, dirs_exist_ok=True)


@dataclass(frozen=True)
class Recipe:
    """A slow step that runs once, in the sandbox, and leaves its results in `BUILD`."""

    key: object  # all that the results depend on
    script: str
    keep: Callable[[Path, Path], None] = copy_build


class Environment:
    """The system's own programs, and nothing more. Each language adds to this."""

    read: Sequence[Path] = ()  # what the sandbox must show
    hidden: Sequence[Path] = ()  # and must not, even inside those
    programs: Sequence[Path] = ()  # folders for the PATH
    packages: Sequence[str] = ()  # names that tests must import from their own tree
    recipe: Recipe | None = None
    product: Path | None = None  # of `recipe`, once it has run

    def generated(self, tree: Tree) -> Tree:
        """The files that a build would add to `tree`."""
        return {}

    def furnish(self, scratch: Scratch) -> None:
        """Add whatever else a job needs to its folder."""
        if self.product:
            copy_build(self.product, scratch.host / BUILD)

    @contextmanager
    def warmed(self, scratch: Scratch, tree: Tree, test_files: Sequence[str]) -> Iterator[None]:
        """Around a run of tests, which may be spared work that earlier ones showed it to need."""
        yield

    def variables(self, scratch: Scratch) -> dict[str, str]:
        return {}

    def shadows(self, path: str) -> bool:
        """Whether adding `path` would replace the runner, a dependency or a standard module."""
        return False
