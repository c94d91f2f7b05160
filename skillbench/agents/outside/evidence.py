"""Whether a skill is in what a model was sent.

Harnesses number lines, wrap, escape and cut what they pass on, so only letters and digits count.
"""

import html
import re

from skillbench.skills.skill import Skill

OPENING = 1000  # characters of a body; a harness may cut the rest
DESCRIPTION = 20  # letters of a description; a harness with many skills shortens them
SHARE = 0.8

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")


def is_listed(skill: Skill, text: str) -> bool:
    """Whether `text` offers the skill: its name, and the start of its description."""
    letters = _letters(text)
    return _letters(skill.name) in letters and _letters(skill.description)[:DESCRIPTION] in letters


def is_named(skill: Skill, text: str) -> bool:
    """Whether a list in `text` has the skill, if only by name. The word alone could be anywhere."""
    name = re.escape(skill.name)
    return bool(re.search(rf"(?m)^[-*] {name}(:|$)|<name>\s*{name}\s*</name>|/{name}/SKILL", text))


def is_quoted(body: str, text: str) -> bool:
    """Most of its opening lines must be there: one, as a search would show it, is too little."""
    letters, lines = _letters(text), list(map(_letters, body[:OPENING].splitlines()))
    found = sum(len(line) for line in lines if line in letters)
    return found >= SHARE * sum(map(len, lines)) if any(lines) else body.strip() in text


def _letters(text: str) -> str:
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", text)
    return re.sub(r"[\W_]+", "", html.unescape(text))
