"""Write a mined task's file without losing what its user has changed there, comments included."""

import logging
import re
from pathlib import Path
from typing import Any

import tomli_w
import tomlkit

from miners.manifests import table
from skillbench.storage import MAX_RECORD_BYTES, digest, read_text, read_versioned, write_bytes
from skillbench.tasks.task import MinedTask

log = logging.getLogger(__name__)

CHECKSUMS = "as_mined"  # a table with a hash of each editable value, which shows later edits
EDITABLE = ("statement", "tags", "flags", "environment", "oracle")
# A task from format 1 has no checksums. These count as edited if mining again gives other values.
_USUALLY_EDITED = ("statement", "tags", "flags")

# What a `fix` statement adds to the commit's message: a list, and up to two blocks of code.
_AFTER_MESSAGE = re.compile(
    r"\n\n(?:These tests fail, and should pass|The change must provide these names):(?:\n- .*)+"
    r"(?:\n\n(?:The tests' new lines:\n|Their output:\n)?(`{3,})\w*\n(?s:.*?)\n\1$){0,2}",
    re.MULTILINE,
)


def save_keeping_edits(task: MinedTask, path: Path) -> None:
    new = task.model_dump(mode="json", exclude_none=True)
    checksums = {CHECKSUMS: {key: _checksum(new[key]) for key in EDITABLE}}
    if not path.is_symlink() and not path.exists():
        write_bytes(path, _as_toml(new | checksums).encode())
        return
    old = read_versioned(path)
    kept = {key: old[key] for key in EDITABLE if key in old and _is_edited(key, old, new)}
    if "statement" in kept and old.get("mode", "tests") != task.mode:
        kept["statement"] = _in_mode_of(task.statement, kept["statement"])
    if names := [f"`{key}`" for key in kept if kept[key] != new[key]]:
        log.info("%s keeps your %s.", task.id, " and ".join(names))
    rewrite(path, new | kept | checksums)


def rewrite(path: Path, data: dict[str, Any]) -> None:
    """Make the TOML file hold `data`, changing only the values that differ."""
    document = tomlkit.parse(read_text(path, MAX_RECORD_BYTES))
    _update(document, tomlkit.parse(_as_toml(data)))
    write_bytes(path, document.as_string().encode())


def _update(old: Any, new: Any) -> None:
    for key in old.keys() - new.keys():
        del old[key]
    for key, value in new.items():
        before, after = _tables_in(old.get(key)), _tables_in(value)
        if before and len(before) == len(after):
            for pair in zip(before, after, strict=True):
                _update(*pair)
        elif key not in old or old[key] != value:
            old[key] = value


def _tables_in(value: object) -> list[dict[str, Any]]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _is_edited(key: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    if as_mined := table(old, CHECKSUMS).get(key):
        return bool(as_mined != _checksum(old[key]))
    return key in _USUALLY_EDITED and old[key] != new[key]


def _in_mode_of(mined: str, edited: str) -> str:
    """The user's words, with the part that shows tests or names taken from `mined`."""
    part = found[0] if (found := _AFTER_MESSAGE.search(mined)) else ""
    text, replaced = _AFTER_MESSAGE.subn(lambda _: part, edited, count=1)
    return text if replaced else f"{edited.rstrip()}{part}\n"


def _checksum(value: object) -> str:
    return digest(value)[:8]


def _as_toml(data: dict[str, Any]) -> str:
    return tomli_w.dumps(data, multiline_strings=True)
