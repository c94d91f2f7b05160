"""Find the place in a file that a hunk or a SEARCH block means."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import takewhile

from skillbench.agents.document import Document, indent_of, reindent
from skillbench.agents.edit.docstrings import docstring_lines
from skillbench.agents.edit.replies import NOT_APPLIED, EditError, Replacement
from skillbench.diffs import opcodes

GIT_HEADING = 80  # git cuts a hunk's heading at this many bytes, perhaps within a word


@dataclass(frozen=True)
class Match:
    """Lines of a file that may be an edit's old lines."""

    document: Document
    span: range
    edit: Replacement
    matched: list[int]  # the line for each of the edit's old lines that is not blank
    within_a_line: str | None = None  # the new line, if the edit quotes only a part of one

    @property
    def lines(self) -> list[str]:
        return self.document.lines[self.span.start : self.span.stop]

    @property
    def is_exact(self) -> bool:
        return self.lines == self.edit.old

    @property
    def offset(self) -> int:
        """How far it is below the line that a diff states."""
        origin = self.document.origins[self.span.start]
        return (self.span.start if origin is None else origin) - (self.edit.line or 0)

    @property
    def is_as_stated(self) -> bool:
        return self.edit.line is not None and self.is_exact and self.offset == 0

    def apply(self) -> None:
        if self.within_a_line is not None:
            new = [self.within_a_line]
        elif self.is_exact:
            new = self.edit.new
        else:
            found = (self.document.lines[number] for number in self.matched)
            own = [next(found) if line.strip() else line for line in self.edit.old]
            new = _indented(self.edit.old, self.edit.new, own)
            # Blank lines around the old text that the file lacks are not wanted in the new.
            above = max(_blanks(self.edit.old) - _blanks(self.lines), 0)
            below = max(_blanks(self.edit.old[::-1]) - _blanks(self.lines[::-1]), 0)
            new = new[min(above, _blanks(new)) : len(new) - min(below, _blanks(new[::-1]))]
        self.document.replace(self.span, new)
        if self.edit.final_newline is not None:
            self.document.has_final_newline = self.edit.final_newline


def find(documents: Collection[Document], edit: Replacement) -> list[Match]:
    """Where `edit.old` is, apart from indents, blank lines and docstrings that it leaves out."""
    if not any(map(str.strip, edit.old)):
        return []
    found = [match for document in documents for match in _whole_lines(document, edit)]
    return found or [match for document in documents for match in _within_a_line(document, edit)]


def choose(found: list[Match]) -> Match:
    """The place that the edit means. Raises `EditError` if there is no telling."""
    evidence = [_evidence(match) for match in found]
    strongest = max(evidence)
    best = [match for match, signs in zip(found, evidence, strict=True) if signs == strongest]
    if len(best) > 1 and best[0].edit.line is None:
        raise EditError(NOT_APPLIED, f"The lines to replace occur {len(best)} times.")
    return min(best, key=_distance)


def _evidence(match: Match) -> tuple[float, ...]:
    """The strongest signs come first. A model sees headings, but has to guess line numbers."""
    document, edit = match.document, match.edit
    own = [document.lines[number].rstrip() for number in match.matched]
    return (
        sum(_is_under(match, heading) for heading in edit.headings),
        match.is_as_stated,
        sum(document.is_shown(range(n, n + 1)) for n in match.matched),
        own == [line.rstrip() for line in edit.old if line.strip()],
        match.is_exact,
        all(document.origins[number] is not None for number in match.matched),
    )


def _distance(match: Match) -> tuple[int, ...]:
    """As in git, a hunk with no context below it ends the file, and one at line 1 starts it."""
    old, new = match.edit.old, match.edit.new
    misses_end = old[:1] == new[:1] and old[-1:] != new[-1:]
    misses_end &= match.span.stop < len(match.document.lines)
    return misses_end, abs(match.offset), -match.offset


