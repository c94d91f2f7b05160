"""Choose the code to show: the places that the true fix changes, with what fits around them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from miners.tree import SYMLINK, Blob, Tree
from skillbench.agents.document import Document
from skillbench.diffs import opcodes
from skillbench.outline import Definition, definitions
from skillbench.text import fenced

NEAR, WIDE = 3, 15  # lines on each side of a change: those needed, and those shown if there is room
SMALL_FILE = 1500  # characters. Such a file is shown whole if a change lies outside its functions
LABEL_COST = 60  # characters, for a block's heading and fences


@dataclass(frozen=True)
class Excerpt:
    text: str
    shown: dict[str, set[int]]  # each file's line numbers, from 0
    created: list[str]  # files that the fix adds
    functions: list[str]  # those to rewrite, if all are shown whole and nothing else changes
    complete: bool  # whether every place to change is shown

    @property
    def paths(self) -> list[str]:
        return [*self.shown, *self.created]


class _ChangedFile:
    """A file that the fix changes, and the lines of it that are chosen so far."""

    def __init__(self, path: str, before: Blob, after: Blob | None) -> None:
        self.path = path
        self.lines = Document(before.read()).lines
        self.outline = self._outline_of(self.lines)
        self._function_at = {n: f for f in self.outline if not f.is_class for n in f.lines}
        self.shown: set[int] = set()
        fixed = Document(after.read()).lines if after else []
        self.sites = [  # where it changes
            # An insertion has no lines of its own, so the line above stands for it.
            range(start, stop) if stop > start else range(max(start - 1, 0), max(start, 1))
            for tag, start, stop, _, _ in opcodes(self.lines, fixed)
            if tag != "equal"
        ]
        known = {found.name for found in self.outline}
        gains_definitions = any(found.name not in known for found in self._outline_of(fixed))
        self.changes_only_functions = not gains_definitions and all(
            map(self.functions_at, self.sites)
        )

    def _outline_of(self, lines: list[str]) -> Sequence[Definition]:
        return definitions("\n".join(lines)) if is_python(self.path) else ()

    def functions_at(self, site: range) -> list[Definition]:
        """The functions that hold changed lines."""
        return list(dict.fromkeys(filter(None, map(self._function_at.get, site))))

    def around(self, site: range, margin: int) -> range:
        """`site` and a margin, without straying into a neighbouring function."""
        start, stop = max(site.start - margin, 0), min(site.stop + margin, len(self.lines))
        for function in self.functions_at(site):
            if site.start in function.lines:
                start = max(start, function.lines.start)
            if site.stop - 1 in function.lines:
                stop = min(stop, function.lines.stop)
        return range(start, stop)

    def cost(self, lines: range) -> int:
        """The characters that showing these lines would add."""
        new = [number for number in lines if number not in self.shown]
        label = LABEL_COST if new and len(new) == len(lines) else 0
        return label + sum(len(self.lines[number]) + 1 for number in new)

    def blocks(self) -> Iterator[str]:
        """A labelled code block for each unbroken run of the chosen lines."""
        language = "python" if is_python(self.path) else ""
        for _, pairs in groupby(enumerate(sorted(self.shown)), lambda pair: pair[1] - pair[0]):
            numbers = [number for _, number in pairs]
            holders = [d for d in self.outline if d.lines.start < numbers[0] < d.lines.stop]
            where = ""
            if holders:
                where = f", {'in class' if holders[-1].is_class else 'part of'} {holders[-1].name}"
            code = "\n".join(self.lines[number] for number in numbers).strip("\n")
            yield f"File: {self.path}{where}\n{fenced(code, language)}"


def choose_excerpt(before: Tree, after: Tree, paths: Sequence[str], room: int) -> Excerpt:
    """Up to about `room` characters of `before`, around the places where `after` differs."""
    created = [path for path in paths if path not in before or not before[path].read()]
    files = [
        _ChangedFile(path, before[path], after.get(path))
        for path in paths
        if path not in created and is_text(before[path])
    ]
    notes = [f"File: {path} is empty or does not exist yet." for path in created[:20]]
    room -= sum(map(len, notes))

    def show(wanted: list[tuple[_ChangedFile, range]]) -> bool:
        """Choose as many of these passages as fit, cheapest first, and say whether all did."""
        nonlocal room
        all_fit = True
        for file, lines in sorted(wanted, key=lambda passage: passage[0].cost(passage[1])):
            if (cost := file.cost(lines)) <= room:
                file.shown.update(lines)
                room -= cost
            else:
                all_fit = False
        return all_fit

    # In order of need: the changed lines, their functions, more context, and small files whole.
    sites = [(file, site) for file in files for site in file.sites]
    complete = show([(file, file.around(site, NEAR)) for file, site in sites])
    functions = {(file, found): None for file, site in sites for found in file.functions_at(site)}
    functions_fit = show([(file, found.lines) for file, found in functions])
    to_widen = [(f, site) for f, site in sites if f.functions_at(site) or not is_python(f.path)]
    show([(file, file.around(site, WIDE)) for file, site in to_widen])
    if not complete:  # the start of a change that is too long to show is better than nothing
        show([(file, file.around(site[:WIDE], NEAR)) for file, site in sites])
    restructured = [file for file in files if not file.changes_only_functions]
    show([(f, range(len(f.lines))) for f in restructured if sum(map(len, f.lines)) <= SMALL_FILE])

    blocks = [block for file in files for block in file.blocks()]
    names = list(dict.fromkeys(found.name for _, found in functions))
    return Excerpt(
        text="\n\n".join(blocks + notes),
        shown={file.path: file.shown for file in files},
        created=created,
        functions=names if functions_fit and not restructured and not created else [],
        complete=complete,
    )


def is_python(path: str) -> bool:
    return path.endswith((".py", ".pyi"))


def is_text(blob: Blob) -> bool:
    return blob.mode != SYMLINK and b"\0" not in blob.read()
