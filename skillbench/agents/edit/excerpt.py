"""Choose the code to show: the places that the true fix changes, with what fits around them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby

from miners.tree import SYMLINK, Blob, Tree
from skillbench.agents.edit.document import Document
from skillbench.outline import Definition, definitions
from skillbench.text import fenced

NEAR, WIDE = 3, 15  # lines on each side of a change
SMALL_FILE = 1500  # characters; shown whole if a change lies outside its functions
LABEL_COST = 60  # characters, for a block's heading and fences


@dataclass(frozen=True)
class Excerpt:
    text: str
    shown: dict[str, set[int]]  # line numbers, from 0
    created: list[str]  # files that the fix adds
    functions: list[str]  # those to change, if they are shown whole and are all there is to it
    complete: bool  # every place to change is shown


class _File:
    def __init__(self, path: str, before: Blob, after: Blob | None) -> None:
        self.path = path
        self.lines = Document(before.read()).lines
        self.is_python = path.endswith((".py", ".pyi"))
        self.outline = definitions("\n".join(self.lines)) if self.is_python else ()
        self.shown: set[int] = set()
        fixed = Document(after.read()).lines if after else []
        opcodes = SequenceMatcher(None, self.lines, fixed).get_opcodes()
        self.sites = [
            # An insertion has no lines of its own, so the line above stands for it.
            range(start, stop) if stop > start else range(max(start - 1, 0), max(start, 1))
            for tag, start, stop, _, _ in opcodes
            if tag != "equal"
        ]
        known = {found.name for found in self.outline}
        grown = definitions("\n".join(fixed)) if self.is_python else ()
        self.is_loose = any(found.name not in known for found in grown) or not all(
            map(self.functions_at, self.sites)
        )  # the change is more than rewriting existing functions

    def functions_at(self, site: range) -> list[Definition]:
        """The functions that hold changed lines."""
        return [
            found
            for found in self.outline
            if not found.is_class
            and found.lines.start < site.stop
            and site.start < found.lines.stop
        ]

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
        new = [number for number in lines if number not in self.shown]
        label = LABEL_COST if new and len(new) == len(lines) else 0
        return label + sum(len(self.lines[number]) + 1 for number in new)

    def blocks(self) -> Iterator[str]:
        for _, pairs in groupby(enumerate(sorted(self.shown)), lambda pair: pair[1] - pair[0]):
            numbers = [number for _, number in pairs]
            holders = [d for d in self.outline if d.lines.start < numbers[0] < d.lines.stop]
            where = ""
            if holders:
                where = f", {'in class' if holders[-1].is_class else 'part of'} {holders[-1].name}"
            code = "\n".join(self.lines[number] for number in numbers).strip("\n")
            yield f"File: {self.path}{where}\n{fenced(code, 'python' if self.is_python else '')}"


def choose_excerpt(before: Tree, after: Tree, paths: Sequence[str], room: int) -> Excerpt:
    """An excerpt of about `room` characters at most."""
    created = [path for path in paths if path not in before or not before[path].read()]
    files = [
        _File(path, before[path], after.get(path))
        for path in paths
        if path not in created and before[path].mode != SYMLINK and b"\0" not in before[path].read()
    ]
    notes = [f"File: {path} is empty or does not exist yet." for path in created[:20]]
    room -= sum(map(len, notes))

    def show(wishes: list[tuple[_File, range]]) -> bool:
        """Grant what fits, cheapest first. Says whether everything did."""
        nonlocal room
        granted = 0
        for file, lines in sorted(wishes, key=lambda wish: wish[0].cost(wish[1])):
            if (cost := file.cost(lines)) <= room:
                file.shown.update(lines)
                room -= cost
                granted += 1
        return granted == len(wishes)

    sites = [(file, site) for file in files for site in file.sites]
    complete = show([(file, file.around(site, NEAR)) for file, site in sites])
    functions = [(file, found) for file, site in sites for found in file.functions_at(site)]
    are_whole = show([(file, found.lines) for file, found in functions])
    roomy = [(file, site) for file, site in sites if file.functions_at(site) or not file.is_python]
    show([(file, file.around(site, WIDE)) for file, site in roomy])
    if not complete:  # the start of a change that is too long to show is better than nothing
        show([(file, file.around(site[:WIDE], NEAR)) for file, site in sites])
    loose = [file for file in files if file.is_loose]
    show([(f, range(len(f.lines))) for f in loose if sum(map(len, f.lines)) <= SMALL_FILE])

    text = "\n\n".join([*(block for file in files for block in file.blocks()), *notes])
    names = list(dict.fromkeys(found.name for _, found in functions))
    is_all = are_whole and not loose and not created
    shown = {file.path: file.shown for file in files}
    return Excerpt(text, shown, created, names if is_all else [], complete)
