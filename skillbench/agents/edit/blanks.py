"""Begin the reply with a code block for each place, so that the model writes only the new lines.

A begun diff would be shorter to ask for. But after a `-` line a small model writes the obvious `+`
line whatever a skill says, so skills would seem to do nothing.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from miners.tree import FILE, Blob, Changes, Tree
from skillbench.agents.document import Document, indent_of, reindent
from skillbench.agents.edit.docstrings import restore_docstrings
from skillbench.agents.edit.places import STRING, Place, block_language, is_python, without_comments
from skillbench.models.chat import Blank
from skillbench.text import fence_for, fenced

WRONG_LINE = "This line is wrong:"
WRONG_LINES = "These lines must change:"
MISSING = "Code is missing after this:"
MISSING_AT_TOP = "Code is missing at the top of {}."
ASK = "Reply with only the new {}."
PROMPTS = (WRONG_LINE, WRONG_LINES, MISSING, MISSING_AT_TOP, ASK)

# A blank may take this many times the true lines' length, and this many characters more. A model
# that goes on for longer is rambling, and at a few tokens a second that would use up the budget.
ROOM_FACTOR, ROOM_EXTRA = 3, 300

_ASSERTION = re.compile(r"\s*(debug_)?assert\b")
# The start of a statement that only leads up to another: an assertion, an import or a variable.
_LEAD_IN = re.compile(r"\s*(assert\b|import\b|from\b|(?:const |let |var )?\w+ ?:?=(?!=))")


def where(places: Sequence[Place]) -> str:
    """The part of the prompt that quotes each place."""
    parts = []
    for number, place in enumerate(places, start=1):
        text = MISSING_AT_TOP.format(place.path)
        if quoted := place.old or place.above:
            lead = {0: MISSING, 1: WRONG_LINE}.get(len(place.old), WRONG_LINES)
            text = lead + "\n" + fenced("\n".join(quoted), block_language(place.path))
        parts.append(f"{number}. {text}" if places[1:] else text)
    return "\n".join(parts)


def ask(places: Sequence[Place]) -> str:
    return ASK.format("line" if _is_one_line(places) else "lines")


def _is_one_line(places: Sequence[Place]) -> bool:
    return sum(len(place.new) for place in places) == 1


def openings(places: Sequence[Place]) -> Iterator[str]:
    """What the reply says before each place's new lines."""
    closing = ""
    for number, place in enumerate(places, start=1):
        # With several places, a few words remind the model which one this is.
        first = next(filter(str.strip, place.old or place.above), "").strip()
        anchor = f"{'In place of' if place.old else 'After'} `{first}`" if first else place.path
        heading = f"{number}. {anchor}:\n" if places[1:] else ""
        yield f"{closing}{heading}{_fence(place)}{block_language(place.path)}\n"
        closing = _fence(place) + "\n"


def blanks(places: Sequence[Place]) -> list[Blank]:
    return [
        Blank(
            before=opening + _given_space(place),
            end=partial(_end, place, _is_one_line(places)),
            max_characters=ROOM_FACTOR * len("\n".join(place.new)) + ROOM_EXTRA,
            is_refused=partial(_is_no_edit, places),
            ends_in_comment=partial(_ends_in_comment, place),
        )
        for place, opening in zip(places, openings(places), strict=True)
    ]


def _fence(place: Place) -> str:
    return fence_for("\n".join([*place.old, *place.new]))


def _given_space(place: Place) -> str:
    """The white space before the first new word, since small models miscount it.

    Its last character is left to the model, because tokenizers join that one to the word.
    """
    text = "\n".join(place.new)
    return re.sub(r"[ \t]\Z", "", text[: len(text) - len(text.lstrip())])


def _end(place: Place, is_one_line: bool, written: str) -> int | None:
    """A blank ends with its block, with the one line asked for, or at a copy of the code below."""
    if (at := written.find(_fence(place))) >= 0:
        return at
    done = written[: written.rfind("\n") + 1]
    if any(_is_below(place, line) for line in _lines(place, done)):
        return len(done)
    if not is_one_line:
        return None
    code = without_comments(place.path, _new_lines(place, done))
    has_line = any(line.strip() and not _leads_in(place, line) for line in code)
    is_whole = _left_open(place.path, code) <= _left_open(place.path, place.new)
    return len(done) if has_line and is_whole else None


def _leads_in(place: Place, line: str) -> bool:
    """Whether `line` only prepares for the one asked for, as an import that a skill calls for."""
    found = _LEAD_IN.match(line)
    return bool(found and found[1] not in place.new[0])


def _left_open(path: str, lines: Sequence[str]) -> int:
    """The brackets left open, plus one for starting a block and one for ending in a backslash."""
    bare = STRING.sub('""', "\n".join(without_comments(path, lines))).rstrip()
    brackets = sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
    blocks = is_python(path) and re.search(r"(?m):\s*$", bare) is not None
    return brackets + blocks + bare.endswith("\\")


def _is_no_edit(places: Sequence[Place], written: str) -> bool:
    """Whether it can't pass. With several places, a right edit may leave one as it is.

    Comments and assertions don't count, or a skill that asks for them would lose its further tries.
    """
    first, *others = places

    def words(lines: Sequence[str]) -> list[str]:
        code = (line for line in without_comments(first.path, lines) if not _ASSERTION.match(line))
        return " ".join(code).split()

    return not others and words(_new_lines(first, written)) == words(first.old) != words(first.new)


def _ends_in_comment(place: Place, written: str) -> bool:
    return not without_comments(place.path, [written + "x"])[-1].endswith("x")


def _is_below(place: Place, line: str) -> bool:
    return line == place.below and line not in place.new


def _lines(place: Place, written: str) -> list[str]:
    return (_given_space(place) + written).replace("\r", "").split("\n")


def _new_lines(place: Place, written: str) -> list[str]:
    """Without the lines around the place, if the model has copied them."""
    lines = _lines(place, written.rstrip(" \t").removesuffix("\n"))
    lines = lines[: next((n for n, line in enumerate(lines) if _is_below(place, line)), None)]
    above = [line.strip() for line in place.above]
    has_copy, needs_copy = (
        [line.strip() for line in side[: len(above)]] == above for side in (lines, place.new)
    )
    if above and has_copy and not needs_copy:
        return _aligned(place, lines[len(above) :])
    return _aligned(place, lines) if len(place.new) == 1 else lines


def _aligned(place: Place, lines: list[str]) -> list[str]:
    """With the first code at the indent that the model was given for it."""
    theirs, true = (
        indent_of(next(filter(str.strip, without_comments(place.path, side)), ""))
        for side in (lines, place.new)
    )
    return [reindent(line, theirs, true) for line in lines]


def changes_from(texts: Sequence[str], places: Sequence[Place], tree: Tree) -> Changes:
    """`texts` are what was written in the blanks of the first `places`."""
    documents = {p.path: Document(tree[p.path].read() if p.path in tree else b"") for p in places}
    for place, text in reversed(list(zip(places, texts, strict=False))):
        if (lines := _new_lines(place, text)) != place.old:
            documents[place.path].replace(place.span, lines)
    for path in {place.path for place in places if len(place.span) > len(place.old)}:
        restore_docstrings(documents[path])  # the model was not shown those inside a place
    return {
        path: Blob.of(document.encode(), tree[path].mode if path in tree else FILE)
        for path, document in documents.items()
        if document.text != document.original
    }
