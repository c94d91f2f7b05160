"""Other ways to lay out the same words, for measuring how much a harmless edit can move a score."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from miners.tree import Blob
from skillbench.skills.sets import SkillSet
from skillbench.skills.skill import SKILL_MD, Skill

WIDTH = 72

_FENCED = re.compile(r"(?ms)^([ \t>]*)(`{3,}|~{3,}).*?(?:^[ \t>]*\2[`~]*[ \t]*$|\Z)")
_MARKER = r" {0,3}(?:[-*+]|\d{1,9}[.)]) "
# Only plain prose is touched: no heading, table, quote, markup, indented code or hard break.
_NOT_PROSE = re.compile(r"(?m)^(?: {4}|\t| *[#|><=]| *[-*_ ]{3,}$)|\||(?: {2}|\\)$")
_WORD = re.compile(r"""(?:(`+).*?\1(?!`)|"[^"]*"|\S)+""", re.DOTALL)  # code and quotes stay whole


@dataclass(frozen=True)
class Style:
    name: str
    _frame: str = "{}"
    _item: Callable[[str, list[str]], str] | None = None  # from a marker and words; None keeps it
    _between: str = "\n"  # items of a list

    def frame(self, request: str) -> str:
        """A statement may ask for exact text, so only what is around it changes."""
        return self._frame.format(request)

    def prose(self, text: str) -> str:
        parts, start = [], 0
        for code in [*_FENCED.finditer(text), None]:
            outside = text[start : code.start() if code else None]
            parts.append(re.sub(r"(?m)^[^\n]*\S[^\n]*(?:\n[^\n]*\S[^\n]*)*", self._block, outside))
            parts.append(code[0] if code else "")
            start = code.end() if code else start
        return "".join(parts)

    def skill_set(self, skill_set: SkillSet) -> SkillSet:
        return replace(skill_set, skills=tuple(map(self._skill, skill_set.skills)))

    def _skill(self, skill: Skill) -> Skill:
        if self._item is None:
            return skill
        body, name = self.prose(skill.body), skill.name if skill.is_instructions else SKILL_MD
        head, _, tail = skill.files[name].text().rpartition(skill.body)
        return replace(
            skill, body=body, files={**skill.files, name: Blob.of(f"{head}{body}{tail}".encode())}
        )

    def _block(self, block: re.Match[str]) -> str:
        if self._item is None or _NOT_PROSE.search(block[0]):
            return block[0]
        items = []
        for item in re.split(rf"\n(?={_MARKER})", block[0]):
            marker = (re.match(f"{_MARKER}| *", item) or [""])[0]
            items.append(
                self._item(marker, [word[0] for word in _WORD.finditer(item, len(marker))])
            )
        return self._between.join(items)


def _unwrapped(marker: str, words: list[str]) -> str:
    return marker + " ".join(words)


def _other_marker(marker: str, words: list[str]) -> str:
    return _unwrapped(marker.translate(str.maketrans("-*+.)", "*--).")), words)


def _broken(is_full: Callable[[str, str], bool]) -> Callable[[str, list[str]], str]:
    def lay_out(marker: str, words: list[str]) -> str:
        lines = [marker + "".join(words[:1])]
        for word in words[1:]:
            # A line that began with anything else could be read as a list or a heading.
            if word[0].isalpha() and is_full(lines[-1], word):
                lines.append(" " * len(marker) + word)
            else:
                lines[-1] += f" {word}"
        return "\n".join(lines)

    return lay_out


PLAIN = Style("")
VARIANTS = (
    Style("markers", "Task:\n\n{}", _other_marker),
    Style("unwrapped", "## Task\n\n{}", _unwrapped),
    Style(
        "sentences", "{}\n", _broken(lambda line, word: line.endswith(".") and word[0].isupper())
    ),
    Style("loose", "<task>\n{}\n</task>", _unwrapped, "\n\n"),
    Style("wrapped", "# Request\n{}", _broken(lambda line, word: len(line) + len(word) >= WIDTH)),
)
