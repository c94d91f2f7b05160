"""Run a pinned model in this process. A reply depends on its prompt, pin and seed alone."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from skillbench.models.chat import Blank, Completion, Enough, Filled, Stop
from skillbench.models.context import MAX_OUTPUTS, MAX_SNAPSHOT_BYTES, CallTimer, PrefixCache
from skillbench.models.decoding import Decoder, ReplyTree, decode
from skillbench.models.form import Form
from skillbench.models.gpu import warn_of_unused_gpu
from skillbench.models.lock import Settings
from skillbench.models.memory import fits
from skillbench.models.pinning import Model
from skillbench.models.sampling import Logits, Sampler
from skillbench.models.template import CallFormat, Message
from skillbench.models.thinking import ReplyBuffer, split_thinking
from skillbench.models.vocabulary import Vocabulary
from skillbench.tasks.trace import Turn

# Models stay loaded together only while their weights total less than this.
MAX_RESIDENT_BYTES = 4 * 2**30


class Engine:
    """A `Chat`, for one caller at a time. It loads its weights when it is first called.

    It adds itself to `peers`, the engines that it shares memory with.
    """

    def __init__(
        self,
        model: Model,
        peers: list["Engine"] | None = None,
        *,
        clock: Callable[[], float] | None = None,
        max_snapshot_bytes: int = MAX_SNAPSHOT_BYTES,
    ) -> None:
        self.model = model
        self.vocabulary = Vocabulary(model)
        # On a CPU, a call's time is what it spent computing, so that other work can't time it out.
        is_on_cpu = model.backend.startswith("cpu")
        self._clock = clock or (time.thread_time if is_on_cpu else time.monotonic)
        self._max_snapshot_bytes = max_snapshot_bytes
        self._loaded: PrefixCache | None = None
        self._last_filled: dict[tuple[int, ...], ReplyTree] = {}  # at most one, by its prompt
        self._peers = peers if peers is not None else []
        self._peers.append(self)

    @property
    def settings(self) -> Settings:
        return self.model.pin.settings

    @property
    def has_system_role(self) -> bool:
        return self.vocabulary.template.has_system_role

    @property
    def call_format(self) -> CallFormat | None:
        return self.vocabulary.template.call_format

    def measure(self, messages: Sequence[Message]) -> int:
        return len(self.vocabulary.prompt(messages).tokens)

    def complete(
        self,
        messages: Sequence[Message],
        seed: int,
        timeout: float,
        grammar: str | None = None,
        enough: Enough | None = None,
    ) -> Completion:
        prompt = self.vocabulary.prompt(messages)
        reply = ReplyBuffer(prompt.text, self.settings.thinking_cap)
        stop: Stop = "context"
        seconds = 0.0
        if len(prompt.tokens) <= self.settings.prompt_room:
            is_next_turn = any(message.role == "assistant" for message in messages)
            with (
                self._call(timeout) as (cache, timer),
                closing(Sampler(cache.context.vocab, self.settings, seed, grammar)) as sampler,
            ):
                try:
                    unread = cache.read(prompt.tokens, timer, is_next_turn)
                    decoder = decode(cache.context, prompt.tokens, unread, self.settings)
                    room = self.settings.context - len(prompt.tokens)
                    stop = self._generate(decoder, sampler, reply, timer, room, enough)
                except TimeoutError:
                    stop = "time"
                    cache.forget()  # or what delayed this call would be charged to the next
                seconds = timer.seconds
        # A model may also end thinking that nothing opened, or put markers around its answer.
        more, answer = split_thinking(reply.answer, "".join(each.content for each in messages))
        turn = Turn(
            prompt=prompt.text,
            reply=answer,
            thinking=f"{reply.thinking}\n{more}".strip(),
            seed=seed,
            prompt_tokens=len(prompt.tokens),
            output_tokens=reply.thinking_tokens + reply.answer_tokens,
            seconds=seconds,
        )
        return Completion(turn, stop)

    def fill(
        self,
        messages: Sequence[Message],
        blanks: Sequence[Blank],
        seed: int,
        timeout: float,
        shared: str = "",
    ) -> Filled:
        vocabulary = self.vocabulary
        prompt = vocabulary.prompt(messages, may_think=False).text
        tokens = vocabulary.prompt_and_reply(messages, "")[0] + vocabulary.plain(blanks[0].before)
        head, found, _ = prompt.partition(shared or prompt)
        forks = [len(vocabulary.encode(text)) for text in (head, head + found)]
        form = Form(blanks, vocabulary, self.settings, self.settings.context - len(tokens))
        stop: Stop = "context"
        seconds = 0.0
        if len(tokens) <= self.settings.prompt_room:
            key = (*forks, *tokens)
            tree = self._last_filled.get(key)
            with self._call(timeout) as (cache, timer):
                try:
                    if tree and cache.reuses:
                        timer.charged += tree.root.seconds
                    else:
                        cache.context.feed(cache.read(tokens, timer, False, forks), outputs=1)
                        tree = ReplyTree(cache.context, self.settings, timer.seconds)
                    stop = form.fill(tree, seed, timer)
                    self._last_filled = {key: tree}
                except TimeoutError:
                    stop = "time"
                    cache.forget()
                seconds = timer.seconds
        turn = Turn(
            prompt=prompt,
            reply=form.reply,
            seed=seed,
            prompt_tokens=len(tokens) + form.given_tokens,
            output_tokens=form.written_tokens,
            seconds=seconds,
        )
        return Filled(turn, stop, form.texts)

    def surprise(
        self, messages: Sequence[Message], reply: str, timeout: float
    ) -> list[tuple[bytes, float]] | None:
        prompt, answer = self.vocabulary.prompt_and_reply(messages, reply)
        if len(prompt) + len(answer) > self.settings.context:
            return None
        if not answer:
            return []
        with self._call(timeout) as (cache, timer):
            context = cache.context
            context.feed(cache.read(prompt, timer, is_next_turn=False), outputs=1)
            bits = [_bits(context.logits(-1), answer[0])]
            for start in range(1, len(answer), MAX_OUTPUTS):
                timer.check()
                # Each token is scored by the logits after the one before it.
                targets = answer[start : start + MAX_OUTPUTS]
                context.feed([answer[start - 1], *targets[:-1]], outputs=len(targets))
                for output, token in enumerate(targets, start=-len(targets)):
                    bits.append(_bits(context.logits(output), token))
            timer.check()
        pieces = list(map(self.vocabulary.piece, answer))
        if b"".join(pieces) == b" " + reply.encode(errors="replace"):
            pieces[0] = pieces[0][1:]  # SentencePiece puts a space before any text
        return list(zip(pieces, bits, strict=True))

    def load(self) -> PrefixCache:
        if self._loaded is None:
            if self.model.backend.startswith("cpu"):
                warn_of_unused_gpu()
            together = sum(peer.model.file_bytes for peer in self._peers)
            if together > MAX_RESIDENT_BYTES or not fits(self.model):
                for peer in self._peers:
                    peer.unload()
            self._loaded = PrefixCache(
                self.model, self._max_snapshot_bytes, self.vocabulary.suppressed
            )
        return self._loaded

    def unload(self) -> None:
        if self._loaded is not None:
            self._loaded.context.close()
            self._loaded, self._last_filled = None, {}

    def close(self) -> None:
        self.unload()
        self.vocabulary.close()

    @contextmanager
    def _call(self, timeout: float) -> Iterator[tuple[PrefixCache, CallTimer]]:
        """The timer starts once the weights are loaded."""
        cache, self._last_filled = self.load(), {}
        try:
            yield cache, CallTimer(timeout, self._clock)
        except BaseException:  # it may have come at any point, so the context can't be trusted
            cache.forget()
            raise

    def _generate(
        self,
        decoder: Decoder,
        sampler: Sampler,
        reply: ReplyBuffer,
        timer: CallTimer,
        room: int,
        enough: Enough | None,
    ) -> Stop:
        """Add tokens to `reply`, up to the `room` left in the context, and say why they ended."""
        vocabulary = self.vocabulary
        logits = next(decoder)
        while True:
            token = sampler.propose(logits)
            is_answer = reply.is_answer(vocabulary.piece(token))
            if is_answer:
                token = sampler.constrain(token, logits)
            if vocabulary.is_end(token):
                return "end"
            if reply.answer_tokens >= self.settings.max_tokens:
                return "length"
            tokens = [token]
            if forced_close := reply.add(vocabulary.piece(token)):
                tokens += vocabulary.encode(forced_close)
            if is_answer and enough and (stop := enough(reply.answer)):
                return stop
            room -= len(tokens)
            if room < 0:
                return "length"
            timer.check()
            logits = decoder.send(tokens)


def _bits(logits: Logits, token: int) -> float:
    """Minus the base-2 logarithm of the token's probability."""
    shifted = logits.astype(float) - logits.max()
    return float((np.log(np.exp(shifted).sum()) - shifted[token]) / np.log(2))
