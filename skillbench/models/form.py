"""A reply that is written for the model, but for some blanks that it fills in."""

from collections.abc import Sequence
from operator import itemgetter
from os.path import commonprefix
from typing import NamedTuple

from skillbench.models.chat import Blank, Stop
from skillbench.models.context import CallTimer
from skillbench.models.decoding import Branch, ReplyTree
from skillbench.models.lock import Settings
from skillbench.models.vocabulary import Vocabulary

MAX_TRIES = 4  # at one blank


class _Point(NamedTuple):
    """Where the model stands in a blank."""

    branch: Branch
    written: bytes
    position: int  # which picks the random numbers


class Form:
    """`room` is what the context has left once it holds the text before the first blank."""

    def __init__(
        self, blanks: Sequence[Blank], vocabulary: Vocabulary, settings: Settings, room: int
    ) -> None:
        self._blanks, self._vocabulary, self._settings = blanks, vocabulary, settings
        self._room = room
        self.reply = ""
        self.texts: list[str] = []
        self.given_tokens = self.written_tokens = 0

    def fill(self, tree: ReplyTree, seed: int, timer: CallTimer) -> Stop:
        branch, size = tree.root, self._settings.chunk_tokens
        given: list[int] = []
        for number, blank in enumerate(self._blanks, start=1):
            if self._is_full(len(given)):
                return "length"
            self.given_tokens += len(given)
            for at in range(0, len(given), size):
                timer.check()
                branch = tree.step(branch, given[at : at + size], timer)
            self.reply += blank.before
            # Each blank has its own random numbers, so the arms are in step again at the next.
            last, text = self._write(blank, _Point(branch, b"", number << 32), tree, seed, timer)
            if text is None:
                self.reply += last.written.decode(errors="replace")
                return "length"
            self.reply += text
            self.texts.append(text)
            if number < len(self._blanks):
                line_end = "" if text.endswith("\n") else "\n"
                self.reply += line_end
                # The model has read all but its last token, which may be more or less than `text`.
                whole = text + line_end + self._blanks[number].before
                read = commonprefix([last.written.decode(errors="replace"), whole])  # noqa: RUF071
                given = self._vocabulary.plain(whole[len(read) :])
                branch = last.branch
        return "end"

    def _write(
        self, blank: Blank, point: _Point, tree: ReplyTree, seed: int, timer: CallTimer
    ) -> tuple[_Point, str | None]:
        """The point before the last token, and the blank's text, or None if it was cut off.

        After a text that is refused, the model goes back to its closest choice between two tokens,
        and takes the other. Drawing again would not do, since a small model is sure of a copy.
        """
        others: list[tuple[float, int, _Point]] = []  # each with how far behind it was
        token, tries = None, 1
        while True:
            timer.check()
            if token is None:
                token = point.branch.candidates.draw(seed, point.position)
                is_comment = blank.ends_in_comment(point.written.decode(errors="replace"))
                if tree.can_return and not is_comment:
                    others.append((*point.branch.candidates.runner_up(seed, point.position), point))
            has_ended = self._vocabulary.is_end(token)
            written = point.written + (b"" if has_ended else self._vocabulary.piece(token))
            text = written.decode(errors="replace")
            length = blank.end(text)
            if has_ended or length is not None:
                if not (others and tries < MAX_TRIES and blank.is_refused(text[:length])):
                    return point, text[:length]
                others.sort(key=itemgetter(0))
                (_, token, point), tries = others.pop(0), tries + 1
                continue
            self.written_tokens += 1
            is_spent = self.written_tokens >= self._settings.max_tokens or self._is_full(0)
            if is_spent or len(text) > blank.max_characters:
                return point._replace(written=written), None
            point = _Point(tree.step(point.branch, [token], timer), written, point.position + 1)
            token = None

    def _is_full(self, more: int) -> bool:
        return self.written_tokens + self.given_tokens + more >= self._room
