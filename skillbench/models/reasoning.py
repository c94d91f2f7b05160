"""Separate a reasoning model's thinking from its answer, and cap it."""

OPEN, CLOSE = b"<think>", b"</think>"
FORCED_CLOSE = "\n</think>\n\n"


def opens_thinking(prompt: str) -> bool:
    return prompt.rstrip().endswith(OPEN.decode())


class Reply:
    """A reply as it is generated, one token's bytes at a time."""

    def __init__(self, prompt: str, thinking_cap: int) -> None:
        self._cap = thinking_cap
        # Either the template opens the block, or the model does as its first words.
        self._is_thinking = opens_thinking(prompt)
        self._may_open = not self._is_thinking
        self._thinking = self._answer = b""
        self.thinking_tokens = self.answer_tokens = 0

    @property
    def thinking(self) -> str:
        return self._thinking.decode(errors="replace").strip()

    @property
    def answer(self) -> str:
        return self._answer.decode(errors="replace")

    def is_answer(self, piece: bytes) -> bool:
        """Whether a token, if it came next, would be part of the answer."""
        opens = self._cap > 0 and self._may_open and not self._answer and piece.strip() == OPEN
        return not (self._is_thinking or opens)

    def add(self, piece: bytes) -> str | None:
        """Take a token. Returns the text to feed the model if it must stop thinking now."""
        if self._is_thinking:
            self.thinking_tokens += 1
            self._think(piece)
        else:
            self.answer_tokens += 1
            self._answer += piece
            if self._may_open and self._answer.lstrip().startswith(OPEN):
                self._may_open = False
                self.thinking_tokens, self.answer_tokens = self.answer_tokens, 0
                self._think(self._answer.partition(OPEN)[2])
        if self._is_thinking and self.thinking_tokens >= self._cap:
            self._is_thinking = False
            return FORCED_CLOSE
        return None

    def _think(self, piece: bytes) -> None:
        self._thinking, closed, self._answer = (self._thinking + piece).partition(CLOSE)
        self._is_thinking = not closed
