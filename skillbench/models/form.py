"""A reply that is written for the model, but for some blanks that it fills in."""

from collections.abc import Sequence

from skillbench.models.chat import Blank, Stop
from skillbench.models.context import CallTimer
from skillbench.models.decoding import ReplyTree
from skillbench.models.lock import Settings
from skillbench.models.vocabulary import Vocabulary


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
        vocabulary, branch, size = self._vocabulary, tree.root, self._settings.chunk_tokens
        given: list[int] = []
        for number, blank in enumerate(self._blanks, start=1):
            start, written, position = self.reply + blank.before, b"", 0
            while True:
                timer.check()
                if self.written_tokens + self.given_tokens >= self._room:
                    return "length"
                for at in range(0, len(given), size):
                    branch = tree.step(branch, given[at : at + size], timer)
                # Each blank has its own random numbers, so the arms are in step again at the next.
                token = branch.candidates.draw(seed, number << 32 | position)
                has_ended = vocabulary.is_end(token)
                read = written.decode(errors="replace")
                written += b"" if has_ended else vocabulary.piece(token)
                text = written.decode(errors="replace")
                length = blank.end(text)
                if has_ended or length is not None:
                    break
                self.reply, given, position = start + text, [token], position + 1
                self.written_tokens += 1
                is_spent = self.written_tokens >= self._settings.max_tokens
                if is_spent or len(text) > blank.max_characters:
                    return "length"

            text = text[:length]
            self.reply = start + text
            self.texts.append(text)
            if number < len(self._blanks):
                # The model has not read its last token, only a part of which may belong.
                line_end = "" if text.endswith("\n") else "\n"
                self.reply += line_end
                given = vocabulary.plain(text[len(read) :] + line_end + self._blanks[number].before)
                self.given_tokens += len(given)
        return "end"
