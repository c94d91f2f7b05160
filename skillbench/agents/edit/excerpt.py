"""Choose the code to show: the places that the true fix changes, and a little around them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from miners.tree import Tree
from skillbench.agents.document import indent_of
from skillbench.agents.edit.places import (
    ChangedFile,
    Place,
    block_language,
    changed_files,
    is_python,
)
from skillbench.outline import definitions
from skillbench.text import fenced

# Lines on each side of a place. Reading them is most of a trial's cost.
NEAR = 2  # those that are needed
NARROW, WIDE = 8, 20  # those shown if there is room, for one small place and for anything more
SMALL_PLACE = 3  # lines
LABEL_COST = 20  # characters, for a file's name or a gap
MIN_PLACE_COST = 3 * LABEL_COST  # so that labels alone never take all the room


@dataclass(frozen=True)
class Excerpt:
    text: str
    shown: dict[str, set[int]]  # each file's line numbers, from 0
    created: list[str]  # files that the fix adds
    places: list[Place]  # those that are shown, or are in a new file
    complete: bool  # whether that is all of them

    @property
    def paths(self) -> list[str]:
        return [*self.shown, *self.created]


class _Passages:
    """The lines of one file that are chosen so far."""

    def __init__(self, file: ChangedFile) -> None:
        self.file = file
        self.shown: set[int] = set()
        self._visible = [n for n in range(len(file.lines)) if n not in file.hidden]
        text = "\n".join(file.lines) if is_python(file.path) else ""
        self._functions = [found.lines for found in definitions(text) if not found.is_class]

    def around(self, place: Place, margin: int) -> list[int]:
        """`place` and a margin, without straying out of its function."""
        span = place.span
        last = span.stop - 1 if span else span.start - 1  # an addition belongs with what is above
        inside = [f for f in self._functions if f.start <= min(span.start, last) and last < f.stop]
        bounds = inside[-1] if inside else range(len(self.file.lines))
        margin = margin if inside or not self._functions else min(margin, NARROW // 2)
        above = [n for n in self._visible if bounds.start <= n < span.start]
        below = [n for n in self._visible if span.stop <= n < bounds.stop]
        return [*above[-margin:], *span, *below[:margin]]

    def headings(self, place: Place) -> Iterator[int]:
        """The lines that open each block around `place`, such as a class, a function or a loop."""
        depth = min((len(indent_of(x)) for x in place.old or place.new if x.strip()), default=0)
        for number in reversed([n for n in self._visible if n < place.span.start]):
            line = self.file.lines[number]
            # A line that starts with a bracket ends a heading that began further up.
            if line.strip()[:1] not in ("", ")", "]", "}") and len(indent_of(line)) < depth:
                depth = len(indent_of(line))
                yield number

    def cost(self, lines: Sequence[int]) -> int:
        """The characters that showing these lines would add."""
        new = set(lines) - self.shown - self.file.hidden
        return sum(len(self.file.lines[number]) + 1 for number in new)

    def block(self) -> str:
        lines, has_gap = list[str](), False
        for number in self._visible:
            line = self.file.lines[number]
            if number not in self.shown:
                has_gap |= bool(lines and line.strip())
            elif line.strip() or (lines and not has_gap):
                lines += [f"{indent_of(line)}...", line] if has_gap else [line]
                has_gap = False
        return f"{self.file.path}\n" + fenced("\n".join(lines), block_language(self.file.path))


def choose_excerpt(before: Tree, after: Tree, paths: Sequence[str], room: int) -> Excerpt:
    """Up to about `room` characters of `before`, around the places where `after` differs."""
    files = changed_files(before, after, paths)
    created = [file for file in files if not file.lines]
    notes = [f"{file.path} is empty or does not exist yet." for file in created[:20]]
    chosen = [_Passages(file) for file in files if file.lines]
    sites = [(passages, place) for passages in chosen for place in passages.file.places]
    has_too_many = len(sites) > room // MIN_PLACE_COST
    del sites[room // MIN_PLACE_COST :]
    room -= sum(map(len, notes)) + LABEL_COST * len(sites)

    def show(wanted: list[tuple[_Passages, list[int]]]) -> bool:
        """Choose as many of these passages as fit, cheapest first, and say whether all did."""
        nonlocal room
        all_fit = True
        for passages, lines in sorted(wanted, key=lambda each: each[0].cost(each[1])):
            if (cost := passages.cost(lines)) <= room:
                passages.shown.update(lines)
                room -= cost
            else:
                all_fit = False
        return all_fit

    # In order of need.
    complete = show([(passages, passages.around(place, NEAR)) for passages, place in sites])
    show([(passages, list(passages.headings(place))) for passages, place in sites])
    is_small = sum(max(len(p.old), len(p.new)) for _, p in sites) <= SMALL_PLACE
    for margin in (NARROW,) if is_small else (NARROW, WIDE):
        show([(passages, passages.around(place, margin)) for passages, place in sites])

    chosen = [passages for passages in chosen if passages.shown]
    complete &= not has_too_many
    places = [place for passages, place in sites if passages.shown.issuperset(place.span)]
    return Excerpt(
        text="\n\n".join([*(passages.block() for passages in chosen), *notes]),
        shown={each.file.path: each.shown | each.file.hidden for each in chosen},
        created=[file.path for file in created],
        places=places + [place for file in created for place in file.places],
        complete=complete,
    )
