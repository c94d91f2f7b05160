"""Pack part of a repository for another machine.

Any kind of clone will do, since only the files of the commits asked for are needed.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from miners.git import Git
from miners.history import History


@dataclass(frozen=True)
class RepoBundle:
    """The files of some commits. No remote, config or credential goes with them."""

    pack: bytes
    references: dict[str, str]  # object ids, for HEAD and each tag
    shallow: list[str]  # commits whose parents are left out
    modules: dict[str, "RepoBundle"]  # the submodules, by name

    @classmethod
    def of(
        cls, history: History, commits: Collection[str], with_past: bool = False
    ) -> "RepoBundle":
        """`with_past` adds the tags and every earlier commit, though not their files."""
        git = history.git
        tips = "".join(f"{commit}\n" for commit in commits)
        history.fill(commits)
        objects = git.line("rev-list", "--objects", "--no-walk", "--stdin", stdin=tips) + "\n"
        references = {"HEAD": min(commits)}  # any will do, but a repository needs one
        shallow = sorted(commits)
        if with_past:
            listing = git.line("for-each-ref", "--format=%(refname) %(objectname)", "refs/tags")
            tags = dict(line.split(" ") for line in listing.splitlines())
            references = {name: tag for name, tag in tags.items() if tag in history}
            references["HEAD"] = history.commit().id
            tips += "".join(f"{tip}\n" for tip in references.values())
            objects += git.line("rev-list", "--objects", "--filter=tree:0", "--stdin", stdin=tips)
            boundary = history.git_folder / "shallow"
            shallow = boundary.read_text().split() if boundary.exists() else []

        wanted: dict[tuple[str, History], set[str]] = defaultdict(set)
        for commit in commits:
            for name, module, pointer in history.modules_of(commit):
                wanted[name, module].add(pointer)
        modules = {name: cls.of(module, pointers) for (name, module), pointers in wanted.items()}
        pack = git.run("pack-objects", "--stdout", "--quiet", stdin=objects.strip() + "\n")
        return cls(pack, references, shallow, modules)

    def unpack(self, folder: Path, bare: bool = False) -> None:
        """Make a repository of it in a new `folder`, with no files checked out."""
        folder.mkdir(parents=True)
        algorithm = "sha1" if len(self.references["HEAD"]) == 40 else "sha256"
        git = Git(folder)
        store = folder if bare else folder / ".git"
        git.run(
            "init", "--template=", f"--object-format={algorithm}", *(["--bare"] if bare else [])
        )
        (store / "objects/pack/pack-bundle.pack").write_bytes(self.pack)
        git.run("index-pack", str(store / "objects/pack/pack-bundle.pack"))
        if self.shallow:
            (store / "shallow").write_text("".join(f"{commit}\n" for commit in self.shallow))
        updates = "".join(f"update {name} {target}\n" for name, target in self.references.items())
        git.run("update-ref", "--no-deref", "--stdin", stdin=updates)
        for name, module in self.modules.items():
            module.unpack(store / "modules" / name, bare=True)
