"""Download files from Hugging Face and check them against its own hashes."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from miners.tree import blob_id
from skillbench.errors import SkillbenchError, is_disk_full
from skillbench.storage import MB, cache_dir, file_sha256
from skillbench.text import one_line

log = logging.getLogger(__name__)

METADATA_TIMEOUT = 30  # seconds


class DownloadError(SkillbenchError):
    """The hub can't be reached, or won't serve the file."""


def newest_revision(repo: str, file: str) -> str:
    return _describe(repo, file, None)[0]


def download(repo: str, file: str, revision: str | None) -> tuple[Path, str]:
    """The file's path and its revision."""
    # Without a cache of our own, share the hub's, which may have the file already.
    cache = cache_dir() / "hub" if os.environ.get("SKILLBENCH_CACHE") else None
    try:
        revision, expected, size = _describe(repo, file, revision)
    except DownloadError:
        # A pinned file works offline: the lock's sha256 vouches for it.
        cached = revision and try_to_load_from_cache(repo, file, cache, revision)
        if revision and isinstance(cached, str):
            return Path(cached), revision
        raise
    if size > 10 * MB and not try_to_load_from_cache(repo, file, cache, revision):
        log.info("Downloading %s from %s (%s MB).", file, repo, f"{size // MB:,}")
    with _reaching(repo, file):
        path = Path(hf_hub_download(repo, file, revision=revision, cache_dir=cache))
    # The hub names large files by sha256, and small ones by their git id.
    actual = file_sha256(path) if len(expected) == 64 else blob_id(path.read_bytes())
    if actual != expected:
        path.resolve().unlink()
        path.unlink(missing_ok=True)
        raise SkillbenchError(
            f"{file} from {repo} has the hash {actual[:12]}, but the hub says {expected[:12]}. "
            "The damaged copy was deleted: try again."
        )
    return path, revision


def _describe(repo: str, file: str, revision: str | None) -> tuple[str, str, int]:
    with _reaching(repo, file):
        url = hf_hub_url(repo, file, revision=revision)
        found = get_hf_file_metadata(url, timeout=METADATA_TIMEOUT)
    if not found.commit_hash or not found.etag:
        raise DownloadError(f"The hub gave no hash for {file} in {repo}. Check HF_ENDPOINT.")
    return found.commit_hash, found.etag, found.size or 0


@contextmanager
def _reaching(repo: str, file: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        if isinstance(error, OSError) and (is_disk_full(error) or error.filename):
            raise
        cause = one_line(str(error).strip().partition("\n")[0], 120) or type(error).__name__
        raise DownloadError(
            f"Can't download {file} from {repo} ({cause.rstrip('.')}). Check the name, the "
            "network and HF_TOKEN, or give the path of a GGUF that you have."
        ) from error
