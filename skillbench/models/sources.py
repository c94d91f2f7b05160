"""Find a model's weights from a short name, a file on Hugging Face, or a path.

Every download is checked against the hub's own hash.
"""

import difflib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub

from miners.tree import blob_id
from skillbench.errors import SkillbenchError, is_disk_full
from skillbench.storage import MB, cache_dir, file_sha256, located, portable
from skillbench.text import one_line

log = logging.getLogger(__name__)

DEFAULT_MODEL = "qwen3.5-4b"
FALLBACK_MODEL = "smollm2-360m"
METADATA_TIMEOUT = 30  # seconds

# Published as safetensors, which we convert.
_CONVERTED = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
# Published as GGUF.
_HOSTED = {
    "qwen3.5-4b": "hf:unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf",
    "qwen3.5-9b": "hf:unsloth/Qwen3.5-9B-GGUF/Qwen3.5-9B-Q4_K_M.gguf",
    "qwen3.8-27b": "hf:unsloth/Qwen3.8-27B-GGUF/Qwen3.8-27B-UD-Q4_K_M.gguf",
}
SHORT_NAMES = [*_CONVERTED, *_HOSTED]

_HUB_FILE = re.compile(
    r"(?:hf:(?://)?|https://huggingface\.co/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)[/:]"
    r"(?:(?:blob|resolve)/main/)?(?P<file>[^?]+\.gguf)(\?download=true)?"
)


class DownloadError(SkillbenchError):
    """The hub can't be reached, or won't serve the file."""


@dataclass(frozen=True)
class ModelFile:
    path: Path
    revision: str | None = None  # on the hub


class _HubMetadata(NamedTuple):
    revision: str
    hash: str  # the sha256 of a large file, and the git id of a small one
    size: int


def canonical(model: str, root: Path) -> str:
    """The source to record in the lock, for a model as the user named it."""
    if model.lower() in SHORT_NAMES:
        return model.lower()
    if re.search(r"-\d{5}-of-\d{5}\.gguf$", model):
        raise SkillbenchError(
            f"{model} is one part of a split GGUF, and a pin covers one file. "
            "Join the parts with `llama-gguf-split --merge`."
        )
    path = Path(model).expanduser()
    if path.is_file():
        written = portable(path, root)
        return written if written.startswith(("/", "~/")) else f"./{written}"
    if path.is_dir() and model:
        raise SkillbenchError(f"{model} is a folder. Name a .gguf file.")
    if (match := _HUB_FILE.fullmatch(model)) and not Path(model.split("/")[0]).exists():
        return f"hf:{match['repo']}/{match['file']}"
    if model.endswith(".gguf"):
        raise SkillbenchError(f"The model file {model} does not exist. Check the path.")
    close = difflib.get_close_matches(model.lower(), SHORT_NAMES, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise SkillbenchError(
        f"Unknown model {model!r}. {hint}Give the path of a GGUF, owner/repo/file.gguf on "
        f"Hugging Face, or one of: {', '.join(SHORT_NAMES)}."
    )


def fetch(source: str, revision: str | None, root: Path) -> ModelFile:
    """The GGUF on disk, downloaded if need be. With no `revision`, the hub's newest."""
    if source in _CONVERTED:
        return _fetch_converted(source, revision)
    source = _HOSTED.get(source, source)
    if source.startswith("hf:") and (match := _HUB_FILE.fullmatch(source)):
        return download(match["repo"], match["file"], revision)
    path = located(source, root)
    if not path.is_file():
        raise SkillbenchError(f"The pinned model file {path} is gone. Put it back, or pin another.")
    return ModelFile(path)


def _fetch_converted(name: str, revision: str | None) -> ModelFile:
    repo, folder = _CONVERTED[name], cache_dir() / "models" / name
    try:
        revision = revision or _metadata(repo, "config.json", None).revision
    except DownloadError:  # then the last conversion will do
        if cached := sorted(folder.glob("*.gguf"), key=lambda path: path.stat().st_mtime):
            return ModelFile(cached[-1], cached[-1].stem)
        raise
    target = folder / f"{revision}.gguf"
    if not target.exists():
        from skillbench.models import convert  # slow to import, and seldom needed

        files = {file: download(repo, file, revision).path for file in convert.INPUTS}
        convert.smollm_to_gguf(files, name, target)
    return ModelFile(target, revision)


def download(repo: str, file: str, revision: str | None) -> ModelFile:
    # Unless the user gave us a cache, share the hub's, which may have the file already.
    cache = cache_dir() / "hub" if os.environ.get("SKILLBENCH_CACHE") else None
    try:
        revision, expected, size = _metadata(repo, file, revision)
    except DownloadError:
        # A pinned file works offline, since the lock's sha256 is checked in place of the hub's.
        cached = hub.try_to_load_from_cache(repo, file, cache, revision) if revision else None
        if isinstance(cached, str):
            return ModelFile(Path(cached), revision)
        raise
    if size > 10 * MB and not hub.try_to_load_from_cache(repo, file, cache, revision):
        log.info("Downloading %s from %s (%s MB).", file, repo, f"{size // MB:,}")
    with _as_download_error(repo, file):
        path = Path(hub.hf_hub_download(repo, file, revision=revision, cache_dir=cache))
    actual = file_sha256(path) if len(expected) == 64 else blob_id(path.read_bytes())
    if actual != expected:
        path.resolve().unlink()  # the cache keeps a file, and a link to it
        path.unlink(missing_ok=True)
        raise SkillbenchError(
            f"{file} from {repo} has the hash {actual[:12]}, but the hub says {expected[:12]}. "
            "The damaged copy was deleted: try again."
        )
    return ModelFile(path, revision)


def _metadata(repo: str, file: str, revision: str | None) -> _HubMetadata:
    with _as_download_error(repo, file):
        url = hub.hf_hub_url(repo, file, revision=revision)
        found = hub.get_hf_file_metadata(url, timeout=METADATA_TIMEOUT)
    if not found.commit_hash or not found.etag:
        raise DownloadError(f"The hub gave no hash for {file} in {repo}. Check HF_ENDPOINT.")
    return _HubMetadata(found.commit_hash, found.etag, found.size or 0)


@contextmanager
def _as_download_error(repo: str, file: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        if isinstance(error, OSError) and (is_disk_full(error) or error.filename):
            raise  # the fault of a local file
        cause = one_line(str(error).strip().partition("\n")[0], 120) or type(error).__name__
        raise DownloadError(
            f"Can't download {file} from {repo} ({cause.rstrip('.')}). Check the name, the "
            "network and HF_TOKEN, or give the path of a GGUF that you have."
        ) from error
