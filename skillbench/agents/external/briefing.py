"""Hand an arm's skills and custom agent to a harness, and see that they reach the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from miners.tree import Blob, Tree
from skillbench import identity
from skillbench.agents.external.adapter import Adapter
from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.external.evidence import is_listed, is_named, is_quoted, is_quoted_whole
from skillbench.skills import catalog
from skillbench.skills.sets import SkillSet
from skillbench.skills.skill import Skill

_USAGE = (
    "These skills hold instructions for certain kinds of task. If one fits the task, read the "
    "file at its location before you do anything else, and follow it."
)

VERSION = 1  # raise it when a harness is given its task or skills differently; see `identity.py`
BEHAVIOUR = identity.behaviour("external", VERSION, _USAGE)


@dataclass(frozen=True)
class Briefing:
    adapter: Adapter
    custom: CustomAgent | None
    skill_set: SkillSet  # forced, if the harness has no way to load a skill
    request: str

    @property
    def prompt(self) -> str:
        adapter, filed = self.adapter, self._filed
        parts = [self.custom.body] if self.custom and not adapter.custom_agent else []
        parts += (catalog.content(skill) for skill in self.skill_set.up_front if skill not in filed)
        if adapter.skills == "catalog" and self.skill_set.on_demand:
            parts.append(f"{_USAGE}\n{catalog.listing(self.skill_set.on_demand)}")
        text = "\n\n".join([*parts, self.request])
        # Harnesses take these for the start of a command of their own, or of a flag.
        return f"Task: {text}" if text.lstrip().startswith(("/", "!", "-")) else text

    @property
    def skill_files(self) -> Tree:
        is_native = self.adapter.skills == "native" and not self.skill_set.forced
        folder = self.adapter.skills_folder if is_native else catalog.FOLDER
        return catalog.installed(self.skill_set.skills, folder)

    @property
    def instructions(self) -> Tree:
        """To add to the end of the file that the harness always reads."""
        text, file = "".join(f"\n{s.body}\n" for s in self._filed), self.adapter.instructions_file
        return {file: Blob.of(text.encode())} if file and text else {}

    @property
    def skill_in(self) -> str:
        if self.skill_set.on_demand:
            return "catalog"
        return "" if not self.skill_set.skills else "user" if self.skill_set.forced else "files"

    def custom_file(self, name: str) -> dict[str, str]:
        """Its `model` is left out, since that would win over ours."""
        if not (self.custom and (slot := self.adapter.custom_agent)):
            return {}
        fields = self.custom.fields
        header = {"name": name, "description": fields.get("description") or name}
        header |= {key: fields[key] for key in slot.keys if key in fields}
        return {slot.file: f"---\n{yaml.safe_dump(header)}---\n{self.custom.body}\n"}

    def missing(self, prompts: Sequence[str]) -> Iterator[str]:
        """What is in none of the prompts that the model was sent."""
        texts = {"the statement": self.request}
        texts |= {
            skill.name if skill.is_instructions else f"the skill {skill.name}": skill.body
            for skill in self.skill_set.up_front
        }
        texts |= {f"the custom agent {self.custom.name}": self.custom.body} if self.custom else {}
        for name, text in texts.items():
            if not any(is_quoted_whole(text, prompt) for prompt in prompts):
                has_begun = any(is_quoted(text, prompt) for prompt in prompts)
                yield f"the end of {name}" if has_begun else name
        for skill in self.skill_set.on_demand:
            if not any(is_listed(skill, prompt) or is_named(skill, prompt) for prompt in prompts):
                yield f"the skill {skill.name}, which its front matter may hide: try --force-skills"

    def undescribed(self, prompts: Sequence[str]) -> set[str]:
        """The skills that the model has to choose by their names alone."""
        named = (s for s in self.skill_set.on_demand if any(is_named(s, p) for p in prompts))
        return {s.name for s in named if not any(is_listed(s, p) for p in prompts)}

    @property
    def _filed(self) -> list[Skill]:
        has_file = bool(self.adapter.instructions_file)
        return [skill for skill in self.skill_set.skills if skill.is_instructions and has_file]
