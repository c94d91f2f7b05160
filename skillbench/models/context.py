"""A loaded model's context, and the reuse of what earlier prompts computed in it.

Logits depend on the shape of the batch that computed them. So a prompt is always cut into chunks at
the same places, and only whole chunks are reused: those were computed just as they would be now.
"""

import ctypes
import hashlib
import os
import platform
import statistics
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from skillbench.activity import activity
from skillbench.cpus import model_threads
from skillbench.errors import SkillbenchError
from skillbench.models.chat import EngineError
from skillbench.models.memory import require_memory
from skillbench.models.pinning import Model
from skillbench.storage import MB

# Positions whose logits are held at once. Each takes a megabyte with a large vocabulary.
MAX_OUTPUTS = 32
MAX_SNAPSHOT_BYTES = 256 * MB  # in all
MAX_SEEN_PREFIXES = 4096
# A recurrent model gets a checkpoint after each of this many chunks at the end of a prompt, since
# that is where the next turn or the next arm most often departs from it.
CHECKPOINTS = 3
# A reused chunk is charged at most this many times the median, so that a pause is charged once.
STALL_FACTOR = 4


@dataclass(frozen=True)
class Snapshot:
    """A copy of a context's state. A partial one, or checkpoint, has only the recurrent layers'."""

    length: int
    is_partial: bool
    data: NDArray[np.uint8]


class Context:
    """llama.cpp's weights and the one sequence of tokens that they have read.

    `rewinds` says how it can return to an earlier position, exactly as it was there: "freely" with
    attention alone, "by checkpoint" with recurrent layers, or "never".
    """

    def __init__(self, model: Model, suppressed: Sequence[int] = ()) -> None:
        self._suppressed = list(suppressed)  # tokens that must never be sampled
        batch = max(model.pin.settings.chunk_tokens, 2 * MAX_OUTPUTS)
        with activity(f"loading {model.name}"):
            self._weights, self._ctx = weights, _ = _load(model, batch)
        self.vocab = llama_cpp.llama_model_get_vocab(weights)
        assert self.vocab is not None
        self._vocab_size = llama_cpp.llama_vocab_n_tokens(self.vocab)
        self._memory = llama_cpp.llama_get_memory(self._ctx)
        self._batch = llama_cpp.llama_batch_init(batch, 0, 1)
        self.length = 0

        # A model with a sliding window gets no snapshots, since a restored one rounds differently:
        # it drops what has left the window, and so moves the rest.
        self.can_snapshot = llama_cpp.llama_model_n_swa(weights) == 0
        self.rewinds: Literal["freely", "by checkpoint", "never"]
        if llama_cpp.llama_model_is_recurrent(weights) or llama_cpp.llama_model_is_hybrid(weights):
            self.rewinds = "by checkpoint" if self.can_snapshot else "never"
        else:
            self.feed([0, 0])  # only trying it tells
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
        logits = np.ctypeslib.as_array(found, (self._vocab_size,))
        logits[self._suppressed] = -np.inf
        return logits

    def rewind(self, length: int) -> None:
        if length < self.length and not self._remove_from(length):
            raise EngineError("the engine could not forget tokens")
        self.length = length

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, True)
        self.length = 0

    def snapshot_bytes(self, partial: bool) -> int:
        return int(llama_cpp.llama_state_seq_get_size_ext(self._ctx, 0, _flags(partial)))

    def snapshot(self, partial: bool) -> Snapshot:
        data = np.empty(self.snapshot_bytes(partial), np.uint8)
        buffer, flags = _c_array(data), _flags(partial)
        if not llama_cpp.llama_state_seq_get_data_ext(self._ctx, buffer, len(buffer), 0, flags):
            raise EngineError("the engine could not copy its state")
        return Snapshot(self.length, partial, data)

    def restore(self, snapshot: Snapshot) -> None:
        """For a partial one, the context must still start with the tokens that it had then."""
        if not snapshot.is_partial:
            self.clear()
        buffer, flags = _c_array(snapshot.data), _flags(snapshot.is_partial)
        if not llama_cpp.llama_state_seq_set_data_ext(self._ctx, buffer, len(buffer), 0, flags):
            raise EngineError("the engine could not restore its state")
        self.length = max(self.length, snapshot.length)
        self.rewind(snapshot.length)

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._ctx)
        llama_cpp.llama_model_free(self._weights)

    def _remove_from(self, position: int) -> bool:
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, 0, position, -1))


def _load(model: Model, batch: int) -> tuple[llama_cpp.llama_model_p, llama_cpp.llama_context_p]:
    """Keys and values are not quantised, since that would change the model under test."""
    require_memory(model)
    loading = llama_cpp.llama_model_default_params()
    loading.n_gpu_layers = 0 if model.backend.startswith("cpu") else 2**31 - 1
    # On x86, llama.cpp reads a prompt faster from the file's own layout than from a repacked copy,
    # which would also hold most of the weights in memory a second time.
    loading.use_extra_bufts = platform.machine() != "x86_64"
    running = llama_cpp.llama_context_default_params()
    running.n_ctx, running.n_batch, running.n_ubatch = model.pin.settings.context, batch, batch
    running.n_threads = running.n_threads_batch = model_threads()
    running.swa_full = True  # so that a sliding window can be rewound
    # Flash attention's logits depend on the number of threads.
    running.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
    if weights := llama_cpp.llama_model_load_from_file(os.fsencode(model.path), loading):
        if context := llama_cpp.llama_init_from_model(weights, running):
            return weights, context
        llama_cpp.llama_model_free(weights)
    raise SkillbenchError(
        f"{model.name} could not be loaded on {model.backend} with a context of "
        f"{running.n_ctx}. Memory is the usual cause: lower --context, or pin a smaller model."
    )


