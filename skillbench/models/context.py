"""A loaded model and the one sequence of tokens that it holds."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from skillbench.cpus import model_threads
from skillbench.errors import SkillbenchError
from skillbench.models.chat import EngineError
from skillbench.models.pinning import Model

# Positions whose logits are held at once. Each takes a megabyte with a large vocabulary.
MAX_OUTPUTS = 32


@dataclass(frozen=True)
class State:
    """A copy of what a context held. A partial one leaves out what it can rewind by itself."""

    length: int
    is_partial: bool
    data: NDArray[np.uint8]


class Context:
    """`rewinds` says how it gets back to an earlier position, exactly as it was there."""

    def __init__(self, model: Model) -> None:
        settings = model.pin.settings
        batch = max(settings.chunk_tokens, 2 * MAX_OUTPUTS)
        try:
            self.llama = llama_cpp.Llama(
                str(model.path),
                n_ctx=settings.context,
                n_batch=batch,
                n_ubatch=batch,
                n_threads=model_threads(),
                n_threads_batch=model_threads(),
                n_gpu_layers=0 if model.backend.startswith("cpu") else -1,
                flash_attn=False,  # its logits depend on the number of threads
                swa_full=True,  # so that a sliding window can be rewound
                verbose=False,
            )
        except (ValueError, RuntimeError, MemoryError) as error:
            raise SkillbenchError(
                f"{model.name} could not be loaded on {model.backend} with a context "
                f"of {settings.context} ({error}). Memory is the usual cause: lower "
                "--context, or pin a smaller model."
            ) from error
        self._ctx, weights = self.llama.ctx, self.llama.model
        self._memory = llama_cpp.llama_get_memory(self._ctx)
        self._batch = llama_cpp.llama_batch_init(batch, 0, 1)
        self.length = 0

        # A copy drops what has left a sliding window, and moving the rest changes how sums round.
        self.can_copy = llama_cpp.llama_model_n_swa(weights) == 0
        self.rewinds: Literal["freely", "by checkpoint", "never"]
        if llama_cpp.llama_model_is_recurrent(weights) or llama_cpp.llama_model_is_hybrid(weights):
            self.rewinds = "by checkpoint" if self.can_copy else "never"
        else:
            self.feed([0, 0])
            self.rewinds = "freely" if self._remove_from(1) else "never"
            self.clear()

    def feed(self, tokens: Sequence[int], outputs: int = 0) -> None:
        """Read one batch, and compute logits after each of its last `outputs` tokens."""
        batch = self._batch
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens):
            batch.token[index], batch.pos[index] = token, self.length + index
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, 0
            batch.logits[index] = index >= len(tokens) - outputs
        if code := llama_cpp.llama_decode(self._ctx, batch):
            raise EngineError(f"llama_decode returned {code}")
        llama_cpp.llama_synchronize(self._ctx)  # or a GPU's time would be charged to a later batch
        self.length += len(tokens)

    def logits(self, output: int) -> NDArray[np.single]:
        """One of the last batch's outputs, counted back from -1. The next batch overwrites it."""
        found = llama_cpp.llama_get_logits_ith(self._ctx, output)
        return np.ctypeslib.as_array(found, (self.llama.n_vocab(),))

    def rewind(self, length: int) -> None:
        if length < self.length and not self._remove_from(length):
            raise EngineError("the engine could not forget tokens")
        self.length = length

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, True)
        self.length = 0

    def size(self, partial: bool) -> int:
        """Of a copy, in bytes."""
        return int(llama_cpp.llama_state_seq_get_size_ext(self._ctx, 0, _flags(partial)))

    def copy(self, partial: bool) -> State:
        data = np.empty(self.size(partial), np.uint8)
        if not llama_cpp.llama_state_seq_get_data_ext(self._ctx, *_view(data), 0, _flags(partial)):
            raise EngineError("the engine could not copy its state")
        return State(self.length, partial, data)

    def restore(self, state: State) -> None:
        """A partial state needs the context to start with the tokens that it was copied after."""
        if not state.is_partial:
            self.clear()
        flags = _flags(state.is_partial)
        if not llama_cpp.llama_state_seq_set_data_ext(self._ctx, *_view(state.data), 0, flags):
            raise EngineError("the engine could not restore its state")
        self.length = max(self.length, state.length)
        self.rewind(state.length)

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        self.llama.close()

    def _remove_from(self, position: int) -> bool:
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, 0, position, -1))


def _flags(partial: bool) -> int:
    return llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if partial else 0


def _view(data: NDArray[np.uint8]) -> tuple["ctypes.Array[ctypes.c_uint8]", int]:
    return (ctypes.c_uint8 * data.size).from_buffer(data.data), data.size
