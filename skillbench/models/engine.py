"""Run a pinned model in this process. A reply depends on its prompt and seed, and nothing else."""

import time
from collections.abc import Sequence
from contextlib import closing

import llama_cpp
import numpy as np

from skillbench.cpus import model_threads
from skillbench.errors import SkillbenchError
from skillbench.models.chat import Completion, EngineError, Stop
from skillbench.models.lock import Settings
from skillbench.models.pinning import Model
from skillbench.models.reasoning import Reply
from skillbench.models.sampling import Sampler
from skillbench.models.template import Message
from skillbench.models.vocabulary import Prompt, Vocabulary
from skillbench.tasks.trace import Turn

# Logits depend on the shape of a batch, so prompts are always cut at the same places.
CHUNK = 256
# Positions whose logits are held at once. Each takes a megabyte with a large vocabulary.
SCORED = 32
# Models stay loaded together only while their weights total less than this.
MAX_RESIDENT_BYTES = 4 * 2**30


class Engine:
    """One model, for one caller at a time. `peers` are the run's other engines."""

    def __init__(self, model: Model, peers: list["Engine"] | None = None) -> None:
        self.model = model
        self.vocabulary = Vocabulary(model)
        self._llama: llama_cpp.Llama | None = None
        self._chunks: list[
            list[int]
        ] = []  # those of the last prompt that are in the model's memory
        self._peers = peers if peers is not None else []
        self._peers.append(self)

    @property
    def settings(self) -> Settings:
        return self.model.pin.settings

    @property
    def has_system_role(self) -> bool:
        return self.vocabulary.template.has_system_role

    def measure(self, messages: Sequence[Message]) -> int:
        return len(self.vocabulary.prompt(messages).tokens)

    def complete(
        self, messages: Sequence[Message], seed: int, timeout: float, grammar: str | None = None
    ) -> Completion:
        prompt = self.vocabulary.prompt(messages)
        reply = Reply(prompt.text, self.settings.thinking_cap)
        stop: Stop = "context"
        seconds = 0.0
        if len(prompt.tokens) <= self.settings.prompt_room:
            llama = self.load()
            started = time.monotonic()
            try:
                with closing(Sampler(llama, self.settings, seed, grammar)) as sampler:
                    stop = self._generate(llama, prompt, reply, sampler, started + timeout)
            except RuntimeError as error:
                self._chunks = []
                raise EngineError(str(error)) from error
            seconds = time.monotonic() - started
        turn = Turn(
            prompt=prompt.text,
            reply=reply.answer,
            thinking=reply.thinking,
            seed=seed,
            prompt_tokens=len(prompt.tokens),
            output_tokens=reply.thinking_tokens + reply.answer_tokens,
            seconds=seconds,
        )
        return Completion(turn, stop)

    def surprise(
        self, messages: Sequence[Message], reply: str, timeout: float
    ) -> list[tuple[bytes, float]] | None:
        prompt, answer = self.vocabulary.answered(messages, reply)
        if len(prompt) + len(answer) > self.settings.context:
            return None
        llama, bits = self.load(), []
        deadline = time.monotonic() + timeout
        *chunks, rest = (prompt[i : i + CHUNK] for i in range(0, len(prompt), CHUNK))
        fed = [rest[-1], *answer[:-1]]
        self._rewind(llama, chunks)
        try:
            for chunk in chunks[len(self._chunks) :]:
                llama.eval(chunk)
                self._chunks.append(chunk)
                if time.monotonic() > deadline:
                    raise TimeoutError
            llama.eval(rest[:-1])
            for start in range(0, len(answer), SCORED):
                llama._batch.set_batch(fed[start : start + SCORED], llama.n_tokens + start, True)
                llama._ctx.decode(llama._batch)
                for row, token in enumerate(answer[start : start + SCORED]):
                    found = llama_cpp.llama_get_logits_ith(llama.ctx, row)
                    logits = np.ctypeslib.as_array(found, (llama.n_vocab(),)).astype(float)
                    logits -= logits.max()
                    bits.append(float((np.log(np.exp(logits).sum()) - logits[token]) / np.log(2)))
                if time.monotonic() > deadline:
                    raise TimeoutError
        except RuntimeError as error:
            self._chunks = []
            raise EngineError(str(error)) from error
        pieces = list(map(self.vocabulary.piece, answer))
        if b"".join(pieces) == b" " + reply.encode(errors="replace"):
            pieces[0] = pieces[0][1:]  # SentencePiece puts a space before any text
        return list(zip(pieces, bits, strict=True))

    def _generate(
        self,
        llama: llama_cpp.Llama,
        prompt: Prompt,
        reply: Reply,
        sampler: Sampler,
        deadline: float,
    ) -> Stop:
        tokens = prompt.tokens
        *chunks, pending = (tokens[i : i + CHUNK] for i in range(0, len(tokens), CHUNK))
        self._rewind(llama, chunks)
        for chunk in chunks[len(self._chunks) :]:
            llama.eval(chunk)
            self._chunks.append(chunk)
            if time.monotonic() > deadline:
                return "time"

        while True:
            llama.eval(pending)
            token = sampler.propose()
            if reply.is_answer(self.vocabulary.piece(token)):
                token = sampler.constrain(token)
            if self.vocabulary.is_end(token):
                return "end"
            if reply.answer_tokens >= self.settings.max_tokens:
                return "length"
            pending = [token]
            if interruption := reply.add(self.vocabulary.piece(token)):
                pending += self.vocabulary.encode(interruption)
            if llama.n_tokens + len(pending) > self.settings.context:
                return "length"
            if time.monotonic() > deadline:
                return "time"

    def _rewind(self, llama: llama_cpp.Llama, chunks: list[list[int]]) -> None:
        """Forget all but the whole chunks that this prompt shares with the last.

        Those were computed just as they would be now, so keeping them changes no logit.
        """
        memory, model = llama_cpp.llama_get_memory(llama.ctx), llama.model
        kept = max(n for n in range(len(chunks) + 1) if chunks[:n] == self._chunks[:n])
        if (
            llama_cpp.llama_model_is_recurrent(model)  # whose state can't be rewound
            or llama_cpp.llama_model_is_hybrid(model)
            or llama_cpp.llama_memory_seq_pos_min(memory, 0) > 0  # a sliding window has moved on
        ):
            kept = 0
        if not (kept and llama_cpp.llama_memory_seq_rm(memory, 0, kept * CHUNK, -1)):
            kept = 0
            llama_cpp.llama_memory_clear(memory, True)
        self._chunks, llama.n_tokens = chunks[:kept], kept * CHUNK

    def load(self) -> llama_cpp.Llama:
        if self._llama is None:
            if sum(peer.model.path.stat().st_size for peer in self._peers) > MAX_RESIDENT_BYTES:
                for peer in self._peers:
                    peer.unload()
            try:
                self._llama = llama_cpp.Llama(
                    str(self.model.path),
                    n_ctx=self.settings.context,
                    n_batch=CHUNK,
                    n_ubatch=CHUNK,
                    n_threads=model_threads(),
                    n_threads_batch=model_threads(),
                    n_gpu_layers=0 if self.model.backend.startswith("cpu") else -1,
                    flash_attn=False,  # faster, but its logits depend on the number of threads
                    verbose=False,
                )
            except (ValueError, RuntimeError, MemoryError) as error:
                raise SkillbenchError(
                    f"{self.model.name} could not be loaded on {self.model.backend} with a context "
                    f"of {self.settings.context} ({error}). Memory is the usual cause: lower "
                    "--context, or pin a smaller model."
                ) from error
        return self._llama

    def unload(self) -> None:
        if self._llama is not None:
            self._llama.close()
            self._llama, self._chunks = None, []

    def close(self) -> None:
        self.unload()
        self.vocabulary.close()