class CallTimer:
    """Times one call to the model. `charged` is for work that it reused instead of doing."""

    def __init__(self, timeout: float, clock: Callable[[], float]) -> None:
        self._timeout, self._clock = timeout, clock
        self._started = clock()
        self.charged = 0.0

    @property
    def seconds(self) -> float:
        return self._clock() - self._started + self.charged

    def check(self) -> None:
        if self.seconds > self._timeout:
            raise TimeoutError


@dataclass(frozen=True)
class _Chunk:
    key: bytes  # a hash of its tokens and all before them
    stop: int  # how many tokens those are
    seconds: float  # that it took to compute


@dataclass(frozen=True)
class _SavedPrefix:
    chunks: list[_Chunk]
    snapshot: Snapshot


class PrefixCache:
    """Loads a model, and reads prompts into its context, skipping what it has computed before."""

    def __init__(self, model: Model, max_snapshot_bytes: int, suppressed: Sequence[int]) -> None:
        reuse = os.environ.get("SKILLBENCH_REUSE") or "1"
        if reuse not in ("0", "1"):
            raise SkillbenchError(f"SKILLBENCH_REUSE is {reuse!r}. Make it 0 or 1.")
        self.context = Context(model, suppressed)
        self.reuses = reuse == "1" and self.context.rewinds != "never"
        self._chunk_tokens = model.pin.settings.chunk_tokens
        self._max_snapshot_bytes = max_snapshot_bytes
        self._held: list[_Chunk] = []  # what the context starts with
        # Both are by chunk key, with the least recently used first.
        self._saved = OrderedDict[bytes, _SavedPrefix]()
        self._seen = OrderedDict[bytes, None]()

    def read(
        self, tokens: Sequence[int], timer: CallTimer, is_next_turn: bool, forks: Sequence[int] = ()
    ) -> list[int]:
        """Read all but the prompt's last chunk, and return that chunk for the caller to feed.

        Reused chunks are charged to `timer` at what they first took, so that no arm gains by going
        second. An agent's next turn is spared those that it shares with its last: it paid for them.
        `forks` are positions at which other prompts part from this one, so a chunk ends at each.
        """
        parts = pairwise(sorted({0, *(at for at in forks if at < len(tokens)), len(tokens)}))
        starts = [at for start, stop in parts for at in range(start, stop, self._chunk_tokens)]
        *chunks, last = (tokens[start:stop] for start, stop in pairwise([*starts, len(tokens)]))
        keys = _prefix_keys(chunks)
        shared = sum(chunk.key == key for chunk, key in zip(self._held, keys, strict=False))
        self._restore_longest_prefix(keys, shared)
        if unpaid := self._held[shared if is_next_turn else 0 :]:
            most = STALL_FACTOR * statistics.median_low(chunk.seconds for chunk in self._held)
            timer.charged += sum(min(chunk.seconds, most) for chunk in unpaid)

        seen_before = max((n for n, key in enumerate(keys, 1) if key in self._seen), default=0)
        for index in range(len(self._held), len(chunks)):
            timer.check()
            before = timer.seconds
            self.context.feed(chunks[index])
            self._held.append(_Chunk(keys[index], starts[index + 1], timer.seconds - before))
            may_fork = starts[index + 1] in forks or len(chunks) - index <= CHECKPOINTS
            if index + 1 == seen_before:  # computed twice now, so it is likely to come again
                self._save(partial=False)
            elif self.context.rewinds == "by checkpoint" and may_fork:
                self._save(partial=True)
        self._mark_seen(keys)
        return list(last)

    def forget(self) -> None:
        self._held = []
        self._saved.clear()

    def _restore_longest_prefix(self, keys: list[bytes], shared: int) -> None:
        """The context now starts with the first `shared` of `keys`. A snapshot may hold more."""
        for key, saved in list(self._saved.items()):
            if saved.snapshot.is_partial and key not in keys[:shared]:
                del self._saved[key]  # the tokens that it needs are about to go
        kept = shared if self.reuses and self.context.rewinds == "freely" else 0
        if best := next((key for key in reversed(keys[kept:]) if key in self._saved), None):
            self._saved.move_to_end(best)
            self.context.restore(self._saved[best].snapshot)
            self._held = list(self._saved[best].chunks)
        elif kept:
            self.context.rewind(self._held[kept - 1].stop)
            del self._held[kept:]
        else:
            self.context.clear()
            self._held = []

    def _save(self, partial: bool) -> None:
        if not (self.reuses and self.context.can_snapshot):
            return
        room = self._max_snapshot_bytes - self.context.snapshot_bytes(partial)
        if room < 0:
            return
        while sum(saved.snapshot.data.size for saved in self._saved.values()) > room:
            self._saved.popitem(last=False)
        snapshot = self.context.snapshot(partial)
        self._saved[self._held[-1].key] = _SavedPrefix(list(self._held), snapshot)

    def _mark_seen(self, keys: list[bytes]) -> None:
        for key in keys:
            self._seen[key] = None
            self._seen.move_to_end(key)
        while len(self._seen) > MAX_SEEN_PREFIXES:
            self._seen.popitem(last=False)


def _flags(partial: bool) -> int:
    return llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if partial else 0


def _c_array(data: NDArray[np.uint8]) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * data.size).from_buffer(data.data)


def _prefix_keys(chunks: Sequence[Sequence[int]]) -> list[bytes]:
    running, keys = hashlib.sha256(), []
    for chunk in chunks:
        running.update(repr(chunk).encode())
        keys.append(running.digest())
    return keys
