"""Choose each token from a model's logits, within a grammar if there is one."""

import ctypes
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from skillbench.models.chat import EngineError
from skillbench.models.lock import Settings

_CANDIDATE = np.dtype([("id", np.intc), ("logit", np.single), ("p", np.single)], align=True)


class Sampler:
    """For one reply. `grammar` is in llama.cpp's GBNF."""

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
        steps = [llama_cpp.llama_sampler_init_greedy()] if self._is_greedy else [
            llama_cpp.llama_sampler_init_top_k(settings.top_k),
            llama_cpp.llama_sampler_init_top_p(settings.top_p, 1),
            llama_cpp.llama_sampler_init_min_p(settings.min_p, 1),
            llama_cpp.llama_sampler_init_temp(settings.temperature),
            llama_cpp.llama_sampler_init_dist(seed),
        ]  # fmt: skip
        defaults = llama_cpp.llama_sampler_chain_default_params()
        self._chain = llama_cpp.llama_sampler_chain_init(defaults)
        for step in steps:
            llama_cpp.llama_sampler_chain_add(self._chain, step)

    def propose(self, logits: NDArray[np.single]) -> int:
        """The next token, whatever the grammar says."""
        return int(logits.argmax()) if self._is_greedy else _apply(_candidates(logits), self._chain)

    def constrain(self, token: int, logits: NDArray[np.single]) -> int:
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


def _candidates(logits: NDArray[np.single]) -> NDArray[np.void]:
    candidates = np.zeros(logits.size, _CANDIDATE)
    candidates["id"], candidates["logit"] = np.arange(logits.size), logits
    return candidates


def _apply(candidates: NDArray[np.void], sampler: Any) -> int:
    """Let `sampler` rework the candidates in place. Returns its choice, if it makes one."""
    data = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
    array = llama_cpp.llama_token_data_array(data, len(candidates), -1, False)
    llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
    return int(array.data[array.selected].id) if array.selected >= 0 else -1
