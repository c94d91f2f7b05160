"""Find a model's weights from a short name, a file on Hugging Face, or a path."""

import difflib
import logging
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from skillbench.activity import activity
from skillbench.errors import SkillbenchError
from skillbench.models import hub
from skillbench.models.recipes import RECIPES, Recipe
from skillbench.storage import cache_dir, located, portable
from skillbench.text import gigabytes

log = logging.getLogger(__name__)

DEFAULT_MODEL = "qwen3.5-4b"
STAND_IN = "smollm3-3b"  # where the hub refuses the default

# Published as GGUF.
_HOSTED = {
    "qwen3.5-4b": "hf:unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf",
    "qwen3.5-9b": "hf:unsloth/Qwen3.5-9B-GGUF/Qwen3.5-9B-Q4_K_M.gguf",
    "qwen3.8-27b": "hf:unsloth/Qwen3.8-27B-GGUF/Qwen3.8-27B-UD-Q4_K_M.gguf",
}
SHORT_NAMES = [*RECIPES, *_HOSTED]

_HUB_FILE = re.compile(
    r"(?:hf:(?://)?|https://huggingface\.co/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)[/:]"
    r"(?:(?:blob|resolve)/main/)?(?P<file>[^?]+\.gguf)(\?download=true)?"
)


@dataclass(frozen=True)
class ModelFile:
    path: Path
    revision: str | None = None  # on the hub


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
    if source in RECIPES:
        return _fetch_converted(RECIPES[source], revision)
    source = _HOSTED.get(source, source)
    if source.startswith("hf:") and (match := _HUB_FILE.fullmatch(source)):
        file = hub.find(match["repo"], match["file"], revision)
        _require_room(file.name, [file])
        return ModelFile(file.download(), file.revision)
    path = located(source, root)
    if not path.is_file():
        raise SkillbenchError(f"The pinned model file {path} is gone. Put it back, or pin another.")
    return ModelFile(path)


def _fetch_converted(recipe: Recipe, revision: str | None) -> ModelFile:
    folder = cache_dir() / "models" / recipe.name
    revision = revision or _newest_revision(recipe, folder)
    target = folder / f"{revision}.gguf"
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with activity(f"waiting for {recipe.name} to be converted"), FileLock(f"{folder}.lock"):
            if not target.exists():  # another process may have made it meanwhile
                _convert(recipe, revision, target)
    return ModelFile(target, revision)


def _newest_revision(recipe: Recipe, folder: Path) -> str:
    """If the hub can't say, the last to be converted will do, or else the last downloaded."""
    try:
        return hub.ask(recipe.repo, recipe.shards[-1], None).revision
    except hub.DownloadError:
        if converted := sorted(folder.glob("*.gguf"), key=lambda path: path.stat().st_mtime):
            revision = converted[-1].stem
        elif downloaded := hub.cached(recipe.repo, recipe.shards[-1], None):
            revision = downloaded.revision
        else:
            raise
    log.info("The hub can't be asked for the newest %s. Using the cached one.", recipe.name)
    return revision


def _convert(recipe: Recipe, revision: str, target: Path) -> None:
    from skillbench.models import convert  # slow to import, and seldom needed

    for partial in target.parent.glob(".*.tmp"):  # left by a process that was killed
        partial.unlink()
    files = [hub.find(recipe.repo, name, revision) for name in recipe.files]
    _require_room(recipe.name, files, int(recipe.size_ratio * sum(file.size for file in files)))
    paths = {file.name: file.download() for file in files}
    log.info("Converting %s to GGUF, which is done only once.", recipe.name)
    convert.to_gguf(recipe, paths, target)


def _require_room(name: str, files: Sequence[hub.HubFile], converted_bytes: int = 0) -> None:
    """Refuse before anything is downloaded. The two caches may or may not share a disk."""
    downloads = sum(file.bytes_to_download for file in files)
    needed, disks = Counter[int](), {}  # both by device
    for folder, size in ((hub.downloads_dir(), downloads), (cache_dir(), converted_bytes)):
        existing = next(filter(Path.exists, (folder, *folder.parents)))
        device, free = existing.stat().st_dev, shutil.disk_usage(existing).free
        needed[device] += size
        disks[device] = folder, free
    for device, (folder, free) in disks.items():
        if needed[device] > free:
            raise SkillbenchError(
                f"{name} needs {gigabytes(needed[device])} of disk at {folder}, and "
                f"{gigabytes(free)} is free. Free some, or set SKILLBENCH_CACHE to a folder on "
                "another disk."
            )
