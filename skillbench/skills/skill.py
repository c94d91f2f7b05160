"""A skill: a folder with a SKILL.md."""

import json
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from miners.tree import EXECUTABLE, FILE, Blob, Tree
from skillbench.errors import SkillbenchError
from skillbench.skills import frontmatter
from skillbench.storage import MB, digest, read_text

log = logging.getLogger(__name__)

MAX_SKILL_MD = MB
MAX_FILES = 2_000
MAX_BYTES = 64 * MB

_IGNORED = {".git", "node_modules", "__pycache__", ".DS_Store", ".venv", ".bench"}


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path
    files: Tree  # read once, so that editing the skill during a run can't mix two versions

    @property
    def sha256(self) -> str:
        return digest({path: (blob.mode, blob.id) for path, blob in self.files.items()})

    @property
    def text(self) -> str:
        """The skill as a model reads it."""
        return f"# Skill: {self.name}\n{self.description}\n\n{self.body}"


def load_skill(path: Path) -> Skill:
    """Load the skill in a folder, or the one that a SKILL.md belongs to."""
    file = _find(path)
    text = read_text(file, MAX_SKILL_MD)
    fields, body = frontmatter.split(text, file)
    folder = file.parent.resolve()
    name, description = fields.get("name") or folder.name, fields.get("description")
    if not isinstance(name, str) or not re.fullmatch(
        r"\w[\w .:-]{0,99}", name := " ".join(name.split())
    ):
        raise SkillbenchError(f"{file}: write `name` in up to 64 letters, digits and hyphens.")
    if not isinstance(description, str) or not description.strip():
        raise SkillbenchError(f"{file}: add a `description` that says when the skill applies.")
    if not body:
        raise SkillbenchError(f"{file} has no instructions. Write them below the front matter.")
    if not fields.get("name"):
        log.warning("%s has no `name`, so it goes by its folder's: %s.", file, name)
        text = text.replace("\n", f"\nname: {json.dumps(name)}\n", 1) if text[0] == "-" else text
    files = _bundled(folder, file.name) | {"SKILL.md": Blob.of(text.lstrip().encode())}
    # YAML's escapes can spell half of a surrogate pair, which no file or prompt can hold.
    description = description.strip().encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return Skill(name, description, body, folder, files)


def _find(path: Path) -> Path:
    if not path.exists():
        raise SkillbenchError(f"The skill {path} does not exist. Name a folder with a SKILL.md.")
    options = sorted(path.iterdir()) if path.is_dir() else [path]
    if found := [option for option in options if option.name.lower() == "skill.md"]:
        return found[0]
    inner = next(path.glob("*/SKILL.md"), None)
    hint = f"Did you mean {inner.parent}?" if inner else "Name a folder that has one."
    raise SkillbenchError(f"{path} is not a skill: it has no SKILL.md. {hint}")


def _bundled(folder: Path, skill_md: str) -> dict[str, Blob]:
    files: dict[str, Blob] = {}
    size = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - _IGNORED)
        for path in (Path(parent, name) for name in [*folders, *sorted(set(names) - _IGNORED)]):
            if path == folder / skill_md:
                continue
            if path.is_symlink() and (path.is_dir() or not path.resolve().is_relative_to(folder)):
                log.warning("%s links to a folder or out of the skill, and is left out.", path)
            elif path.is_file():
                size += path.stat().st_size
                if size > MAX_BYTES or len(files) >= MAX_FILES:
                    raise SkillbenchError(
                        f"The skill {folder} is over the limit of {MAX_FILES:,} files or "
                        f"{MAX_BYTES // MB} MB. Give it a folder of its own."
                    )
                mode = EXECUTABLE if path.stat().st_mode & 0o100 else FILE
                files[path.relative_to(folder).as_posix()] = Blob.of(path.read_bytes(), mode)
    return files
