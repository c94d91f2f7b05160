"""The reply as a diff that is written for the model, but for the lines that it adds."""

import re
from collections.abc import Iterator, Sequence

from miners.tree import FILE, Blob, Changes, Tree
from skillbench.agents.document import Document, indent_of
from skillbench.agents.edit.docstrings import restore_docstrings
from skillbench.agents.edit.places import Place
from skillbench.models.chat import Blank

# A blank may take this many times the true lines' length, and this many characters more. A model
# that goes on for longer is rambling, and at a few tokens a second that would use up the budget.
ROOM_FACTOR, ROOM_EXTRA = 3, 300

_END = re.compile(r"\n(?=[^+])")


def openings(places: Sequence[Place], numbered: bool = False) -> Iterator[str]:
    """Each place's hunk, up to the first line that it adds.

    Line numbers cost tokens, and are needed only to tell equal lines apart in a whole reply.
    """
    path = None
    for place in places:
        lines = [f"--- {place.path}", f"+++ {place.path}"] if place.path != path else []
        start = place.span.start - len(place.above) + bool(place.above or place.old)
        lines.append(f"@@ -{start} +{start} @@" if numbered else "@@")
        lines += [*(f" {line}" for line in place.above), *(f"-{line}" for line in place.old)]
        yield "".join(f"{line}\n" for line in lines)
        path = place.path


def blanks(places: Sequence[Place]) -> list[Blank]:
    found: list[Blank] = []
    for place, opening in zip(places, openings(places), strict=True):
        room = ROOM_FACTOR * sum(len(line) + 2 for line in place.new) + ROOM_EXTRA
        given = "+" + _given_space(place).replace("\n", "\n+")
        found.append(Blank(("" if found else "```diff\n") + opening + given, _end, room))
    return found


def _given_space(place: Place) -> str:
    """The white space before the first new word, since small models miscount it in a diff.

    Its last character is left to the model, because tokenizers join that one to the word.
    """
    text = "\n".join(place.new)
    return re.sub(r"[ \t]\Z", "", text[: len(text) - len(text.lstrip())])


def _end(written: str) -> int | None:
    """A blank ends before the first line that is not an added one."""
    return found.end() if (found := _END.search(written)) else None


def changes_from(texts: Sequence[str], places: Sequence[Place], tree: Tree) -> Changes:
    """`texts` are what was written in the blanks of the first `places`."""
    documents = {p.path: Document(tree[p.path].read() if p.path in tree else b"") for p in places}
    for place, text in reversed(list(zip(places, texts, strict=False))):
        if (lines := _added_lines(text, place)) != place.old:
            documents[place.path].replace(place.span, lines)
    for path in {place.path for place in places if len(place.span) > len(place.old)}:
        restore_docstrings(documents[path])  # the model was not shown those inside a place
    return {
        path: Blob.of(document.encode(), tree[path].mode if path in tree else FILE)
        for path, document in documents.items()
        if document.text != document.original
    }


def _added_lines(text: str, place: Place) -> list[str]:
    code = _given_space(place) + text.replace("\r", "").removesuffix("\n").replace("\n+", "\n")
    lines = code.split("\n")
    if _first_indent(lines) == " " + _first_indent(place.new):  # a space after each `+`
        return [line.removeprefix(" ") for line in lines]
    return lines


def _first_indent(lines: Sequence[str]) -> str:
    return next((indent_of(line) for line in lines if line.strip()), "")
