"""A text file that is being edited. It keeps its encoding, and the endings of untouched lines."""

import io
import re
import tokenize
from collections import Counter
from collections.abc import Collection, Sequence

from skillbench.diffs import opcodes
from skillbench.outline import split_lines


class Document:
    """`shown` holds the numbers, from 0, of the original lines that the model was shown."""

    def __init__(self, data: bytes, shown: Collection[int] = ()) -> None:
        self.shown = shown
        try:  # Python's own rule for source files: a byte-order mark, or a `coding` comment
            self._encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
            text = data.decode(self._encoding)
        except (SyntaxError, UnicodeError, LookupError):
            self._encoding, text = "latin-1", data.decode("latin-1")  # any bytes survive this
        endings = re.findall(r"\r\n|\r|\n", text)
        self._endings: dict[int | None, str] = dict(enumerate(endings))  # by original line
        self._newline = Counter(endings or ["\n"]).most_common(1)[0][0]
        self.has_final_newline = not text or text.endswith(("\n", "\r"))
        self.lines = split_lines(text)
        # Each line's number in the original, or None for a new line.
        self.origins: list[int | None] = list(range(len(self.lines)))
        self.original = self.text

    @property
    def text(self) -> str:
        return "".join(line + "\n" for line in self.lines)

    def reopened(self, data: bytes) -> "Document":
        """A later version of this file. The model knows the lines that it saw or wrote."""
        later = Document(data)
        unseen = {
            number
            for tag, start, stop, first, _ in opcodes(self.lines, later.lines)
            if tag == "equal"
            for number, own in enumerate(range(start, stop), first)
            if not self.is_shown(range(own, own + 1))
        }
        later.shown = set(range(len(later.lines))) - unseen
        return later

    def is_shown(self, span: range) -> bool:
        """Whether the model saw, or wrote, any of these lines."""
        return any(n is None or n in self.shown for n in self.origins[span.start : span.stop])

    def rewrite(self, lines: Sequence[str]) -> None:
        """Replace the whole file."""
        self.replace(range(len(self.lines)), split_lines("\n".join(lines).rstrip("\n")))

    def replace(self, span: range, lines: Sequence[str]) -> None:
        origins: list[int | None] = [None] * len(lines)
        old = self.lines[span.start : span.stop]
        for tag, start, stop, first, last in opcodes(old, lines):
            if tag == "equal":
                origins[first:last] = self.origins[span.start + start : span.start + stop]
        self.lines[span.start : span.stop] = lines
        self.origins[span.start : span.stop] = origins

    def insert(self, index: int, lines: Sequence[str]) -> None:
        self.replace(range(index, index), lines)

    def encode(self) -> bytes:
        endings = [self._endings.get(origin, self._newline) for origin in self.origins]
        if endings and not self.has_final_newline:
            endings[-1] = ""
        text = "".join(line + ending for line, ending in zip(self.lines, endings, strict=True))
        return text.encode(self._encoding, "backslashreplace")


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def reindent(line: str, old: str, new: str) -> str:
    """Move a line from a block indented by `old` to one indented by `new`."""
    if not line.strip() or old == new:
        return line
    if line.startswith(old):
        return new + line[len(old) :]
    outdent = len(old) - len(indent_of(line))
    return new[: max(len(new) - outdent, 0)] + line.lstrip()
