"""Pin models, and check them against their pins before a run."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from skillbench.activity import activity
from skillbench.errors import SkillbenchError, explained
from skillbench.models import parts, sources
from skillbench.models.hub import DownloadError, DownloadRefused
from skillbench.models.lock import DEFAULT_CONTEXT, LOCK, Lock, Pin, Settings
from skillbench.models.probe import ProbeResult, probe
from skillbench.models.template import ChatTemplate
from skillbench.storage import MB, digest, file_sha256, located, portable, read_text
from skillbench.text import StrPath

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """A model on disk that matches its pin."""

    name: str
    path: Path  # of a split GGUF, the first part
    pin: Pin
    backend: str  # such as `cpu-x86_64` or `cuda`
    build: str  # a hash of what else on this machine can change a logit
    chat_template: str
    bytes_per_token: int  # of memory, for each token of context

    @property
    def file_bytes(self) -> int:
        return sum(part.stat().st_size for part in parts.paths(self.path))


@explained()
def pin(
    model: StrPath | None = None,
    *,
    check: bool = False,
    update: bool = False,
    chat_template: StrPath | None = None,
    root: StrPath = ".",
    **settings: float | bool | str | None,
) -> Model:
    """Record `model` in `.bench/lock.toml` and make it the default.

    `settings` are those of the lock, such as `context`, `max_tokens` and `temperature`. Pinning
    again keeps the settings and the hub revision, unless `update` asks for the newest, and accepts
    the weights and the engine as they now are. `check` instead raises unless the weights, template
    and engine of `model`, or of the default, are as pinned.
    """
    root = Path(root)
    lock = Lock.load(root)
    if check:
        return _check_pin(lock, str(model or lock.default or ""), root)
    if model is None:
        raise SkillbenchError("Name the model to pin, such as qwen3.5-4b or the path of a GGUF.")
    name, source = _identify(lock, str(model), root)
    old = lock.models.get(name)
    template_file = portable(Path(chat_template), root) if chat_template else None
    pinned = _make_pin(name, source, root, settings, old, template_file, update)
    if old and old.sha256 != pinned.pin.sha256:
        log.warning("The weights of %s changed: earlier results are of another model.", name)
    _warn_if_thinking_is_ignored(pinned)
    _save_pin(pinned, root, default=True)
    return pinned


def _check_pin(lock: Lock, model: str, root: Path) -> Model:
    """Unlike a run, this pins nothing new, and refuses another engine."""
    name = _identify(lock, model, root)[0] if model else None
    if name is None or name not in lock.models:
        raise SkillbenchError(
            f"{root / LOCK} does not pin {model or 'a default'}. Run `skillbench pin`."
        )
    found, engine = _open(name, root), lock.models[name].engine
    if found.pin.engine != engine:
        raise SkillbenchError(
            f"{name} is pinned with {engine}, not {found.pin.engine}. Install that."
        )
    return found


def checked_models(
    names: Sequence[str], overrides: Mapping[str, object], root: Path
) -> list[Model]:
    """The models for a run, pinning any that are new. `overrides` apply to this run alone."""
    lock = Lock.load(root)
    if names:
        models = [_open(name, root) for name in names]
    elif not lock.models:
        models = [_pin_default(root)]
    elif lock.default is not None or len(lock.models) == 1:
        models = [_open(lock.default or next(iter(lock.models)), root)]
    else:
        raise SkillbenchError(f"{root / LOCK} has no `default`. Choose one with --model.")
    unique = {model.name: model for model in models}
    models = [_with_overrides(model, overrides) for model in unique.values()]
    for model in models:
        _warn_if_thinking_is_ignored(model)
    return models


def settings_of(
    names: Sequence[str], overrides: Mapping[str, object], root: Path
) -> list[Settings]:
    """About what `checked_models` will give, found without fetching or pinning anything."""
    lock = Lock.load(root)
    known = [_identify(lock, name, root)[0] for name in names] or [lock.default or ""]
    known = list(lock.models) if len(lock.models) == 1 and not names else known
    pins = {
        name: lock.models[name].settings if name in lock.models else Settings() for name in known
    }
    return [
        _merge_settings(name or sources.DEFAULT_MODEL, pin, overrides) for name, pin in pins.items()
    ]


def _pin_default(root: Path) -> Model:
    try:
        return _open(sources.DEFAULT_MODEL, root)
    except DownloadRefused as refusal:
        log.warning(
            "No model is pinned, and the hub refuses the default, %s. Pinning %s instead; "
            "`skillbench pin` chooses another. %s",
            sources.DEFAULT_MODEL,
            sources.STAND_IN,
            refusal,
        )
        return _open(sources.STAND_IN, root)
    except DownloadError as error:  # it may pass, and a pin is for good
        raise DownloadError(
            f"{error} Nothing was pinned: try again, or choose a model with `skillbench pin`."
        ) from error


def _open(model: str, root: Path) -> Model:
    """Check `model` against its pin, or pin it if it has none."""
    lock = Lock.load(root)
    name, source = _identify(lock, model, root)
    old = lock.models.get(name)
    if old is None:
        pinned = _make_pin(name, source, root, changes={})
        _save_pin(pinned, root, default=not lock.models)
        log.info("Pinned %s in %s.", name, root / LOCK)
        return pinned

    path = sources.fetch(old.source, old.revision, root, old.file).path
    hashes = _hash_parts(name, path)
    if _combined(hashes) != old.sha256:
        files = zip(parts.paths(path), hashes, old.parts or [old.sha256], strict=False)
        changed = (file for file in files if file[1] != file[2])
        part, actual, expected = next(changed, (path, _combined(hashes), old.sha256))
        raise SkillbenchError(
            f"The weights of {name} changed: {part} has sha256 {actual[:12]}, but the lock says "
            f"{expected[:12]}. Restore the file (a download is fetched again if you delete it), "
            f"or accept the new weights with `skillbench pin {name}`."
        )
    probed = probe(path, old.sha256)
    template = _chat_template(name, probed, old.chat_template_file, root)
    if _sha256(template) != old.chat_template_sha256:
        raise SkillbenchError(
            f"The chat template of {name} is not the one in the lock. Restore it, "
            f"or accept it with `skillbench pin {name}`."
        )
    if probed.engine != old.engine:
        log.warning(
            "%s was pinned with %s, and this is %s, so replies may differ. Rows record the engine "
            "that ran; `skillbench pin %s` accepts it.",
            name,
            old.engine,
            probed.engine,
            name,
        )
    running = old.model_copy(update={"engine": probed.engine})
    return Model(
        name, path, running, probed.backend, probed.build, template, probed.bytes_per_token
    )


def _identify(lock: Lock, model: str, root: Path) -> tuple[str, str]:
    """The model's name in the lock, and its source."""
    if model in lock.models:
        return model, lock.models[model].source
    source = sources.canonical(model, root)
    for name, pinned in lock.models.items():
        if pinned.source == source:
            return name, source
    if source in sources.SHORT_NAMES:
        return source, source
    name = sources.short_name(source)
    if name in lock.models or name.lower() in sources.SHORT_NAMES:
        name += f"-{digest(source)[:6]}"
    return name, source


