"""Compare two files line by line, in time that stays close to linear."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import pygit2

# difflib's time grows with a file's lines times its changes. Past this, libgit2's answer is used.
MAX_DIFFLIB_WORK = 400_000

Opcode = tuple[str, int, int, int, int]


def opcodes(old: Sequence[str], new: Sequence[str], autojunk: bool = True) -> list[Opcode]:
    """The steps that turn `old` into `new`, in the form of `SequenceMatcher.get_opcodes`."""
    steps = [step for step in _steps(old, new) if step[1] < step[2] or step[3] < step[4]]
    if max(len(old), len(new)) * len(steps) > MAX_DIFFLIB_WORK:
        return steps
    # The two may place a change differently, and stored results rest on difflib's choice.
    return list(SequenceMatcher(None, old, new, autojunk).get_opcodes())


def _steps(old: Sequence[str], new: Sequence[str]) -> Iterator[Opcode]:
    numbers: dict[str, int] = {}  # they stand in for the lines, which may hold any character
    before, after = (
        b"".join(b"%d\n" % numbers.setdefault(line, len(numbers)) for line in lines)
        for lines in (old, new)
    )
    old_stop = new_stop = 0
    for hunk in pygit2.Patch.create_from(before, after, context_lines=0).hunks:
        # A hunk counts lines from 1, and its empty side names the line before it.
        old_start = hunk.old_start - bool(hunk.old_lines)
        new_start = hunk.new_start - bool(hunk.new_lines)
        yield "equal", old_stop, old_start, new_stop, new_start
        old_stop, new_stop = old_start + hunk.old_lines, new_start + hunk.new_lines
        tag = "insert" if not hunk.old_lines else "replace" if hunk.new_lines else "delete"
        yield tag, old_start, old_stop, new_start, new_stop
    yield "equal", old_stop, len(old), new_stop, len(new)
