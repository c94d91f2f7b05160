"""Apply a search-and-replace block or a hunk."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from skillbench.agents.edit.document import NOT_APPLIED, Document, EditError, indent_of, reindent
from skillbench.agents.edit.replies import Replacement

# Ever looser ways to compare lines. The first that finds anything is used.
_COMPARISONS: list[Callable[[str], str]] = [str, str.rstrip, str.strip]


@dataclass(frozen=True)
class _Place:
    document: Document
    span: range
    lines: list[str]  # what goes there

    @property
    def origin(self) -> int | None:
        return self.document.origins[self.span.start]


def replace_in(documents: Mapping[str, Document], edit: Replacement) -> bool:
    """Apply `edit` if its old lines are in one of `documents`, and say whether they were."""
    places = _whole_lines(documents, edit) or _fragments(documents, edit)
    if not places:
        return False
    places = [place for place in places if place.origin in place.document.shown] or places
    if len(places) > 1 and edit.line is None:
        raise EditError(NOT_APPLIED, f"The lines to replace occur {len(places)} times.")
    place = min(
        places, key=lambda place: abs((place.origin or place.span.start) - (edit.line or 0))
    )
    place.document.replace(place.span, place.lines)
    return True


def _whole_lines(documents: Mapping[str, Document], edit: Replacement) -> list[_Place]:
    for key in _COMPARISONS:
        old, new = (edit.old, edit.new) if key is str else _trim(edit.old, edit.new)
        places = [
            _Place(document, span, _fitted(old, new, document.lines[span.start : span.stop]))
            for document in documents.values()
            for span in _occurrences(list(map(key, old)), list(map(key, document.lines)))
        ]
        if places:
            return places
    return []


def _fragments(documents: Mapping[str, Document], edit: Replacement) -> list[_Place]:
    """Part of one line, replaced within that line."""
    if len(edit.old) != 1 or len(edit.new) != 1:
        return []
    pattern = re.compile(rf"(?<!\w){re.escape(edit.old[0].strip())}(?!\w)")
    new = edit.new[0].strip()
    return [
        _Place(document, range(i, i + 1), [line[: match.start()] + new + line[match.end() :]])
        for document in documents.values()
        for i, line in enumerate(document.lines)
        for match in pattern.finditer(line)
    ]


def _fitted(old: list[str], new: list[str], found: list[str]) -> list[str]:
    """`new`, indented for the place where `old` was `found`.

    Models often lose the indent of the first line only, or one space of a hunk's context. So
    unchanged lines come from the file, and the rest move as the last changed line did.
    """
    opcodes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    shifts = [(indent_of(a), indent_of(b)) for a, b in zip(old, found, strict=True)]
    changed = [i for tag, a, b, _, _ in opcodes if tag != "equal" for i in range(a, b)]
    shift = shifts[max((i for i in changed if old[i].strip()), default=-1)]
    if not changed and len(shift[1]) - len(shift[0]) == 1:
        shift = ("", "")
    lines: list[str] = []
    for tag, a, b, start, stop in opcodes:
        if tag == "equal":
            lines += found[a:b]
        else:
            lines += (
                reindent(new[i], *(shifts[0] if i == 0 and tag == "replace" else shift))
                for i in range(start, stop)
            )
    return lines


def _trim(old: list[str], new: list[str]) -> tuple[list[str], list[str]]:
    """Drop the blank lines that pad both `old` and `new`, and any others around `old`."""
    old, new = list(old), list(new)
    for end in (0, -1):
        while not old[end].strip():
            old.pop(end)
            if new and not new[end].strip():
                new.pop(end)
    return old, new


def _occurrences(wanted: list[str], lines: list[str]) -> Iterator[range]:
    for start, line in enumerate(lines):
        if line == wanted[0] and lines[start : start + len(wanted)] == wanted:
            yield range(start, start + len(wanted))