def _make_pin(
    name: str,
    source: str,
    root: Path,
    changes: Mapping[str, object],
    old: Pin | None = None,
    template_file: str | None = None,
    update: bool = False,
) -> Model:
    """Pin the files as they now are. What the caller doesn't change is kept from the `old` pin."""
    revision, file = (old.revision, old.file) if old and not update else (None, None)
    weights = sources.fetch(source, revision, root, file)
    hashes = _hash_parts(name, weights.path)
    with activity(f"loading {name}"):
        probed = probe(weights.path, _combined(hashes))
    template_file = template_file or (old.chat_template_file if old else None)
    template = _chat_template(name, probed, template_file, root)
    context = min(DEFAULT_CONTEXT, probed.trained_context or DEFAULT_CONTEXT)
    defaults = {"context": context, "max_tokens": min(Settings().max_tokens, context // 4)}
    settings = old.settings if old else Settings.parse(defaults, name)
    pinned = Pin(
        source=source,
        file=weights.file,
        sha256=_combined(hashes),
        parts=hashes if len(hashes) > 1 else None,
        revision=weights.revision,
        engine=probed.engine,
        chat_template_sha256=_sha256(template),
        chat_template_file=template_file,
        settings=_merge_settings(name, settings, changes),
    )
    return Model(
        name, weights.path, pinned, probed.backend, probed.build, template, probed.bytes_per_token
    )


def _hash_parts(name: str, path: Path) -> list[str]:
    with activity(f"checking the weights of {name}"):
        return [file_sha256(part) for part in parts.paths(path)]


def _combined(hashes: Sequence[str]) -> str:
    return hashes[0] if len(hashes) == 1 else digest(*hashes)


def _chat_template(name: str, probed: ProbeResult, file: str | None, root: Path) -> str:
    text = read_text(located(file, root), MB) if file else probed.chat_template
    if not text:
        raise SkillbenchError(
            f"{name} has no chat template, and guessing one would skew its scores. Use an "
            "instruction-tuned GGUF, or give one with `skillbench pin MODEL --chat-template FILE`."
        )
    ChatTemplate(text)  # refuses one that doesn't render
    return text


def _warn_if_thinking_is_ignored(model: Model) -> None:
    """Thinking can always be turned off, since the engine ends it as soon as it starts."""
    if ChatTemplate(model.chat_template, thinking=model.pin.settings.thinking).ignores_thinking:
        log.warning(
            "`thinking` can't make %s think: its chat template has no switch for it that "
            "skillbench knows. The model thinks only if it starts to by itself.",
            model.name,
        )


def _merge_settings(name: str, settings: Settings, changes: Mapping[str, object]) -> Settings:
    """A change of None is no change. A smaller context shrinks the reply's share with it."""
    given = {key: value for key, value in changes.items() if value is not None}
    merged = settings.model_dump() | given
    if "max_tokens" not in given and isinstance(context := given.get("context"), int):
        merged["max_tokens"] = max(1, min(settings.max_tokens, context // 4))
    return Settings.parse(merged, f"Settings for {name}")


def _with_overrides(model: Model, overrides: Mapping[str, object]) -> Model:
    settings = _merge_settings(model.name, model.pin.settings, overrides)
    return replace(model, pin=model.pin.model_copy(update={"settings": settings}))


def _save_pin(model: Model, root: Path, default: bool) -> None:
    lock = Lock.load(root)  # again, since a download can take long enough for it to change
    models = lock.models | {model.name: model.pin}
    Lock(default=model.name if default else lock.default, models=models).write(root / LOCK)


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
