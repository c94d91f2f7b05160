"""Compute a reply's logits in as few batches as can be.

A whole reply copies much of its prompt. So in `decode`, a `Drafter` guesses the next tokens, and
their logits are computed in the same batch. Samples of a short reply share a `ReplyTree`.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from skillbench.models.context import CallTimer, Context
from skillbench.models.lock import Settings
from skillbench.models.sampling import Candidates, Logits

Decoder = Generator[Logits, list[int], None]
Path = tuple[tuple[int, ...], ...]

# After a match of at least so many tokens, draft so many. With the token before it, a draft makes
# a batch of a multiple of four, which processors compute fastest.
_DRAFT_LENGTHS = {128: 31, 32: 15, 4: 7, 2: 3, 0: 0}


def decode(
    context: Context, prompt: Sequence[int], unread: list[int], settings: Settings
) -> Decoder:
    """Yields the next logits, and is sent the tokens chosen. `unread` is the end of the prompt.

    The caller chooses every token as it would with no draft, so sampling and grammars need no
    correction: a draft only decides whether the next logits are already there.
    """
    drafter = Drafter(prompt, settings.context)
    max_draft = 0 if context.rewinds == "never" else settings.draft_tokens
    draft: list[int] = []
    while True:
        needs_checkpoint = draft and context.rewinds == "by checkpoint"
        checkpoint = context.snapshot(partial=True) if needs_checkpoint else None
        context.feed(unread + draft, outputs=len(draft) + 1)
        for accepted in range(len(draft) + 1):
            chosen = yield context.logits(accepted - len(draft) - 1)
            for token in chosen:
                drafter.add(token)
            if chosen != draft[accepted : accepted + 1]:
                break

        rejected = len(draft) - accepted
        if checkpoint and rejected:
            context.restore(checkpoint)
            # With no new draft, so that what has to be read again can't pile up.
            unread, draft = unread + draft[:accepted] + chosen, []
        else:
            context.rewind(context.length - rejected)
            room = settings.context - context.length - len(chosen)
            unread, draft = chosen, drafter.draft(min(max_draft, room))


class Drafter:
    """Guesses a reply's next tokens from what followed its last few when they came before.

    A draft's length never depends on timing, only on the tokens: a batch's size affects its logits.
    """

    def __init__(self, prompt: Sequence[int], context: int) -> None:
        self._tokens = np.zeros(context, np.intc)
        self._tokens[: len(prompt)] = prompt
        self._length = len(prompt)
        # For each position, how many of the tokens before it are those that the reply ends with.
        self._matches = np.zeros(context, np.intc)

    def add(self, token: int) -> None:
        end = self._length
        # Each match grows by one where this token comes next, and otherwise starts again.
        self._matches[1 : end + 1] = np.where(
            self._tokens[:end] == token, self._matches[:end] + 1, 0
        )
        self._tokens[end] = token
        self._length += 1

    def draft(self, most: int) -> list[int]:
        """What followed the longest match, or the latest of several as long."""
        matches = self._matches[: self._length]
        start = self._length - 1 - int(matches[::-1].argmax())
        length = next(size for match, size in _DRAFT_LENGTHS.items() if matches[start] >= match)
        # `resize` repeats what is too short, which continues a short repetition.
        guess = np.resize(self._tokens[start : self._length], min(most, length))
        return [int(token) for token in guess]


class ReplyTree:
    """The replies that have been sampled from one prompt, which the context has just read.

    Samples mostly agree, so the model runs only where one leaves the paths of those before it.
    A path is a series of steps, each a batch of tokens.
    """

    def __init__(self, context: Context, settings: Settings, seconds: float) -> None:
        self._context, self._settings, self._prompt_length = context, settings, context.length
        is_recurrent = context.rewinds == "by checkpoint"
        self._checkpoint = context.snapshot(partial=True) if is_recurrent else None
        self.can_return = context.rewinds != "never"
        self.root = Branch((), Candidates.of(context.logits(-1), settings), seconds)
        self._held: Path = ()  # what the context has after the prompt

    def step(self, branch: "Branch", tokens: Sequence[int], timer: CallTimer) -> "Branch":
        """`timer` is charged what the step first took, so that no sample gains by going second."""
        step, before = tuple(tokens), timer.seconds
        if step not in branch.children:
            self._return_to(branch.path)
            started, self._held = timer.seconds, (*branch.path, step)
            self._context.feed(step, outputs=1)
            candidates = Candidates.of(self._context.logits(-1), self._settings)
            branch.children[step] = Branch(self._held, candidates, timer.seconds - started)
        timer.charged += before + branch.children[step].seconds - timer.seconds
        return branch.children[step]

    def _return_to(self, path: Path) -> None:
        pairs = zip(self._held, path, strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        if self._checkpoint and shared < len(self._held):
            self._context.restore(self._checkpoint)
            shared = 0
        self._context.rewind(self._prompt_length + sum(map(len, path[:shared])))
        for step in path[shared:]:
            self._context.feed(step, outputs=1)  # in the same shape as the first time


@dataclass(frozen=True)
class Branch:
    path: Path
    candidates: Candidates  # for the token after it
    seconds: float  # that its last step took
    children: dict[tuple[int, ...], "Branch"] = field(default_factory=dict)
