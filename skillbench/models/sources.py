"""Find a model's weights from a short name, a name on Hugging Face, or a path."""

import difflib
import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from skillbench.activity import activity
from skillbench.errors import SkillbenchError
from skillbench.models import hub, parts
from skillbench.models.names import DEFAULT_TAG, HubName, choose, models_among
from skillbench.models.recipes import RECIPES, Recipe
from skillbench.storage import cache_dir, located, portable
from skillbench.text import gigabytes, one_line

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


@dataclass(frozen=True)
class ModelFile:
    path: Path  # of a split GGUF, the first part
    revision: str | None = None  # on the hub
    file: str | None = None  # on the hub, if the source doesn't name one


def canonical(model: str, root: Path) -> str:
    """The source to record in the lock, for a model as the user named it."""
    if model.lower() in SHORT_NAMES:
        return model.lower()
    path = Path(model).expanduser()
    if path.is_file():
        written = parts.first(portable(path, root))
        return written if written.startswith(("/", "~/")) else f"./{written}"
    if path.is_dir() and model:
        raise SkillbenchError(f"{model} is a folder. Name a .gguf file.")
    # Without a prefix, only the folders here tell a mistyped path from a name on the hub.
    is_path = Path(model.split("/")[0]).exists() or (
        path.suffix == ".gguf" and model.count("/") < 2
    )
    if (":" in model or not is_path) and (name := HubName.parse(model)):
        return name.source
    if model.endswith(".gguf"):
        raise SkillbenchError(f"The model file {model} does not exist. Check the path.")
    close = difflib.get_close_matches(model.lower(), SHORT_NAMES, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise SkillbenchError(
        f"Unknown model {model!r}. {hint}Give the path of a GGUF, owner/repo:{DEFAULT_TAG} on "
        f"Hugging Face, NAME@URL for a server such as Ollama, or one of: {', '.join(SHORT_NAMES)}."
    )


def short_name(source: str) -> str:
    name = _on_the_hub(source)
    return name.short if name else parts.stem(source)


def fetch(source: str, revision: str | None, root: Path, file: str | None = None) -> ModelFile:
    """The GGUF on disk, downloaded if need be. `revision` and `file` come from its pin."""
    if source in RECIPES:
        return _fetch_converted(RECIPES[source], revision)
    name = _on_the_hub(_HOSTED.get(source, source))
    found = _download(name, revision, file) if name else ModelFile(located(source, root))
    paths = parts.paths(found.path)
    if missing := [path for path in paths if not path.is_file()]:
        raise SkillbenchError(
            f"The pinned model file {found.path} is gone. Put it back, or pin another."
            if len(paths) == 1
            else f"{missing[0]} is missing. Put all {len(paths)} parts in one folder."
        )
    return found


def _on_the_hub(source: str) -> HubName | None:
    return HubName.parse(source) if source.startswith("hf:") else None


def _download(name: HubName, revision: str | None, file: str | None) -> ModelFile:
    revision = revision or name.revision
    chosen = name.file or file or _choose_file(name, revision)
    first = hub.find(name.repo, chosen, revision)
    others = [hub.find(name.repo, part, first.revision) for part in parts.names(chosen)[1:]]
    _require_room(chosen, [first, *others])
    paths = [part.download() for part in (first, *others)]
    return ModelFile(paths[0], first.revision, None if name.file else chosen)


def _choose_file(name: HubName, revision: str | None) -> str:
    try:
        models = models_among(hub.list_files(name.repo, revision))
        chosen = choose(models, name.tag)
    except hub.DownloadError:
        # Whatever else is in the cache says nothing of which file the hub would give.
        models = models_among(hub.cached_files(name.repo, revision))
        if not (chosen := choose(models, name.tag or DEFAULT_TAG)):
            raise
    if not models:
        raise SkillbenchError(
            f"{name.repo} has no model in the GGUF format. Choose a repository that has, such as "
            "one listed under Quantizations on its page."
        )
    if not chosen:
        raise SkillbenchError(
            f"{name.repo} has no GGUF for {name.tag}. It has: {one_line(', '.join(models), 1500)}."
        )
    log.info("Taking %s from %s.", chosen, name.repo)
    return chosen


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
