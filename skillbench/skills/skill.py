"""A skill: a folder with a SKILL.md, or a file of instructions such as AGENTS.md."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from miners.tree import Blob, Tree
from skillbench.errors import SkillbenchError
from skillbench.skills import frontmatter
from skillbench.storage import MB, digest, read_text
from skillbench.tasks.rules import SKILL_RULES, Rule, read_rules
from skillbench.tasks.withheld import grading_files, private_files, without
from skillbench.text import encodable, some
from skillbench.workspace.trees import contents, read_folder

log = logging.getLogger(__name__)

SKILL_MD = "SKILL.md"
MAX_SKILL_MD = MB
MAX_NAME, MAX_DESCRIPTION = 64, 1024  # characters, in the Agent Skills specification

_NAME = re.compile(r"\w[\w .:-]{0,99}")
_COMMAND = re.compile(r"(?i)```(ba|z)?sh(ell)?\b|\brun (`|(\w+ ){0,3}(tests?|suite|linter)\b)")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str  # empty for instructions
    body: str
    files: Tree  # read once, so that editing the skill during a run can't mix two versions
    folder: Path | None = None  # if it is on disk
    user_only: bool = False  # its `disable-model-invocation` hides it from the model
    rules: Sequence[Rule] = ()

    @property
    def is_instructions(self) -> bool:
        """Whether this is a file such as AGENTS.md, which is always in the prompt."""
        return not self.description

    def mentions(self, path: str) -> bool:
        """Whether the instructions name this file of the skill, or its folder."""
        folder, _, name = path.rpartition("/")
        return path == SKILL_MD or name in self.body or bool(folder and f"{folder}/" in self.body)

    @property
    def uses_its_files(self) -> bool:
        """Whether the instructions send the agent to other files of the skill."""
        others = () if self.is_instructions else self.files.keys() - {SKILL_MD}
        return any(map(self.mentions, others))

    @property
    def asks_for_commands(self) -> bool:
        """Whether it seems to tell the agent to run something."""
        return bool(_COMMAND.search(self.body))

    def with_body(self, body: str) -> "Skill":
        name = self.name if self.is_instructions else SKILL_MD
        head, _, tail = self.files[name].text().rpartition(self.body)
        file = Blob.of(f"{head}{body}{tail}".encode())
        return replace(self, body=body, files={**self.files, name: file})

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
    text = frontmatter.with_header_first(read_text(file, MAX_SKILL_MD), shown)
    text = frontmatter.with_whole_description(text, shown)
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
    description = encodable(description.strip())
    if faults := list(name_faults(name, description, folder.name)):
        log.warning("%s: some harnesses drop a skill whose %s.", shown, ", or whose ".join(faults))
    files = {**_bundled(folder, file.name, name), SKILL_MD: Blob.of(text.lstrip().encode())}
    user_only = str(fields.get("disable-model-invocation")).lower() in ("true", "yes", "on")
    return Skill(
        name, description, body, files, folder, user_only, read_rules(folder / SKILL_RULES)
    )


def name_faults(name: str, description: str, folder: str) -> Iterator[str]:
    """The breaches of the Agent Skills specification for which a harness may drop a skill."""
    if name != name.lower() or not all(map(str.isalnum, name.split("-"))):
        yield "`name` is not lower-case letters and digits, with single hyphens between them"
    if len(name) > MAX_NAME:
        yield f"`name` is over {MAX_NAME} characters"
    if name != folder:
        yield f"`name` is not that of its folder, {folder}"
    if len(description) > MAX_DESCRIPTION:
        yield f"`description` is over {MAX_DESCRIPTION:,} characters ({len(description):,})"


def _bundled(folder: Path, skill_md: str, name: str) -> Tree:
    """The skill's other files, but for those that an agent must not have."""
    files = {path: blob for path, blob in read_folder(folder).items() if path != skill_md}
    grading = grading_files(files)
    private = (
        [path for path in private_files(folder, files) if path not in grading] if files else []
    )
    if unexpected := [path for path in grading if not path.startswith("evals/")]:
        log.info("Withheld from %s, since they could grade it: %s.", name, some(unexpected))
    if private:
        log.info("Left out of %s, as secret or ignored by git: %s.", name, some(private))
    return {path: blob for path, blob in without(files, private).items() if path not in grading}


def load_instructions(file: Path, shown: object = None) -> Skill:
    body = frontmatter.without_header(read_text(file, MAX_SKILL_MD))
    if not body:
        raise SkillbenchError(f"{shown or file} is empty. Write some instructions in it.")
    return Skill(file.name, "", body, {file.name: Blob.of(f"{body}\n".encode())})
