"""Find the places that the true fix changes. The model is told where they are, and no more."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from miners.tree import SYMLINK, Blob, Tree
from skillbench.agents.document import Document
from skillbench.agents.edit.docstrings import docstring_lines
from skillbench.diffs import opcodes

MAX_GAP = 2  # unchanged lines between two changes that make one place

STRING = re.compile(r"""(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')""")
# Each matches a comment, or else in its first group a string, which may seem to hold one.
_PYTHON_COMMENT = re.compile(rf"""((\"{{3}}|'{{3}})[\s\S]*?(?:\2|\Z)|{STRING.pattern})|#.*""")
_OTHER_COMMENT = re.compile(
    rf"(`[^`]*`|{STRING.pattern})|(?<!\\)//(?!go:| ?@ts-).*|/\*[\s\S]*?(?:\*/|\Z)"
)


@dataclass(frozen=True)
class Place:
    """Some lines to replace, or with none, a point at which to add some."""

    path: str
    span: range  # line numbers, from 0
    above: list[str]  # the unchanged lines before it, back to the last that has any words
    old: list[str]
    new: list[str]  # the true lines, of which there is at least one
    below: str | None  # the next line that is not blank


@dataclass(frozen=True)
class ChangedFile:
    path: str
    lines: list[str]
    hidden: frozenset[int]  # the lines of its docstrings, which cost more time than they are worth
    places: list[Place]


def changed_files(before: Tree, after: Tree, paths: Sequence[str]) -> list[ChangedFile]:
    """Changes to comments and docstrings are left out, unless there are no others."""
    texts = {
        path: [Document(tree[path].read() if path in tree else b"") for tree in (before, after)]
        for path in paths
        if all(is_text(tree[path]) for tree in (before, after) if path in tree)
    }
    for only_code in (True, False):
        files = [_changed(path, old, new, only_code) for path, (old, new) in texts.items()]
        if any(file.places for file in files):
            break
    return [file for file in files if file.places]


def _changed(path: str, old: Document, new: Document, only_code: bool) -> ChangedFile:
    hidden, new_hidden = (
        frozenset(docstring_lines(side.text) if only_code and is_python(path) else ())
        for side in (old, new)
    )
    numbers = [number for number in range(len(old.lines)) if number not in hidden]
    shown = [old.lines[number] for number in numbers]
    new_numbers = [number for number in range(len(new.lines)) if number not in new_hidden]
    fixed = [new.lines[number] for number in new_numbers]
    places, floor = [], 0  # a place's lines above must not reach into the place before it
    for start, stop, first, last in _hunks(path, shown, fixed, only_code):
        at = numbers[start] if start < len(numbers) else len(old.lines)
        span = range(at, numbers[stop - 1] + 1 if stop > start else at)
        while span and span.stop in hidden and new_numbers[last - 1] + 1 not in new_hidden:
            span = range(at, span.stop + 1)  # a docstring goes with its definition
        worded = (n for n in range(floor, start) if re.search(r"\w", shown[n]))
        top, floor = max(worded, default=min(floor, start)), stop
        below = next((line for line in islice(shown, stop, None) if line.strip()), None)
        places.append(
            Place(path, span, shown[top:start], shown[start:stop], fixed[first:last], below)
        )
    return ChangedFile(path, old.lines, hidden, places)


def _hunks(
    path: str, old: list[str], new: list[str], only_code: bool
) -> Iterator[tuple[int, int, int, int]]:
    """The start and stop of each place, in `old` and in `new`."""
    hunks: list[tuple[int, int, int, int]] = []
    old_code, new_code = without_comments(path, old), without_comments(path, new)
    for tag, start, stop, first, last in opcodes(old, new, autojunk=False):
        has_code = any(map(str.strip, [*old_code[start:stop], *new_code[first:last]]))
        if tag == "equal" or (only_code and not has_code):
            continue
        if hunks and start - hunks[-1][1] <= MAX_GAP:
            start, _, first, _ = hunks.pop()
        hunks.append((start, stop, first, last))
    for start, stop, first, last in hunks:
        if first < last:
            yield start, stop, first, last
        # A deletion takes in a neighbouring line, or saying where it is would be the whole answer.
        elif start and first:
            yield start - 1, stop, first - 1, last
        elif stop < len(old) and last < len(new):
            yield start, stop + 1, first, last + 1


def without_comments(path: str, lines: Sequence[str]) -> list[str]:
    """Line for line. A directive such as `//go:embed` is code."""
    comment = _PYTHON_COMMENT if is_python(path) else _OTHER_COMMENT
    text = comment.sub(lambda found: found[1] or "\n" * found[0].count("\n"), "\n".join(lines))
    return text.split("\n")


def is_python(path: str) -> bool:
    return path.endswith((".py", ".pyi"))


def block_language(path: str) -> str:
    """For the start of a code block."""
    return "python" if is_python(path) else ""


def is_text(blob: Blob) -> bool:
    return blob.mode != SYMLINK and b"\0" not in blob.read()
