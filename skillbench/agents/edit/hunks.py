"""The reply as a diff that is written for the model, but for the lines that it adds."""

import re
from collections.abc import Iterator, Sequence

from miners.tree import FILE, Blob, Changes, Tree
from skillbench.agents.document import Document
from skillbench.agents.edit.places import Place
from skillbench.models.chat import Blank

# A blank may take this many times the true lines' length, and this many characters more. A model
# that goes on for longer is rambling, and at a few tokens a second that would use up the budget.
ROOM_FACTOR, ROOM_EXTRA = 3, 300

_END = re.compile(r"\n(?=[^+])")


def openings(places: Sequence[Place]) -> Iterator[str]:
    """Each place's hunk, up to the first line that it adds."""
    path = None
    for place in places:
        lines = [f"--- {place.path}", f"+++ {place.path}"] if place.path != path else []
        lines += ["@@", *(f" {line}" for line in place.above), *(f"-{x}" for x in place.old)]
        yield "".join(f"{line}\n" for line in lines)
        path = place.path


def blanks(places: Sequence[Place]) -> list[Blank]:
    found = []
    for place, opening in zip(places, openings(places), strict=True):
        room = ROOM_FACTOR * sum(len(line) + 2 for line in place.new) + ROOM_EXTRA
        found.append(Blank(("" if found else "```diff\n") + opening + "+", _end, room))
    return found


def _end(written: str) -> int | None:
    """A blank ends before the first line that is not an added one."""
    return found.end() if (found := _END.search(written)) else None


def changes_from(texts: Sequence[str], places: Sequence[Place], tree: Tree) -> Changes:
    """`texts` are what was written in the blanks of the first `places`."""
    documents = {p.path: Document(tree[p.path].read() if p.path in tree else b"") for p in places}
    for place, text in reversed(list(zip(places, texts, strict=False))):
        lines = [line[1:] for line in f"+{text}".replace("\r", "").rstrip("\n").split("\n")]
        if lines != place.old:
            documents[place.path].replace(place.span, lines)
    return {
        path: Blob.of(document.encode(), tree[path].mode if path in tree else FILE)
        for path, document in documents.items()
        if document.text != document.original
    }
