"""Split a skill's instructions into the sections that `--ablate` leaves out in turn."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from markdown_it import MarkdownIt

from skillbench.text import one_line

MAX_TITLE = 40  # characters
MAX_SHARE = 0.8  # of the text in one section, past which the next level of heading is used

# CommonMark would take the heading right below a tag such as <rules> for HTML.
_PARSER = MarkdownIt().disable("html_block")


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
    found = _headed(body) or list(_listed(body))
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


def _headed(body: str) -> list[tuple[str, range]]:
    tokens, lines = _PARSER.parse(body), body.split("\n")
    headings = [
        (token.tag, token.map[0], tokens[index + 1].content)
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    uses, found = Counter(tag for tag, _, _ in headings), list[tuple[str, range]]()
    for level in sorted(tag for tag in uses if uses[tag] > 1):
        bounds = [heading for heading in headings if heading[0] <= level]
        stops, found = [*(start for _, start, _ in bounds[1:]), len(lines)], []
        for (tag, start, title), stop in zip(bounds, stops, strict=True):
            # A higher heading is a section too, if it has text of its own and is not the title.
            if tag == level or (found and "".join(lines[start + 1 : stop]).strip("=- ")):
                found.append((title, range(start, stop)))
        sizes = [sum(len(lines[number]) for number in span) for _, span in found]
        if max(sizes) <= MAX_SHARE * sum(sizes):
            break
    return found


def _listed(body: str) -> Iterator[tuple[str, range]]:
    lines = body.split("\n")
    for token in _PARSER.parse(body):
        if token.type == "list_item_open" and token.level == 1 and token.map:
            yield lines[token.map[0]].partition(token.markup)[2], range(*token.map)
