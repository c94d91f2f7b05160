"""A repository as a worker needs it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from miners.bundle import RepoBundle
from miners.git import Git
from miners.history import History
from miners.tree import Tree
from skillbench.tasks.suite import open_history
from skillbench.workspace.host import Host
from skillbench.workspace.trees import write_tree


@dataclass(frozen=True)
class Luggage:
    bundle: RepoBundle
    files: Tree  # those of `tests.files`
    tracked: list[str]  # among them

    @classmethod
    def of(
        cls, history: History, commits: Collection[str], host: Host, with_past: bool = False
    ) -> "Luggage":
        bundle = RepoBundle.of(history, commits, with_past)
        return cls(bundle, host.files, [path for path in host.files if path in host.tracked])

    def unpack(self, folder: Path) -> History:
        self.bundle.unpack(folder)
        write_tree(self.files, folder)
        if self.tracked:
            Git(folder).run("update-index", "--add", "-z", "--stdin", stdin="\0".join(self.tracked))
        return open_history(folder)