def _is_under(match: Match, heading: str) -> bool:
    """Whether `heading` is among the matched lines, or those that it is nested in or follows."""
    is_cut = len(heading.encode(errors="replace")) > GIT_HEADING - 4
    words = r"\s*".join(map(re.escape, heading.rstrip(":{ ").split()))
    pattern = re.compile(rf"(?<!\w){words}" + ("" if is_cut else r"(?!\w)"))
    lines, limit = match.lines, None
    for line in reversed(match.document.lines[: match.span.start]):
        if re.match(r"\s*[A-Za-z_$]", line) and (limit is None or len(indent_of(line)) < limit):
            lines.append(line)
            limit = len(indent_of(line))
    return any(map(pattern.search, lines))


def _whole_lines(document: Document, edit: Replacement) -> Iterator[Match]:
    lines, origins = document.lines, document.origins
    wanted = [line.strip() for line in edit.old if line.strip()]
    docstrings = docstring_lines(document.original)
    filled = [number for number, line in enumerate(lines) if line.strip()]
    code = [number for number in filled if origins[number] not in docstrings]
    matches = {}
    for numbers in (code, filled):
        stripped = [lines[number].strip() for number in numbers]
        for at, line in enumerate(stripped):
            if line == wanted[0] and stripped[at : at + len(wanted)] == wanted:
                matches[numbers[at]] = numbers[at : at + len(wanted)]
    above, below = _blanks(edit.old), _blanks(edit.old[::-1])
    opens = ["".join(side[-1:]).rstrip().endswith(":") for side in (edit.old, edit.new)]
    adds_to_a_block = opens == [True, False] and len(edit.new) > len(edit.old)
    for matched in matches.values():
        start, stop = matched[0], matched[-1] + 1
        start -= _blanks(lines[max(start - above, 0) : start][::-1])
        # Lines added right after a `def` belong below its docstring, which is put back later.
        if adds_to_a_block:
            stop += len(list(takewhile(docstrings.__contains__, origins[stop:])))
        stop += _blanks(lines[stop : stop + below])
        yield Match(document, range(start, stop), edit, matched)


def _within_a_line(document: Document, edit: Replacement) -> Iterator[Match]:
    if len(edit.old) != 1 or len(edit.new) != 1:
        return
    pattern = re.compile(rf"(?<!\w){re.escape(edit.old[0].strip())}(?!\w)")
    for number, line in enumerate(document.lines):
        for match in pattern.finditer(line):
            new = line[: match.start()] + edit.new[0].strip() + line[match.end() :]
            yield Match(document, range(number, number + 1), edit, [number], new)


def _blanks(lines: list[str]) -> int:
    """How many blank lines these start with."""
    return len(list(takewhile(lambda line: not line.strip(), lines)))


def _indented(old: list[str], new: list[str], found: list[str]) -> list[str]:
    """`new`, indented to suit `found`, which is the file's own version of `old`.

    Models often lose the indent of the first line only, or one space from a hunk's context. So
    unchanged lines are taken from the file, and the rest are shifted as the last changed line is.
    """
    steps = opcodes(old, new, autojunk=False)
    shifts = {
        i: (indent_of(old[i]), indent_of(line)) for i, line in enumerate(found) if line.strip()
    }
    changed = [i for tag, a, b, _, _ in steps if tag != "equal" for i in range(a, b) if i in shifts]
    shift = shifts[max(changed or shifts)]
    if not changed and len(shift[1]) - len(shift[0]) == 1:  # only the context lost its space
        shift = ("", "")
    lines: list[str] = []
    for tag, old_start, old_stop, new_start, new_stop in steps:
        if tag == "equal":
            lines += found[old_start:old_stop]
            continue
        for i in range(new_start, new_stop):
            replaces_first_line = i == 0 and tag == "replace"
            lines.append(
                reindent(new[i], *(shifts.get(0, shift) if replaces_first_line else shift))
            )
    return lines
