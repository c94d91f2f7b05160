"""Other ways to lay out the same words, for measuring how much a harmless edit can move a score."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from skillbench.skills.sets import SkillSet
from skillbench.skills.skill import Skill

WIDTH = 72

ItemLayout = Callable[[str, list[str]], str]  # from an item's list marker and its words

_FENCED = re.compile(r"(?ms)^([ \t>]*)(`{3,}|~{3,}).*?(?:^[ \t>]*\2[`~]*[ \t]*$|\Z)")
_BLOCK = re.compile(r"(?m)^[^\n]*\S[^\n]*(?:\n[^\n]*\S[^\n]*)*")  # lines with no blank between
_MARKER = r" {0,3}(?:[-*+]|\d{1,9}[.)]) "
# Only plain prose is touched: no heading, table, quote, markup, indented code or hard break.
_NOT_PROSE = re.compile(r"(?m)^(?: {4}|\t| *[#|><=]| *[-*_ ]{3,}$)|\||(?: {2}|\\)$")
_WORD = re.compile(r"""(?:(`+).*?\1(?!`)|"[^"]*"|\S)+""", re.DOTALL)  # code and quotes stay whole


@dataclass(frozen=True)
class Style:
    """A layout for Markdown. An item is a paragraph, or one entry of a list."""

    name: str
    _frame: str = "{}"  # what goes around a task's statement
    _item: ItemLayout | None = None  # None leaves prose as it is
    _between: str = "\n"  # what separates the items of a list

    def frame(self, request: str) -> str:
        """A statement may ask for exact text, so only what is around it changes."""
        return self._frame.format(request)

    def prose(self, text: str) -> str:
        """`text` in this style. Fenced code is left as it is."""
        parts, start = [], 0
        for code in _FENCED.finditer(text):
            parts += [_BLOCK.sub(self._block, text[start : code.start()]), code[0]]
            start = code.end()
        parts.append(_BLOCK.sub(self._block, text[start:]))
        return "".join(parts)

    def skill_set(self, skill_set: SkillSet) -> SkillSet:
        return replace(skill_set, skills=tuple(map(self._skill, skill_set.skills)))

    def _skill(self, skill: Skill) -> Skill:
        return skill if self._item is None else skill.with_body(self.prose(skill.body))

    def _block(self, block: re.Match[str]) -> str:
        if self._item is None or _NOT_PROSE.search(block[0]):
            return block[0]
        items = []
        for item in re.split(rf"\n(?={_MARKER})", block[0]):
            start = re.match(f"{_MARKER}| +", item)
            marker = start[0] if start else ""
            words = [word[0] for word in _WORD.finditer(item, len(marker))]
            items.append(self._item(marker, words))
        return self._between.join(items)


def _unwrapped(marker: str, words: list[str]) -> str:
    return marker + " ".join(words)


def _other_marker(marker: str, words: list[str]) -> str:
    return _unwrapped(marker.translate(str.maketrans("-*+.)", "*--).")), words)


def _wrapped(breaks_before: Callable[[str, str], bool]) -> ItemLayout:
    """Start a new line wherever `breaks_before(line so far, next word)` is true."""

    def lay_out(marker: str, words: list[str]) -> str:
        lines = [marker + "".join(words[:1])]
        for word in words[1:]:
            # A line must start with a letter, or it could be read as a list or a heading.
            if word[0].isalpha() and breaks_before(lines[-1], word):
                lines.append(" " * len(marker) + word)
            else:
                lines[-1] += f" {word}"
        return "\n".join(lines)

    return lay_out


def _starts_sentence(line: str, word: str) -> bool:
    return line.endswith(".") and word[0].isupper()


def _overflows(line: str, word: str) -> bool:
    return len(line) + len(word) >= WIDTH


PLAIN = Style("")
VARIANTS = (
    Style("markers", "Task:\n\n{}", _other_marker),
    Style("unwrapped", "## Task\n\n{}", _unwrapped),
    Style("sentences", "{}\n", _wrapped(_starts_sentence)),
    Style("loose", "<task>\n{}\n</task>", _unwrapped, "\n\n"),
    Style("wrapped", "# Request\n{}", _wrapped(_overflows)),
)
