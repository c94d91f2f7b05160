"""A skill: a folder with a SKILL.md, or a file of instructions such as AGENTS.md."""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from miners.tree import Blob, Tree
from skillbench.errors import SkillbenchError
from skillbench.skills import frontmatter
from skillbench.storage import MB, digest, read_text
from skillbench.tasks.evals import EVALS, QUERIES
from skillbench.text import encodable
from skillbench.workspace.trees import contents, read_folder

log = logging.getLogger(__name__)

SKILL_MD = "SKILL.md"
MAX_SKILL_MD = MB

_NAME = re.compile(r"\w[\w .:-]{0,99}")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str  # empty for instructions
    body: str
    files: Tree  # read once, so that editing the skill during a run can't mix two versions
    folder: Path | None = None  # if it is on disk

    @property
    def is_instructions(self) -> bool:
        """Whether this is a file such as AGENTS.md, which is always in the prompt."""
        return not self.description

    @property
    def sha256(self) -> str:
        return digest(contents(self.files))

    @property
    def text(self) -> str:
        """The whole skill, as it is shown to a model that has no tools."""
        if self.is_instructions:
            return self.body
        return f"# Skill: {self.name}\n{self.description}\n\n{self.body}"


def skill_md_in(folder: Path) -> Path | None:
    found = (path for path in sorted(folder.iterdir()) if path.name.lower() == SKILL_MD.lower())
    return next(found, None)


def load_skill(file: Path, shown: object = None) -> Skill:
    """Load the skill that a SKILL.md belongs to. Messages call that file `shown`."""
    shown, folder = shown or file, file.absolute().parent.resolve()
    text = read_text(file, MAX_SKILL_MD)
    fields, body = frontmatter.split(text, shown)
    name, description = fields.get("name") or folder.name, fields.get("description")
    name = " ".join(name.split()) if isinstance(name, str) else ""
    if not _NAME.fullmatch(name):
        raise SkillbenchError(f"{shown}: write `name` in up to 64 letters, digits and hyphens.")
    if not isinstance(description, str) or not description.strip():
        raise SkillbenchError(f"{shown}: add a `description` that says when the skill applies.")
    if not body:
        raise SkillbenchError(f"{shown} has no instructions. Write them below the front matter.")
    if not fields.get("name"):
        log.warning("%s has no `name`, so it goes by its folder's: %s.", shown, name)
        text = text.lstrip().replace("\n", f"\nname: {json.dumps(name)}\n", 1)
    bundled = read_folder(folder)
    # A skill's evals hold the answers, so the agent must not see them.
    has_evals = EVALS in bundled or QUERIES in bundled
    files = {
        path: blob
        for path, blob in bundled.items()
        if path != file.name and not (has_evals and path.startswith("evals/"))
    }
    files[SKILL_MD] = Blob.of(text.lstrip().encode())
    return Skill(name, encodable(description.strip()), body, files, folder)


def load_instructions(file: Path, shown: object = None) -> Skill:
    body = frontmatter.without_header(read_text(file, MAX_SKILL_MD))
    if not body:
        raise SkillbenchError(f"{shown or file} is empty. Write some instructions in it.")
    return Skill(file.name, "", body, {file.name: Blob.of(f"{body}\n".encode())})
