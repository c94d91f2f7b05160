"""Generate a reply token by token: `decode` computes the logits, and a `Sampler` chooses from them.

Replies copy much of their prompt. So a `Drafter` guesses the next tokens, and their logits are
computed in the same batch, which costs little more than one token does.
"""

import ctypes
from collections.abc import Generator, Sequence
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from skillbench.models.chat import EngineError
from skillbench.models.context import Context
from skillbench.models.lock import Settings

Logits = NDArray[np.single]
Decoder = Generator[Logits, list[int], None]

# After a match of at least so many tokens, draft so many. With the token before it, a draft makes
# a batch of a multiple of four, which processors compute fastest.
_DRAFT_LENGTHS = {128: 31, 32: 15, 4: 7, 2: 3, 0: 0}
# The layout of llama.cpp's `llama_token_data`.
_CANDIDATE = np.dtype([("id", np.intc), ("logit", np.single), ("p", np.single)], align=True)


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


class Sampler:
    """Chooses the tokens of one reply, within a GBNF `grammar` if there is one."""

    def __init__(
        self, llama: llama_cpp.Llama, settings: Settings, seed: int, grammar: str | None
    ) -> None:
        self._is_greedy = settings.temperature == 0
        self._grammar = None
        if grammar is not None:
            vocab = llama_cpp.llama_model_get_vocab(llama.model)
            assert vocab is not None
            self._grammar = llama_cpp.llama_sampler_init_grammar(vocab, grammar.encode(), b"root")
            if not self._grammar:
                raise EngineError("the engine refused our grammar")
        if self._is_greedy:
            steps = [llama_cpp.llama_sampler_init_greedy()]
        else:
            steps = [
                llama_cpp.llama_sampler_init_top_k(settings.top_k),
                llama_cpp.llama_sampler_init_top_p(settings.top_p, 1),
                llama_cpp.llama_sampler_init_min_p(settings.min_p, 1),
                llama_cpp.llama_sampler_init_temp(settings.temperature),
                llama_cpp.llama_sampler_init_dist(seed),
            ]
        defaults = llama_cpp.llama_sampler_chain_default_params()
        self._chain = llama_cpp.llama_sampler_chain_init(defaults)
        for step in steps:
            llama_cpp.llama_sampler_chain_add(self._chain, step)

    def propose(self, logits: Logits) -> int:
        """The next token, whatever the grammar says."""
        return int(logits.argmax()) if self._is_greedy else _apply(_candidates(logits), self._chain)

    def constrain(self, token: int, logits: Logits) -> int:
        """`token` if the grammar allows it, and otherwise one that it does.

        Trying the proposal first is what makes a grammar cheap: matching the whole vocabulary
        against it can take longer than the model does.
        """
        if self._grammar is None:
            return token
        proposal = np.array([(token, 0, 0)], _CANDIDATE)
        _apply(proposal, self._grammar)
        if np.isinf(proposal["logit"][0]):
            everything = _candidates(logits)
            _apply(everything, self._grammar)
            allowed = everything[np.isfinite(everything["logit"])]
            if not allowed.size:  # accepting any would abort the process
                raise EngineError("no token of this model can go on within the grammar")
            token = _apply(allowed, self._chain)
        llama_cpp.llama_sampler_accept(self._grammar, token)
        return token

    def close(self) -> None:
        for sampler in filter(None, (self._chain, self._grammar)):
            llama_cpp.llama_sampler_free(sampler)


def _candidates(logits: Logits) -> NDArray[np.void]:
    candidates = np.zeros(logits.size, _CANDIDATE)
    candidates["id"], candidates["logit"] = np.arange(logits.size), logits
    return candidates


def _apply(candidates: NDArray[np.void], sampler: Any) -> int:
    """Let `sampler` rework the candidates in place. Returns its choice, if it makes one."""
    data = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
    array = llama_cpp.llama_token_data_array(data, len(candidates), -1, False)
    llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
    return int(array.data[array.selected].id) if array.selected >= 0 else -1
