"""What a harness is given for a trial, and whether it passed all of that on to the model.

This serves both the harnesses that we run and those whose traces we import.
"""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import yaml

from miners.tree import Tree
from skillbench import identity
from skillbench.agents.external.adapter import SkillSupport
from skillbench.agents.external.custom import CustomAgent
from skillbench.skills import catalog
from skillbench.skills.sets import SkillSet
from skillbench.skills.skill import Skill
from skillbench.tasks.trace import Call

_USAGE = (
    "These skills hold instructions for certain kinds of task. If one fits the task, read the "
    "file at its location before you do anything else, and follow it."
)

VERSION = 2  # raise it when a harness is given its task or skills differently; see `identity.py`
BEHAVIOUR = identity.behaviour("external", VERSION, _USAGE)


@dataclass(frozen=True)
class HarnessInput:
    """The statement, the skills and the custom agent, each in the form that the harness takes."""

    harness: SkillSupport
    custom: CustomAgent | None
    skill_set: SkillSet
    statement: str
    by_hand: bool = False  # a person runs the harness, and we see only its telemetry
    max_steps: int | None = None  # if the harness itself is told to stop there

    @property
    def prompt(self) -> str:
        parts = []
        if self.custom and not self.harness.custom_agent:
            parts.append(self.custom.body)
        for skill in self.skill_set.up_front:
            if not (skill.is_instructions and self.harness.instructions_file):
                parts.append(catalog.content(skill))
        if self.harness.skills == "catalog" and self.skill_set.on_demand:
            parts.append(f"{_USAGE}\n{catalog.listing(self.skill_set.on_demand)}")
        text = "\n\n".join([*parts, self.statement])
        # On a command line, these would be taken for a flag or one of the harness's own commands.
        if text.lstrip().startswith(("/", "!", "-")) and not self.by_hand:
            return f"Task: {text}"
        return text

    @property
    def skill_files(self) -> Tree:
        is_native = self.harness.skills == "native" and not self.skill_set.forced
        folder = self.harness.skills_folder if is_native else catalog.FOLDER
        return catalog.installed(self.skill_set.skills, folder)

    @property
    def instructions(self) -> Tree:
        """Text to append to the file that the harness always reads."""
        file = self.harness.instructions_file
        return catalog.appended(self.skill_set.skills, file) if file else {}

    def custom_file(self, name: str) -> dict[str, str]:
        """The custom agent's path and text. Its `model` is left out, or it would override ours."""
        if not (self.custom and self.harness.custom_agent):
            return {}
        fields, target = self.custom.fields, self.harness.custom_agent
        header = {"name": name, "description": fields.get("description") or name}
        header |= {key: fields[key] for key in target.keys if key in fields}
        return {target.file: f"---\n{yaml.safe_dump(header)}---\n{self.custom.body}\n"}

    @property
    def skill_in(self) -> str:
        """Where the model finds the skills, for the column of that name."""
        if not self.skill_set.skills:
            return ""
        if self.skill_set.on_demand:
            return "catalog"
        return "user" if self.skill_set.forced else "files"

    def skills_loaded(self, calls: Sequence[Call]) -> list[str]:
        up_front = [skill.name for skill in self.skill_set.up_front]
        return list(dict.fromkeys(up_front + [name for call in calls for name in call.loaded]))

    def undelivered(self, prompts: Sequence[str]) -> Iterator[str]:
        """Names each part of the briefing that is in none of the prompts the model was sent.

        Less is asked of a trial run by hand: a person may reword the statement, and telemetry may
        cut a long text short.
        """
        texts = {} if self.by_hand else {"the statement": self.statement}
        for skill in self.skill_set.up_front:
            texts[skill.name if skill.is_instructions else f"the skill {skill.name}"] = skill.body
        if self.custom:
            texts[f"the custom agent {self.custom.name}"] = self.custom.body
        for name, text in texts.items():
            if not any(is_quoted(text, prompt) for prompt in prompts):
                yield name
            elif not (self.by_hand or any(is_quoted_whole(text, prompt) for prompt in prompts)):
                yield f"the end of {name}"

        hint = "" if self.by_hand else ", which its front matter may hide: try --force-skills"
        for skill in self.skill_set.on_demand:
            if not any(is_described(skill, text) or is_named(skill, text) for text in prompts):
                yield f"the skill {skill.name}{hint}"

    def undescribed_skills(self, prompts: Sequence[str]) -> set[str]:
        """The skills that the model has to choose by their names alone."""
        return {
            skill.name
            for skill in self.skill_set.on_demand
            if any(is_named(skill, prompt) for prompt in prompts)
            and not any(is_described(skill, prompt) for prompt in prompts)
        }


# Finding our text in a prompt. Harnesses number its lines, and wrap, escape and shorten it, so
# only letters and digits are compared.

PASSAGE_LENGTH = 1000  # characters to look for, from the start of a text or from its end
DESCRIPTION_LENGTH = 20  # letters to look for; a harness with many skills cuts their descriptions
MIN_SHARE_FOUND = 0.8

# What a harness may fill in or leave out: arguments, variables, commands and comments.
_EXPANDED = re.compile(
    r"\$ARGUMENTS(\[\d+\])?|\$\d+|\$\{\w+\}|!`[^`]*`|```!.*?```|<!--.*?-->", re.S
)
_JSON_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")


def is_described(skill: Skill, prompt: str) -> bool:
    """Whether the prompt has the skill's name and the start of its description."""
    letters, description = _letters(prompt), _letters(skill.description)[:DESCRIPTION_LENGTH]
    return _letters(skill.name) in letters and description in letters


def is_named(skill: Skill, prompt: str) -> bool:
    """Whether the skill's name is in a list of skills, rather than just a word in the prompt."""
    name = re.escape(skill.name)
    as_bullet, among_others = rf"^[-*] {name}$", rf"invoke by name\):.* {name}(,|\.?$)"
    return bool(re.search(rf"(?m){as_bullet}|{among_others}|/{name}/SKILL\.md", prompt))


def is_quoted(text: str, prompt: str) -> bool:
    """Whether the prompt has most of the text's opening lines. One hit from a search is too few."""
    return _has_passage(_unexpanded_part(text)[:PASSAGE_LENGTH], prompt)


def is_quoted_whole(text: str, prompt: str) -> bool:
    ending = _unexpanded_part(text)[-PASSAGE_LENGTH:]
    return is_quoted(text, prompt) and _has_passage(ending, prompt)


def _unexpanded_part(text: str) -> str:
    return _EXPANDED.sub("\n", text).strip() or text


def _has_passage(passage: str, prompt: str) -> bool:
    lines = [_letters(line) for line in passage.splitlines()]
    if not any(lines):
        return passage.strip() in prompt
    letters = _letters(prompt)
    found = sum(len(line) for line in lines if line in letters)
    return found >= MIN_SHARE_FOUND * sum(map(len, lines))


def _letters(text: str) -> str:
    text = _JSON_ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else "", text)
    return re.sub(r"[\W_]+", "", html.unescape(text))
