"""A repository named by its URL, kept as a clone in the cache."""

import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from miners.git import Git, GitError, HistoryError
from miners.history import History

_URL = re.compile(r"(https?|ssh|git|file)://.+|\w[\w.-]*@\w[\w.-]*:.+")
_HEAD = "refs/skillbench/head"


def is_url(location: str) -> bool:
    return bool(_URL.fullmatch(location))


def without_credentials(text: str) -> str:
    """`text`, with no name, password or token in its web addresses."""
    return re.sub(r"(?<=://)(?<!ssh://)[^/\s]*@", "", text)


def clone(url: str, cache: Path, update: bool) -> History:
    """Open the clone of `url`, making it if need be. Its credentials are never written down."""
    public = without_credentials(url)
    folder = cache / hashlib.sha256(public.encode()).hexdigest()[:20]
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        try:
            if not folder.exists():
                _create(url, folder)
            elif update:
                _update(url, folder)
        except GitError as error:
            raise HistoryError(
                f"Can't fetch {public}: {without_credentials(str(error))}. "
                "Check the address and your access to it."
            ) from None
    return History(folder, cache, public)


def _create(url: str, folder: Path) -> None:
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        Git(folder.parent).run("clone", "--no-checkout", "--origin=origin", "--", url, draft.name)
        Git(draft).run("remote", "set-url", "origin", without_credentials(url))
        _update(url, draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _update(url: str, folder: Path) -> None:
    git = Git(folder, {"GIT_REFLOG_ACTION": "update", "GIT_LFS_SKIP_SMUDGE": "1"})
    references = ["+refs/heads/*:refs/remotes/origin/*", f"+HEAD:{_HEAD}"]
    git.run("fetch", "--force", "--tags", "--no-write-fetch-head", "--", url, *references)
    git.run("update-ref", "--no-deref", "HEAD", _HEAD)
    # Only submodules need a working tree. One that can't be had is reported if tests miss it.
    if git.read("HEAD:.gitmodules"):
        with suppress(GitError):
            git.run("reset", "--hard")
            git.run("submodule", "update", "--init", "--recursive")
