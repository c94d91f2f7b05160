"""Read a repository's commits and trees, without ever writing to it."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path

from miners.git import Git, GitError, HistoryError
from miners.manifests import submodules
from miners.tree import EXECUTABLE, FILE, SYMLINK, Blob, Tree, is_safe

MAX_CACHED_BYTES = 32 * 2**20  # of files' contents, since every run of tests reads a whole tree

_SUBMODULE = 0o160000


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    date: datetime
    message: str
    author: str = ""  # the name, the address and the date


class History:
    """The repository at or around `path`, which may be bare, shallow, partial or SHA-256.

    What a partial clone lacks is fetched into the folder `cache`. `url` is where the repository
    was cloned from, if we cloned it.
    """

    def __init__(self, path: Path, cache: Path, url: str | None = None) -> None:
        if not path.is_dir():
            raise HistoryError(f"{path} is not a folder. Give the path or the URL of a git clone.")
        self.url, self._cache = url, cache
        git = Git(path)
        try:
            self._own_git_folder = Path(git.line("rev-parse", "--absolute-git-dir"))
        except GitError as error:
            if "not a git repository" in str(error):
                raise HistoryError(
                    f"{path.resolve()} is not a git repository. Run this inside a clone, "
                    "or give the path or the URL of one."
                ) from error
            raise HistoryError(f"git can't open {path.resolve()}: {error}.") from error
        # The two git folders differ only in a linked worktree.
        self.git_folder = (path / git.line("rev-parse", "--git-common-dir")).resolve()
        self.root = self._own_git_folder
        with suppress(GitError):  # a bare repository has no working tree
            self.root = Path(git.line("rev-parse", "--show-toplevel"))
        self.is_shallow = git.line("rev-parse", "--is-shallow-repository") == "true"
        self._promisor = _promisor(git)
        self.git = Git(self.root, self._redirect_writes() if self._promisor else None)
        self._modules: dict[Path, History] = {}
        self.missing_submodules: set[str] = set()  # in the trees read so far
        self.tree = lru_cache(maxsize=32)(self._tree)
        self.submodule_paths = lru_cache(maxsize=32)(self._submodule_paths)
        self._contents: dict[str, bytes] = {}  # by blob id
        self._cached_bytes = 0
        if "HEAD" not in self:
            raise HistoryError(f"{self.root} has no commits. Commit some code and tests first.")

    def __contains__(self, revision: str) -> bool:
        return self.git.read(f"{revision}^{{commit}}") is not None

    def commit(self, revision: str = "HEAD") -> Commit:
        found = self.git.read(f"{revision}^{{commit}}")
        if found is None:
            remedy = "Run `git fetch --unshallow`" if self.is_shallow else "Check it, or fetch it"
            raise HistoryError(f"{self.root} has no commit {revision!r}. {remedy}.")
        return _parse_commit(*found)

    def first_parents(self) -> Iterator[Commit]:
        """HEAD and its first-parent ancestors, newest first."""
        commit = self.commit()
        yield commit
        while commit.parents and commit.parents[0] in self:
            commit = self.commit(commit.parents[0])
            yield commit

    def have_diverged(self, one: str, other: str) -> bool:
        """Whether neither commit descends from the other."""
        counts = self.git.line("rev-list", "--left-right", "--count", f"{one}...{other}", "--")
        return "0" not in counts.split()

    def is_in_head(self, commit_id: str) -> bool:
        return not self.git.line("rev-list", "--max-count=1", commit_id, "^HEAD", "--")

    def branch_messages(self, merge: Commit) -> list[str]:
        """The messages of the ordinary commits that `merge` brought in, oldest first."""
        if len(merge.parents) < 2:
            return []
        order = ("--topo-order", "--reverse", "--no-merges")
        ids = self.git.line("rev-list", *order, merge.id, f"^{merge.parents[0]}", "--").split()
        return [self.commit(commit_id).message for commit_id in ids]

    def nearest_tag(self, commit_id: str) -> str | None:
        try:
            return self.git.line("describe", "--tags", "--abbrev=0", "--match=*[0-9]*", commit_id)
        except GitError:
            return None

    def renames(self, old: str, new: str) -> dict[str, str]:
        """Where the files of commit `old` have moved to in `new`."""
        options = ("-r", "-z", "-M", "-l2000", "--diff-filter=R", "--name-status")
        fields = self.git.line("diff-tree", *options, old, new).split("\0")
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def fill(self, commit_ids: Iterable[str]) -> None:
        """Fetch what a partial clone lacks of these commits' trees."""
        if self._promisor is None:
            return
        wanted = "".join(f"{commit_id}^{{commit}}\n" for commit_id in commit_ids)
        listing = ["rev-list", "--objects", "--no-walk", "--missing=print", "--stdin"]
        fetch = ["-c", "fetch.negotiationAlgorithm=noop", "fetch", "--no-tags", "--stdin"]
        fetch += ["--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none"]
        for _ in range(2):  # missing trees first, then the blobs that they name
            lines = self.git.run(*listing, stdin=wanted).splitlines()
            missing = "".join(f"{line[1:].decode()}\n" for line in lines if line.startswith(b"?"))
            if not missing:
                return
            try:
                self.git.run(*fetch, "--", self._promisor, stdin=missing)
            except GitError as error:
                raise HistoryError(
                    f"{self.root} is a partial clone, and its missing files can't be fetched: "
                    f"{error}. With the remote in reach, run `git fetch --refetch --no-filter`."
                ) from error

    def _redirect_writes(self) -> dict[str, str]:
        """Variables that make git read the repository's objects but write new ones elsewhere."""
        ours = self._cache / hashlib.sha256(bytes(self.git_folder)).hexdigest()[:20]
        (ours / "info").mkdir(parents=True, exist_ok=True)
        if not (alternates := ours / "info" / "alternates").exists():
            alternates.write_bytes(bytes(self.git_folder / "objects") + b"\n")
        return {"GIT_OBJECT_DIRECTORY": str(ours)}

    def _submodule_paths(self, commit_id: str) -> list[str]:
        """Where a commit has submodules, whether or not they have been cloned."""
        _, pointers = self._entries(commit_id)
        return list(pointers)

    def modules_of(self, commit_id: str) -> Iterator[tuple[str, "History", str]]:
        """The name, clone and commit of each of a commit's submodules that has been cloned."""
        files, pointers = self._entries(commit_id)
        names = submodules(files)
        for path, pointer in pointers.items():
            name = names.get(path, path)
            if is_safe(name) and (module := self._module(path, name, pointer)):
                yield name, module, pointer

    def _tree(self, commit_id: str) -> Tree:
        """A commit's files, with those of the submodules that have been cloned."""
        files, pointers = self._entries(commit_id)
        names = submodules(files)
        for path, pointer in pointers.items():
            if module := self._module(path, names.get(path, path), pointer):
                files |= {f"{path}/{name}": blob for name, blob in module.tree(pointer).items()}
            else:
                self.missing_submodules.add(path)
        return files

    def _entries(self, commit_id: str) -> tuple[dict[str, Blob], dict[str, str]]:
        """A commit's own files, and the commit of each submodule."""
        self.fill([commit_id])
        try:
            listing = self.git.line("ls-tree", "-r", "-z", "--full-tree", commit_id)
        except GitError as error:
            raise HistoryError(f"Can't read {commit_id[:10]}: {error}. Run `git fsck`.") from error
        files, pointers = {}, {}
        for entry in listing.split("\0")[:-1]:
            facts, _, path = entry.partition("\t")
            octal, _, object_id = facts.split()
            if not is_safe(path):
                raise HistoryError(f"Commit {commit_id[:10]} holds an unsafe path, {path!r}.")
            if (mode := int(octal, 8)) == _SUBMODULE:
                pointers[path] = object_id
            else:
                mode = mode if mode in (EXECUTABLE, SYMLINK) else FILE
                files[path] = Blob(mode, object_id, partial(self._read, object_id))
        return files, pointers

    def _module(self, path: str, name: str, commit_id: str) -> "History | None":
        """A clone of the submodule that has `commit_id`, wherever git may keep one."""
        folders = [self.root / path / ".git"]
        if is_safe(name):
            stores = (self._own_git_folder, self.git_folder)
            folders = [store / "modules" / name for store in stores] + folders
        for folder in folders:
            with suppress(HistoryError):
                if folder not in self._modules:
                    self._modules[folder] = History(folder, self._cache)
                module = self._modules[folder]
                if commit_id in module and module.tree(commit_id):
                    return module
        return None

    def _read(self, object_id: str) -> bytes:
        if (cached := self._contents.get(object_id)) is not None:
            return cached
        found = self.git.read(object_id)
        if found is None:
            raise HistoryError(f"{self.root} lacks git object {object_id}. Run `git fsck`.")
        _, data = found
        self._cached_bytes += len(data)
        if self._cached_bytes > MAX_CACHED_BYTES:  # start afresh: older trees are seldom read again
            self._contents, self._cached_bytes = {}, 0
        else:
            self._contents[object_id] = data
        return data


