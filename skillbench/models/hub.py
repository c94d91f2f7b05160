"""Download files from Hugging Face, each checked against the hub's own hash."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from miners.tree import blob_id
from skillbench.activity import activity
from skillbench.errors import SkillbenchError, is_disk_full
from skillbench.storage import MB, cache_dir, file_sha256
from skillbench.text import one_line

log = logging.getLogger(__name__)

METADATA_TIMEOUT = 30  # seconds

_LOG_IN = "run `hf auth login` or set HF_TOKEN"
# In order, since the client takes a gated repository for a kind of missing one.
_REFUSALS = {
    GatedRepoError: (
        "the repository is gated",
        f"Ask for access at https://huggingface.co/{{repo}}, then {_LOG_IN}",
    ),
    RepositoryNotFoundError: (
        "there is no such repository, or it is private",
        f"Check the name. If it is private, {_LOG_IN}",
    ),
    RevisionNotFoundError: ("it has no such commit or branch", "Check the address"),
    EntryNotFoundError: ("it has no such file", "Check the name"),
}
_OTHERWISE = "Check the name, the network and HF_TOKEN, or give the path of a GGUF that you have"

# Or the hub's client would tell the hub which coding agent started us.
constants.HF_HUB_DISABLE_TELEMETRY = True


class DownloadError(SkillbenchError):
    """The hub can't be reached, or won't serve the file."""


class DownloadRefused(DownloadError):
    """The hub answered that it won't serve the file, so trying again would not help."""


@dataclass(frozen=True)
class HubFile:
    repo: str
    name: str
    revision: str
    hash: str | None  # the sha256 of a large file, and the git id of a small one
    size: int
    cache: Path  # the folder that has it, or is to get it

    @property
    def bytes_to_download(self) -> int:
        folder = _folder(self.repo, self.cache)
        copies = [f"snapshots/{self.revision}/{self.name}", f"blobs/{self.hash}"]
        return 0 if any((folder / copy).exists() for copy in copies) else self.size

    def download(self) -> Path:
        if (size := self.bytes_to_download) > 10 * MB:
            log.info("Downloading %s from %s (%s MB).", self.name, self.repo, f"{size // MB:,}")
        with (
            activity(f"downloading {self.name}", has_bar=True),
            _as_download_error(self.repo, self.name),
        ):
            path = Path(
                huggingface_hub.hf_hub_download(
                    self.repo, self.name, revision=self.revision, cache_dir=self.cache
                )
            )
        if self.hash:
            with activity(f"checking {self.name}"):
                actual = file_sha256(path) if len(self.hash) == 64 else blob_id(path.read_bytes())
            if actual != self.hash:
                path.resolve().unlink()  # the cache keeps a file, and a link to it
                path.unlink(missing_ok=True)
                raise SkillbenchError(
                    f"{self.name} from {self.repo} has the hash {actual[:12]}, but the hub says "
                    f"{self.hash[:12]}. The damaged copy was deleted: try again."
                )
        return path


def downloads_dir() -> Path:
    """Unless the user gave us a cache, we share the hub's."""
    is_own = os.environ.get("SKILLBENCH_CACHE")
    return cache_dir() / "hub" if is_own else Path(constants.HF_HUB_CACHE)


def find(repo: str, name: str, revision: str | None) -> HubFile:
    """With no `revision`, the newest. If the hub can't say, a copy in its cache will do."""
    try:
        return ask(repo, name, revision)
    except DownloadError:
        if not (copy := cached(repo, name, revision)):
            raise
        if revision is None:
            log.info("The hub can't be asked for the newest %s. Using the cached one.", name)
        return copy


def ask(repo: str, name: str, revision: str | None) -> HubFile:
    with _as_download_error(repo, name):
        url = huggingface_hub.hf_hub_url(repo, name, revision=revision)
        found = huggingface_hub.get_hf_file_metadata(url, timeout=METADATA_TIMEOUT)
    if not found.commit_hash or not found.etag:
        raise DownloadError(f"The hub gave no hash for {name} in {repo}. Check HF_ENDPOINT.")
    return HubFile(repo, name, found.commit_hash, found.etag, found.size or 0, downloads_dir())


def list_files(repo: str, revision: str | None) -> list[str]:
    with _as_download_error(repo, "the list of files"):
        found = huggingface_hub.HfApi().model_info(
            repo, revision=revision, timeout=METADATA_TIMEOUT
        )
    return [file.rfilename for file in found.siblings or []]


def cached_files(repo: str, revision: str | None) -> set[str]:
    snapshots = (each for cache in _caches() for each in _snapshots(cache, repo, revision))
    return {
        path.relative_to(snapshot).as_posix()
        for snapshot in snapshots
        for path in snapshot.rglob("*")
        if path.is_file()
    }


def cached(repo: str, name: str, revision: str | None) -> HubFile | None:
    """With no `revision`, the copy that was downloaded last."""
    return next(filter(None, (_copy_in(cache, repo, name, revision) for cache in _caches())), None)


def _caches() -> list[Path]:
    return [downloads_dir(), Path(constants.HF_HUB_CACHE)]


def _snapshots(cache: Path, repo: str, revision: str | None) -> list[Path]:
    found = (_folder(repo, cache) / "snapshots").glob("*")
    return [snapshot for snapshot in found if revision in (None, snapshot.name)]


def _copy_in(cache: Path, repo: str, name: str, revision: str | None) -> HubFile | None:
    copies = {each / name: each.name for each in _snapshots(cache, repo, revision)}
    path = max(filter(Path.exists, copies), key=lambda copy: copy.lstat().st_mtime, default=None)
    if path is None:
        return None
    # Where the file system has links, this is one to a file that is named by its hash.
    blob = path.readlink().name if path.is_symlink() else ""
    stated = blob if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", blob) else None
    return HubFile(repo, name, copies[path], stated, path.stat().st_size, cache)


def _folder(repo: str, cache: Path) -> Path:
    return cache / f"models--{repo.replace('/', '--')}"


@contextmanager
def _as_download_error(repo: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        if isinstance(error, OSError) and (is_disk_full(error) or error.filename):
            raise  # the fault of a local file
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        said = one_line(str(error), 300).rstrip(".") or type(error).__name__
        known = (words for kind, words in _REFUSALS.items() if isinstance(error, kind))
        cause, remedy = next(known, (said, _OTHERWISE))
        raise (DownloadRefused if status in (401, 403, 404) else DownloadError)(
            f"Can't download {name} from {repo} ({cause}). {remedy.format(repo=repo)}."
        ) from error
