"""Guess a reply's next tokens from where its last few came before."""

from collections.abc import Sequence

import numpy as np

# Tokens matched, and how many that makes it worth guessing. With the token before it, a draft
# fills a batch of a multiple of four, which processors compute fastest.
_WORTH = {128: 31, 32: 15, 4: 7, 2: 3, 0: 0}


class Drafter:
    """A draft depends on the tokens alone, never on timing, since a batch's shape sways logits."""

    def __init__(self, prompt: Sequence[int], context: int) -> None:
        self._tokens = np.zeros(context, np.intc)
        self._tokens[: len(prompt)], self._length = prompt, len(prompt)
        # For each position, how many of the tokens before it are those that the reply ends with.
        self._matches = np.zeros(context, np.intc)

    def add(self, token: int) -> None:
        end = self._length
        self._matches[1 : end + 1] = (self._matches[:end] + 1) * (self._tokens[:end] == token)
        self._tokens[end], self._length = token, end + 1

    def draft(self, most: int) -> list[int]:
        """What followed the longest match, and the latest of those."""
        matches = self._matches[: self._length]
        start = self._length - 1 - int(matches[::-1].argmax())
        worth = next(size for match, size in _WORTH.items() if matches[start] >= match)
        # Resizing goes round again, which continues a repetition shorter than the draft.
        guess = np.resize(self._tokens[start : self._length], min(most, worth))
        return [int(token) for token in guess]
