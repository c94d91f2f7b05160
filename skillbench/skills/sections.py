"""Split a skill's instructions into the sections that `--ablate` leaves out in turn."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from markdown_it import MarkdownIt

from skillbench.text import one_line

MAX_TITLE = 40  # characters


@dataclass(frozen=True)
class Section:
    title: str  # unique in its file, as is `slug`
    slug: str
    lines: range

    def removed_from(self, body: str) -> str:
        lines = body.split("\n")
        return "\n".join([*lines[: self.lines.start], *lines[self.lines.stop :]]).strip()


def sections_of(body: str) -> list[Section]:
    """Those under the highest level of heading that occurs twice, or else the items of its lists.

    Text above the first is in none of them, and so is always kept.
    """
    found = list(_headed(body)) or list(_listed(body))
    sections: dict[str, Section] = {}
    for text, lines in found if found[1:] else []:
        title = one_line(re.sub(r"[*`]", "", text), MAX_TITLE) or "untitled"
        for number in count(1):
            numbered = f"{title} ({number})" if number > 1 else title
            if (
                slug := "-".join(re.findall(r"\w+", numbered.lower())) or "section"
            ) not in sections:
                sections[slug] = Section(numbered, slug, lines)
                break
    return list(sections.values())


def _headed(body: str) -> Iterator[tuple[str, range]]:
    tokens = MarkdownIt().parse(body)
    headings = [
        (token.tag, token.map[0], tokens[index + 1].content)
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    uses = Counter(tag for tag, _, _ in headings)
    level = min((tag for tag in uses if uses[tag] > 1), default="")
    bounds = [heading for heading in headings if heading[0] <= level]
    stops = [*(start for _, start, _ in bounds[1:]), body.count("\n") + 1]
    for (tag, start, title), stop in zip(bounds, stops, strict=False):
        if tag == level:
            yield title, range(start, stop)


def _listed(body: str) -> Iterator[tuple[str, range]]:
    lines = body.split("\n")
    for token in MarkdownIt().parse(body):
        if token.type == "list_item_open" and token.level == 1 and token.map:
            yield lines[token.map[0]].partition(token.markup)[2], range(*token.map)
