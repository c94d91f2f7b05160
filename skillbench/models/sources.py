"""Where a model's weights come from: a short name, a file on the hub, or a path."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

from skillbench.errors import SkillbenchError
from skillbench.storage import cache_dir, located, portable

DEFAULT_MODEL = "qwen3.5-4b"
FALLBACK_MODEL = "smollm2-360m"

_CONVERTED = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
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


@dataclass(frozen=True)
class Weights:
    path: Path
    revision: str | None = None


def canonical(model: str, root: Path) -> str:
    """What the user typed, as the lock records it."""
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
    raise SkillbenchError(
        f"Unknown model {model!r}. {f'Did you mean {close[0]}? ' if close else ''}Give the path "
        f"of a GGUF, owner/repo/file.gguf on Hugging Face, or one of: {', '.join(SHORT_NAMES)}."
    )


def fetch(source: str, revision: str | None, root: Path) -> Weights:
    """The weights on disk, downloaded if need be. With no `revision`, the hub's newest."""
    if source in _CONVERTED:
        return _converted(source, revision)
    source = _HOSTED.get(source, source)
    if source.startswith("hf:") and (match := _HUB_FILE.fullmatch(source)):
        from skillbench.models import hub

        return Weights(*hub.download(match["repo"], match["file"], revision))
    path = located(source, root)
    if not path.is_file():
        raise SkillbenchError(f"The pinned model file {path} is gone. Put it back, or pin another.")
    return Weights(path)


def _converted(name: str, revision: str | None) -> Weights:
    folder = cache_dir() / "models" / name
    if revision and (folder / f"{revision}.gguf").exists():
        return Weights(folder / f"{revision}.gguf", revision)

    from skillbench.models import convert, hub

    repo = _CONVERTED[name]
    try:
        revision = revision or hub.newest_revision(repo, "config.json")
    except hub.DownloadError:
        if cached := sorted(folder.glob("*.gguf"), key=lambda path: path.stat().st_mtime):
            return Weights(cached[-1], cached[-1].stem)
        raise
    target = folder / f"{revision}.gguf"
    if not target.exists():
        files = {file: hub.download(repo, file, revision)[0] for file in convert.INPUTS}
        convert.smollm_to_gguf(files, name, target)
    return Weights(target, revision)
