"""Clone and fetch, with GitPython, a repository that is named by its URL."""

import hashlib
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from miners.git import NOT_INSTALLED, SETTINGS, VARIABLES, GitError, HistoryError
from miners.history import History

if TYPE_CHECKING:
    from git import Git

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
    try:
        from git import GitCommandError  # only now, since it is slow to import
    except ImportError as error:  # GitPython looks for git as it loads
        raise HistoryError(NOT_INSTALLED) from error
    with FileLock(folder.with_suffix(".lock")):
        try:
            if not folder.exists():
                _create(url, folder)
            elif update:
                _update(url, folder)
        except GitCommandError as error:
            stderr = error.stderr.strip().removeprefix("stderr: '").removesuffix("'")
            reason = GitError.from_stderr(without_credentials(stderr))
            raise HistoryError(
                f"Can't fetch {public}: {reason}. Check the address and your access to it."
            ) from None  # the cause may show the credentials
    return History(folder, cache, public)


def _create(url: str, folder: Path) -> None:
    """The clone gets its name last, so that one that was interrupted is never used."""
    draft = folder.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        git = _git_for(draft)
        # With GIT_WORK_TREE set, the destination is the git folder.
        git.clone("--", url, draft / ".git", no_checkout=True, origin="origin")
        git.remote("set-url", "origin", without_credentials(url))
        _update(url, draft)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _update(url: str, folder: Path) -> None:
    git = _git_for(folder)
    references = ["+refs/heads/*:refs/remotes/origin/*", f"+HEAD:{_HEAD}"]
    git.fetch("--", url, *references, force=True, tags=True, no_write_fetch_head=True)
    git.update_ref("HEAD", _HEAD, no_deref=True)
    # Only submodules need a checkout. If one can't be fetched, that is said when tests need it.
    if git.ls_tree("HEAD", ".gitmodules"):
        git.reset(hard=True, with_exceptions=False)
        git.submodule("update", "--init", "--recursive", with_exceptions=False)


def _git_for(clone: Path) -> "Git":
    from git import Git

    git = Git(clone)
    git.set_persistent_git_options(c=SETTINGS, no_replace_objects=True)
    git.update_environment(
        **VARIABLES,
        GIT_LFS_SKIP_SMUDGE="1",
        GIT_REFLOG_ACTION="update",  # or the reflog would hold the command, with its credentials
        # GitPython can't unset what we inherit from a git hook, so each is given its usual value.
        GIT_WORK_TREE=str(clone),
        GIT_DIR=str(clone / ".git"),
        GIT_COMMON_DIR=str(clone / ".git"),
        GIT_INDEX_FILE=str(clone / ".git/index"),
        GIT_OBJECT_DIRECTORY=str(clone / ".git/objects"),
        GIT_ALTERNATE_OBJECT_DIRECTORIES="",
        GIT_NAMESPACE="",
    )
    return git
