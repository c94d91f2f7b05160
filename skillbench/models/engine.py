"""Run a pinned model in this process. A reply depends on its prompt and seed, and nothing else."""

import time
from collections.abc import Iterator, Sequence

import llama_cpp

from skillbench.cpus import usable_cpus
from skillbench.errors import SkillbenchError
from skillbench.models.chat import Completion, EngineError, Stop
from skillbench.models.lock import Settings
from skillbench.models.pinning import Model
from skillbench.models.reasoning import Reply
from skillbench.models.template import Message
from skillbench.models.vocabulary import Prompt, Vocabulary
from skillbench.tasks.trace import Turn

# Logits depend on the shape of a batch, so prompts are always cut at the same places.
CHUNK = 256
# Models stay loaded together only while their weights total less than this.
MAX_RESIDENT_BYTES = 4 * 2**30


class Engine:
    """One model, for one caller at a time. `peers` are the run's other engines."""

    def __init__(self, model: Model, peers: list["Engine"] | None = None) -> None:
        self.model = model
        self.vocabulary = Vocabulary(model)
        self._llama: llama_cpp.Llama | None = None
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

    def complete(self, messages: Sequence[Message], seed: int, timeout: float) -> Completion:
        prompt = self.vocabulary.prompt(messages)
        reply = Reply(prompt.text, self.settings.thinking_cap)
        stop: Stop = "context"
        seconds = 0.0
        if len(prompt.tokens) <= self.settings.prompt_room:
            llama = self.load()
            started = time.monotonic()
            try:
                stop = self._generate(llama, prompt, reply, seed, started + timeout)
            except RuntimeError as error:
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

    def _generate(
        self, llama: llama_cpp.Llama, prompt: Prompt, reply: Reply, seed: int, deadline: float
    ) -> Stop:
        # Start from nothing: a recurrent model's state can't be rewound to a shared prefix.
        llama.reset()
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(llama.ctx), True)
        llama.set_seed(seed)
        *chunks, last = (prompt.tokens[i : i + CHUNK] for i in range(0, len(prompt.tokens), CHUNK))
        for chunk in chunks:
            llama.eval(chunk)
            if time.monotonic() > deadline:
                return "time"

        tokens = self._sample(llama, last)
        while not self.vocabulary.is_end(token := next(tokens)):
            if reply.answer_tokens >= self.settings.max_tokens:
                return "length"
            pending = [token]
            if interruption := reply.add(self.vocabulary.piece(token)):
                # `generate` also takes tokens through `send`, but aborts the process on several.
                pending += self.vocabulary.encode(interruption)
                tokens = self._sample(llama, pending)
            if llama.n_tokens + len(pending) > self.settings.context:
                return "length"
            if time.monotonic() > deadline:
                return "time"
        return "end"

    def _sample(self, llama: llama_cpp.Llama, pending: list[int]) -> Iterator[int]:
        return llama.generate(
            pending,
            reset=False,
            temp=self.settings.temperature,
            top_k=self.settings.top_k,
            top_p=self.settings.top_p,
            min_p=self.settings.min_p,
            repeat_penalty=1.0,
        )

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
                    n_threads=usable_cpus(),
                    n_threads_batch=usable_cpus(),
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
            self._llama = None

    def close(self) -> None:
        self.unload()
        self.vocabulary.close()
