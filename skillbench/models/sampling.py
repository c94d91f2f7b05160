"""Choose a reply's next token from the model's logits.

Each token gets its own random number at each position, fixed by the seed, and the highest sum of
logit and noise wins (the Gumbel-max trick). So two prompts that share a seed get different replies
only where they really change the odds, which takes most of the chance out of comparing arms.
"""

import ctypes
from dataclasses import dataclass
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from skillbench.models.chat import EngineError
from skillbench.models.lock import Settings

Logits = NDArray[np.single]

# The layout of llama.cpp's `llama_token_data`.
_CANDIDATE = np.dtype([("id", np.intc), ("logit", np.single), ("p", np.single)], align=True)


RUNNERS_UP = 8  # the likeliest tokens are kept for `runner_up`, even if `draw` may not take them


@dataclass(frozen=True)
class Candidates:
    """The tokens that may come next, likeliest first, and their logits at the pin's temperature."""

    tokens: NDArray[np.intp]
    logits: NDArray[np.float64]
    drawable: int  # how many of them are left by top-k, top-p and min-p
    is_greedy: bool

    @classmethod
    def of(cls, logits: Logits, settings: Settings) -> "Candidates":
        """Apply top-k, top-p, min-p and then the temperature, in llama.cpp's order."""
        is_greedy = settings.temperature == 0
        top_k = 1 if is_greedy else settings.top_k or logits.size
        most = min(max(top_k, RUNNERS_UP), logits.size)
        tokens = np.flatnonzero(logits >= np.partition(logits, -most)[-most])
        tokens = tokens[np.argsort(-logits[tokens], kind="stable")][:most]
        relative = logits[tokens].astype(float) - logits[tokens[0]]
        odds = np.exp(relative[:top_k])
        is_kept = (odds.cumsum() - odds < settings.top_p * odds.sum()) & (odds >= settings.min_p)
        drawable = int(is_kept.sum())
        kept = slice(max(drawable, RUNNERS_UP))
        return cls(tokens[kept], relative[kept] / (settings.temperature or 1), drawable, is_greedy)

    def draw(self, seed: int, position: int) -> int:
        return int(self.tokens[np.argmax(self._scores(seed, position)[: self.drawable])])

    def runner_up(self, seed: int, position: int) -> tuple[float, int]:
        """How far the best other token is behind the one that `draw` gives, and that token."""
        scores = self._scores(seed, position)
        drawn = np.argmax(scores[: self.drawable])
        behind = scores[drawn] - scores
        behind[drawn] = np.inf
        return float(behind.min()), int(self.tokens[behind.argmin()])

    def _scores(self, seed: int, position: int) -> NDArray[np.float64]:
        if self.is_greedy:
            return self.logits
        # NumPy promises that these raw bits stay the same in every version.
        bits = np.random.PCG64([seed, position]).random_raw(int(self.tokens.max()) + 1)
        uniform = ((bits[self.tokens] >> np.uint64(12)) + 0.5) / 2**52
        return self.logits - np.log(-np.log(uniform))


class Sampler:
    """Chooses the tokens of one reply, within a GBNF `grammar` if there is one."""

    def __init__(self, vocab: Any, settings: Settings, seed: int, grammar: str | None) -> None:
        self._settings, self._seed, self._position = settings, seed, 0
        self._grammar = None
        if grammar is not None:
            self._grammar = llama_cpp.llama_sampler_init_grammar(vocab, grammar.encode(), b"root")
            if not self._grammar:
                raise EngineError("the engine refused our grammar")

    def propose(self, logits: Logits) -> int:
        """The next token, whatever the grammar says."""
        self._position += 1
        return self._draw(logits)

    def constrain(self, token: int, logits: Logits) -> int:
        """`token` if the grammar allows it, and otherwise one that it does.

        Trying the proposal first is what makes a grammar cheap: matching the whole vocabulary
        against it can take longer than the model does.
        """
        if self._grammar is None:
            return token
        if not self._allows(np.array([token]))[0]:
            allowed = np.where(self._allows(np.arange(logits.size)), logits, -np.inf)
            if np.isinf(allowed).all():  # accepting any would abort the process
                raise EngineError("no token of this model can go on within the grammar")
            token = self._draw(allowed)
        llama_cpp.llama_sampler_accept(self._grammar, token)
        return token

    def close(self) -> None:
        if self._grammar is not None:
            llama_cpp.llama_sampler_free(self._grammar)

    def _draw(self, logits: Logits) -> int:
        return Candidates.of(logits, self._settings).draw(self._seed, self._position)

    def _allows(self, tokens: NDArray[np.intp]) -> NDArray[np.bool_]:
        assert self._grammar is not None
        candidates = np.zeros(len(tokens), _CANDIDATE)
        candidates["id"] = tokens
        data = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
        array = llama_cpp.llama_token_data_array(data, len(candidates), -1, False)
        llama_cpp.llama_sampler_apply(self._grammar, ctypes.byref(array))
        return np.asarray(np.isfinite(candidates["logit"]))
