"""Whether a skill is in what a model was sent.

Harnesses number lines, wrap, escape and cut what they pass on, so only letters and digits count.
"""

import html
import re

from skillbench.skills.skill import Skill

OPENING = 1000  # characters of a body; a harness may cut the rest
DESCRIPTION = 20  # letters of a description; a harness with many skills shortens them
SHARE = 0.8

# What a harness may fill in or leave out: arguments, variables, commands and comments.
_EXPANDED = re.compile(
    r"\$ARGUMENTS(\[\d+\])?|\$\d+|\$\{\w+\}|!`[^`]*`|```!.*?```|<!--.*?-->", re.S
)
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")


def is_listed(skill: Skill, text: str) -> bool:
    """Whether `text` offers the skill: its name, and the start of its description."""
    letters = _letters(text)
    return _letters(skill.name) in letters and _letters(skill.description)[:DESCRIPTION] in letters


def is_named(skill: Skill, text: str) -> bool:
    """Whether a list in `text` has the skill, if only by name. The word alone could be anywhere."""
    name = re.escape(skill.name)
    bare, among_others = rf"^[-*] {name}$", rf"invoke by name\):.* {name}(,|\.?$)"
    return bool(re.search(rf"(?m){bare}|{among_others}|/{name}/SKILL\.md", text))


def is_quoted(body: str, text: str) -> bool:
    """Most of its opening lines must be there: one, as a search would show it, is too little."""
    return _has(_fixed(body)[:OPENING], text)


def is_quoted_whole(body: str, text: str) -> bool:
    return is_quoted(body, text) and _has(_fixed(body)[-OPENING:], text)


def _fixed(body: str) -> str:
    return _EXPANDED.sub("\n", body).strip() or body


def _has(passage: str, text: str) -> bool:
    letters, lines = _letters(text), list(map(_letters, passage.splitlines()))
    found = sum(len(line) for line in lines if line in letters)
    return found >= SHARE * sum(map(len, lines)) if any(lines) else passage.strip() in text


def _letters(text: str) -> str:
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", text)
    return re.sub(r"[\W_]+", "", html.unescape(text))
