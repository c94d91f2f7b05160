"""Run a pinned model in this process. A reply depends on its prompt, pin and seed alone."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import NDArray

from skillbench.models.chat import Completion, Enough, Stop
from skillbench.models.context import MAX_OUTPUTS
from skillbench.models.decoding import Steps, decode
from skillbench.models.lock import Settings
from skillbench.models.pinning import Model
from skillbench.models.prefixes import Clock, Reader
from skillbench.models.reasoning import Reply
from skillbench.models.sampling import Sampler
from skillbench.models.template import Message
from skillbench.models.vocabulary import Vocabulary
from skillbench.tasks.trace import Turn

# Models stay loaded together only while their weights total less than this.
MAX_RESIDENT_BYTES = 4 * 2**30


class Engine:
    """One model, for one caller at a time. `peers` are the run's other engines."""

    def __init__(self, model: Model, peers: list["Engine"] | None = None) -> None:
        self.model = model
        self.vocabulary = Vocabulary(model)
        self._reader: Reader | None = None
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
        self,
        messages: Sequence[Message],
        seed: int,
        timeout: float,
        grammar: str | None = None,
        enough: Enough | None = None,
    ) -> Completion:
        prompt = self.vocabulary.prompt(messages)
        reply = Reply(prompt.text, self.settings.thinking_cap)
        stop: Stop = "context"
        seconds = 0.0
        if len(prompt.tokens) <= self.settings.prompt_room:
            follows_on = any(message.role == "assistant" for message in messages)
            with (
                self._call(timeout) as (reader, clock),
                closing(Sampler(reader.context.llama, self.settings, seed, grammar)) as sampler,
            ):
                try:
                    unread = reader.read(prompt.tokens, clock, follows_on)
                    steps = decode(reader.context, prompt.tokens, unread, self.settings)
                    room = self.settings.context - len(prompt.tokens)
                    stop = self._generate(steps, reply, sampler, clock, room, enough)
                except TimeoutError:
                    stop = "time"
                    reader.forget()  # or what delayed this call would be charged to the next
                seconds = clock.seconds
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
        if not answer:
            return []
        with self._call(timeout) as (reader, clock):
            context = reader.context
            context.feed(reader.read(prompt, clock, follows_on=False), outputs=1)
            bits = [_bits(context.logits(-1), answer[0])]
            for start in range(1, len(answer), MAX_OUTPUTS):
                clock.check()
                wanted = answer[start : start + MAX_OUTPUTS]
                context.feed([answer[start - 1], *wanted[:-1]], outputs=len(wanted))
                bits += (_bits(context.logits(i), t) for i, t in enumerate(wanted, -len(wanted)))
            clock.check()
        pieces = list(map(self.vocabulary.piece, answer))
        if b"".join(pieces) == b" " + reply.encode(errors="replace"):
            pieces[0] = pieces[0][1:]  # SentencePiece puts a space before any text
        return list(zip(pieces, bits, strict=True))

    def _generate(
        self,
        steps: Steps,
        reply: Reply,
        sampler: Sampler,
        clock: Clock,
        room: int,
        enough: Enough | None,
    ) -> Stop:
        vocabulary, logits = self.vocabulary, next(steps)
        while True:
            token = sampler.propose(logits)
            if is_answer := reply.is_answer(vocabulary.piece(token)):
                token = sampler.constrain(token, logits)
            if vocabulary.is_end(token):
                return "end"
            if reply.answer_tokens >= self.settings.max_tokens:
                return "length"
            tokens = [token]
            if interruption := reply.add(vocabulary.piece(token)):
                tokens += vocabulary.encode(interruption)
            if is_answer and enough and (stop := enough(reply.answer)):
                return stop
            if (room := room - len(tokens)) < 0:
                return "length"
            clock.check()
            logits = steps.send(tokens)

    @contextmanager
    def _call(self, timeout: float) -> Iterator[tuple[Reader, Clock]]:
        """Loading the weights is not on the clock."""
        reader = self.load()
        try:
            yield reader, Clock(timeout, time.monotonic())
        except BaseException:  # which may have come at any point, so trust nothing that is held
            reader.forget()
            raise

    def load(self) -> Reader:
        if self._reader is None:
            if sum(peer.model.path.stat().st_size for peer in self._peers) > MAX_RESIDENT_BYTES:
                for peer in self._peers:
                    peer.unload()
            self._reader = Reader(self.model)
        return self._reader

    def unload(self) -> None:
        if self._reader is not None:
            self._reader.context.close()
            self._reader = None

    def close(self) -> None:
        self.unload()
        self.vocabulary.close()


def _bits(logits: NDArray[np.single], token: int) -> float:
    shifted = logits.astype(float) - logits.max()
    return float((np.log(np.exp(shifted).sum()) - shifted[token]) / np.log(2))