def _promisor(git: Git) -> str | None:
    """The remote that holds what a partial clone lacks."""
    with suppress(GitError):
        pattern = r"^(remote\..*\.promisor|extensions\.partialclone)$"
        for line in git.line("config", "--local", "--get-regexp", pattern).splitlines():
            key, _, value = line.partition(" ")
            if key.startswith("extensions"):
                return value
            if value == "true":
                return key.removeprefix("remote.").removesuffix(".promisor")
    return None


def _parse_commit(commit_id: str, data: bytes) -> Commit:
    """Git accepts odd commits, so an unknown encoding or a bad date is not an error."""
    head, _, body = data.partition(b"\n\n")
    headers = [line.partition(" ") for line in head.decode("latin-1").split("\n")]
    named = {key: value for key, _, value in headers}
    parents = tuple(value for key, _, value in headers if key == "parent")
    try:
        message = body.decode(named.get("encoding", "utf-8"), "replace")
    except LookupError:
        message = body.decode("utf-8", "replace")
    try:
        date = datetime.fromtimestamp(int(named["committer"].rpartition(">")[2].split()[0]), UTC)
    except (LookupError, ValueError, OverflowError, OSError):
        date = datetime.fromtimestamp(0, UTC)
    return Commit(commit_id, parents, date, message, named.get("author", ""))
