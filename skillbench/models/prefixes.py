"""Read prompts into a context, skipping what an earlier prompt has already computed.

Logits depend on the shape of a batch. So prompts are always cut at the same places, and only whole
chunks are reused: they were computed just as they would be now.
"""

import hashlib
import os
import statistics
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from skillbench.errors import SkillbenchError
from skillbench.models.context import Context, State
from skillbench.models.pinning import Model
from skillbench.storage import MB

MAX_SAVED_BYTES = 256 * MB
MAX_SEEN = 4096  # prefixes
# Of a prompt's last chunks. The next turn, or the next arm, most often parts from it there.
CHECKPOINTS = 3
STALL = 4  # times the usual; a chunk that took longer met a pause, which is not charged again


@dataclass
class Clock:
    """Times one call, with what its reused chunks took when they were computed."""

    timeout: float
    started: float
    charged: float = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started + self.charged

    def check(self) -> None:
        if self.seconds > self.timeout:
            raise TimeoutError


@dataclass(frozen=True)
class _Chunk:
    key: bytes  # stands for its tokens and all before them
    seconds: float


@dataclass(frozen=True)
class _Saved:
    chunks: list[_Chunk]
    state: State


class Reader:
    """Loads the model."""

    def __init__(self, model: Model) -> None:
        is_on = _reuse_is_on()
        self.context, self._size = Context(model), model.pin.settings.chunk_tokens
        self._reuses = is_on and self.context.rewinds != "never"
        self._held: list[_Chunk] = []  # what the context starts with
        # Both have the least recently used first.
        self._saved = OrderedDict[bytes, _Saved]()
        self._seen = OrderedDict[bytes, None]()

    def read(self, tokens: Sequence[int], clock: Clock, follows_on: bool) -> list[int]:
        """Bring the context to the start of the last chunk, whole or not, and return that.

        A prompt that `follows_on` from the last, as an agent's next turn, has paid for their
        common part. All else that is reused goes on the clock, so no arm gains by going second.
        """
        *chunks, last = (tokens[i : i + self._size] for i in range(0, len(tokens), self._size))
        keys = _keys(chunks)
        common = sum(chunk.key == key for chunk, key in zip(self._held, keys, strict=False))
        self._resume(keys, common)
        if unpaid := self._held[common if follows_on else 0 :]:
            most = STALL * statistics.median_low(chunk.seconds for chunk in self._held)
            clock.charged += sum(min(chunk.seconds, most) for chunk in unpaid)

        familiar = max((n for n, key in enumerate(keys, 1) if key in self._seen), default=0)
        for index in range(len(self._held), len(chunks)):
            clock.check()
            before = clock.seconds
            self.context.feed(chunks[index])
            self._held.append(_Chunk(keys[index], clock.seconds - before))
            if index + 1 == familiar:  # computed twice now, so it is likely to come again
                self._save(partial=False)
            elif self.context.rewinds == "by checkpoint" and len(chunks) - index <= CHECKPOINTS:
                self._save(partial=True)
        self._note(keys)
        return list(last)

    def forget(self) -> None:
        self._held = []
        self._saved.clear()

    def _resume(self, keys: list[bytes], common: int) -> None:
        """Get the context to the longest known prefix. It now has `common` of these chunks."""
        for key, saved in list(self._saved.items()):
            if saved.state.is_partial and key not in keys[:common]:
                del self._saved[key]
        kept = common if self._reuses and self.context.rewinds == "freely" else 0
        if best := next((key for key in reversed(keys[kept:]) if key in self._saved), None):
            self._saved.move_to_end(best)
            self.context.restore(self._saved[best].state)
            self._held = list(self._saved[best].chunks)
        elif kept:
            self.context.rewind(kept * self._size)
            del self._held[kept:]
        else:
            self.context.clear()
            self._held = []

    def _save(self, partial: bool) -> None:
        if not (self._reuses and self.context.can_copy):
            return
        if (room := MAX_SAVED_BYTES - self.context.size(partial)) < 0:
            return
        while sum(saved.state.data.size for saved in self._saved.values()) > room:
            self._saved.popitem(last=False)
        self._saved[self._held[-1].key] = _Saved(list(self._held), self.context.copy(partial))

    def _note(self, keys: list[bytes]) -> None:
        for key in keys:
            self._seen[key] = None
            self._seen.move_to_end(key)
        while len(self._seen) > MAX_SEEN:
            self._seen.popitem(last=False)


def _keys(chunks: Sequence[Sequence[int]]) -> list[bytes]:
    running, keys = hashlib.sha256(), []
    for chunk in chunks:
        running.update(repr(chunk).encode())
        keys.append(running.digest())
    return keys


def _reuse_is_on() -> bool:
    chosen = os.environ.get("SKILLBENCH_REUSE") or "1"
    if chosen not in ("0", "1"):
        raise SkillbenchError(f"SKILLBENCH_REUSE is {chosen!r}. Make it 0 or 1.")
    return chosen == "1"
