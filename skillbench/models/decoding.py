"""The logits for each next token, with those of drafted tokens computed ahead in one batch."""

from collections.abc import Generator, Sequence

import numpy as np
from numpy.typing import NDArray

from skillbench.models.context import Context
from skillbench.models.drafting import Drafter
from skillbench.models.lock import Settings

Steps = Generator[NDArray[np.single], list[int], None]


def decode(context: Context, prompt: Sequence[int], unread: list[int], settings: Settings) -> Steps:
    """Yields logits, and is sent the tokens that then came. `unread` is the end of the prompt.

    The caller chooses every token as it would with no draft, so sampling and grammars need no
    correction: a draft only decides whether the next logits are already there.
    """
    drafter, draft = Drafter(prompt, settings.context), list[int]()
    most = 0 if context.rewinds == "never" else settings.draft_tokens
    while True:
        needs_checkpoint = draft and context.rewinds == "by checkpoint"
        checkpoint = context.copy(partial=True) if needs_checkpoint else None
        context.feed(unread + draft, outputs=len(draft) + 1)
        for agreed in range(len(draft) + 1):
            tokens = yield context.logits(agreed - len(draft) - 1)
            for token in tokens:
                drafter.add(token)
            if tokens != draft[agreed : agreed + 1]:
                break

        if checkpoint and agreed < len(draft):
            context.restore(checkpoint)
            # With no new draft, so that what has to be read again can't pile up.
            unread, draft = unread + draft[:agreed] + tokens, []
        else:
            context.rewind(context.length - len(draft) + agreed)
            room = settings.context - context.length - len(tokens)
            unread, draft = tokens, drafter.draft(min(most, room))
