"""Read-only access to a git repository."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pygit2
from pygit2.enums import DescribeStrategy, FileMode, SortMode

from miners.tree import Blob, Tree, is_safe

_CONVERT = "Copy it to a SHA-1 repository with `git fast-export` and `fast-import`."


class HistoryError(Exception):
    """The repository can't be read. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    date: datetime
    message: str


class History:
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise HistoryError(f"{path} is not a folder. Give the path of a local git clone.")
        try:
            found = pygit2.discover_repository(path)
            if found is None:
                raise HistoryError(
                    f"{path.resolve()} is not a git repository. Run this inside a clone, "
                    "or give the path of one."
                )
            self._repo = pygit2.Repository(found)
        except pygit2.GitError as error:
            remedy = (
                _CONVERT
                if "object format" in str(error)
                else "Try a fresh `git clone` that you own."
            )
            raise HistoryError(f"Can't open the git repository: {error}. {remedy}") from error
        self.root = Path(self._repo.workdir or self._repo.path).resolve()
        if self._repo.head_is_unborn:
            raise HistoryError(f"{self.root} has no commits. Commit some code and tests first.")
        if len(str(self._repo.head.target)) != len(Blob.of(b"").id):
            raise HistoryError(f"{self.root} uses SHA-256 object ids. {_CONVERT}")

    @property
    def is_shallow(self) -> bool:
        return self._repo.is_shallow

    def __contains__(self, commit_id: str) -> bool:
        return commit_id in self._repo

    def commit(self, revision: str = "HEAD") -> Commit:
        found = self._lookup(revision)
        date = datetime.fromtimestamp(found.commit_time, UTC)
        return Commit(str(found.id), tuple(map(str, found.parent_ids)), date, _message(found))

    def first_parents(self) -> Iterator[Commit]:
        """HEAD and its first-parent ancestors, newest first."""
        commit = self.commit()
        yield commit
        while commit.parents and commit.parents[0] in self:
            commit = self.commit(commit.parents[0])
            yield commit

    def branch_messages(self, merge: Commit) -> list[str]:
        """The messages of the ordinary commits that `merge` brought in, oldest first."""
        if len(merge.parents) < 2:
            return []
        walker = self._repo.walk(merge.id, SortMode.TOPOLOGICAL | SortMode.REVERSE)
        walker.hide(merge.parents[0])
        return [_message(commit) for commit in walker if len(commit.parent_ids) < 2]

    def nearest_tag(self, commit_id: str) -> str | None:
        try:
            return self._repo.describe(
                commit_id, describe_strategy=DescribeStrategy.TAGS, abbreviated_size=0
            )
        except (KeyError, pygit2.GitError):
            return None

    def tree(self, commit_id: str) -> Tree:
        """A commit's files. Submodule pointers have no contents and are left out."""
        files = {}
        pending = [("", self._lookup(commit_id).tree_id)]
        while pending:
            prefix, tree_id = pending.pop()
            for entry in self._object(tree_id).peel(pygit2.Tree):
                path = prefix + os.fsdecode(entry.raw_name or b"")
                if not is_safe(path):
                    raise HistoryError(f"Commit {commit_id[:10]} holds an unsafe path, {path!r}.")
                if entry.filemode == FileMode.TREE:
                    pending.append((path + "/", entry.id))
                elif entry.filemode != FileMode.COMMIT:
                    read = partial(self._read, entry.id)
                    files[path] = Blob(int(entry.filemode), str(entry.id), read)
        return files

    def _lookup(self, revision: str) -> pygit2.Commit:
        try:
            return self._repo.revparse_single(revision).peel(pygit2.Commit)
        except (KeyError, ValueError, pygit2.GitError) as error:
            remedy = "Run `git fetch --unshallow`" if self.is_shallow else "Check it, or fetch it"
            raise HistoryError(f"{self.root} has no commit {revision!r}. {remedy}.") from error

    def _object(self, object_id: pygit2.Oid) -> pygit2.Object:
        try:
            return self._repo[object_id]
        except (KeyError, pygit2.GitError) as error:
            raise HistoryError(
                f"{self.root} lacks git object {object_id}. If it is a partial clone, run "
                "`git fetch --refetch --no-filter`; otherwise run `git fsck`."
            ) from error

    def _read(self, object_id: pygit2.Oid) -> bytes:
        return self._object(object_id).read_raw()


def _message(commit: pygit2.Commit) -> str:
    try:
        return commit.raw_message.decode(commit.message_encoding or "utf-8", "replace")
    except LookupError:
        return commit.raw_message.decode("utf-8", "replace")
