"""How skills are shown to an agent with tools: a list in its prompt, and a body on request."""

import posixpath
from collections.abc import Sequence
from html import escape

from miners.tree import Blob, Tree
from skillbench.skills.sets import SkillSet
from skillbench.skills.skill import SKILL_MD, Skill

FOLDER = ".agents/skills"
MAX_LISTED = 50  # of a skill's bundled files

USAGE = (
    "These skills hold instructions for certain kinds of task. If one fits the task, load it "
    "with the skill tool before you do anything else, and follow it."
)


def installed(skills: Sequence[Skill], *folders: str) -> Tree:
    """The skills' files, at the paths where an agent finds them: in each of `folders`, or ours."""
    return {
        posixpath.normpath(f"{folder}/{skill.name}/{path}"): blob
        for folder in folders or [FOLDER]
        for skill in skills
        if not skill.is_instructions
        for path, blob in skill.files.items()
    }


def appended(skills: Sequence[Skill], *files: str) -> Tree:
    """The instructions among `skills`, as text to add to the end of each of `files`."""
    text = "".join(f"\n{skill.body}\n" for skill in skills if skill.is_instructions)
    return dict.fromkeys(files, Blob.of(text.encode())) if text else {}


def location(skill: Skill) -> str:
    return f"{FOLDER}/{skill.name}/{SKILL_MD}"


def bundled(skill: Skill) -> list[str]:
    """The paths of its files, apart from its SKILL.md."""
    return [path for path in sorted(installed([skill])) if path != location(skill)]


def briefing(skill_set: SkillSet) -> list[str]:
    """The paragraphs that end the system prompt. With no skills there are none."""
    parts = [f"Follow these instructions.\n\n{content(skill)}" for skill in skill_set.up_front]
    if skill_set.on_demand:
        parts.append(f"{USAGE}\n{listing(skill_set.on_demand)}")
    return parts


def listing(skills: Sequence[Skill]) -> str:
    return "\n".join(["<available_skills>", *map(_entry, skills), "</available_skills>"])


def content(skill: Skill) -> str:
    """What the agent reads when the skill is loaded: its body, and the names of its files."""
    if skill.is_instructions:
        return skill.body
    files = [escape(path, quote=False) for path in bundled(skill)]
    lines = [f'<skill_content name="{skill.name}">', skill.body]
    if files:
        lines += ["", "<skill_resources>"]
        lines += [f"<file>{path}</file>" for path in files[:MAX_LISTED]]
        if len(files) > MAX_LISTED:
            lines.append(f"and {len(files) - MAX_LISTED} more")
        lines.append("</skill_resources>")
    return "\n".join([*lines, "</skill_content>"])


def _entry(skill: Skill) -> str:
    fields = {"name": skill.name, "description": skill.description, "location": location(skill)}
    tags = "".join(f"<{tag}>{escape(text, quote=False)}</{tag}>" for tag, text in fields.items())
    return f"<skill>{tags}</skill>"
