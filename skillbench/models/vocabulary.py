"""Convert between text and one model's tokens."""

import ctypes
import io
import re
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass

import llama_cpp

from skillbench.models.pinning import Model
from skillbench.models.template import ChatTemplate, Message
from skillbench.models.thinking import opened_by

# A private-use character. We put it inside each control token that a message quotes, and tokenize
# the two sides apart, so that the quote stays plain text.
_BREAK = "\U0010fffd"


@dataclass(frozen=True)
class TokenizedPrompt:
    text: str
    tokens: list[int]


class Vocabulary:
    """Loads no weights, so every model in a run can have one."""

    def __init__(self, model: Model) -> None:
        with redirect_stderr(io.StringIO()):  # it warns about a context that is never used
            self._llama = llama_cpp.Llama(
                str(model.path), vocab_only=True, n_batch=1, verbose=False
            )
        vocab = llama_cpp.llama_model_get_vocab(self._llama.model)
        assert vocab is not None
        self._vocab = vocab
        self._bos = self._llama.token_bos() if llama_cpp.llama_vocab_get_add_bos(vocab) else None
        bos, eos = (
            self.decode([token]) if token >= 0 else ""
            for token in (self._llama.token_bos(), self._llama.token_eos())
        )
        self.template = ChatTemplate(model.chat_template, bos, eos, model.pin.settings.thinking)
        self._template_without_thinking = ChatTemplate(model.chat_template, bos, eos)
        tokens = range(self._llama.n_vocab())
        controls = {self.decode([t]) for t in tokens if llama_cpp.llama_vocab_is_control(vocab, t)}
        patterns = [re.escape(control) for control in controls if len(control) > 1]
        self._control = re.compile("|".join(patterns) or "(?!)")  # with none, it never matches

    def prompt(self, messages: Sequence[Message], may_think: bool = True) -> TokenizedPrompt:
        """Render and tokenize. A control token quoted in a message stays plain text."""
        template = self.template if may_think else self._template_without_thinking
        quoted = [Message(m.role, self._control.sub(_break_up, m.content)) for m in messages]
        pieces = template.render(quoted).split(_BREAK)
        tokens = [token for piece in pieces for token in self.encode(piece)]
        if self._bos is not None and tokens[0] != self._bos:
            tokens.insert(0, self._bos)
        return TokenizedPrompt("".join(pieces), tokens)

    def prompt_and_reply(
        self, messages: Sequence[Message], reply: str
    ) -> tuple[list[int], list[int]]:
        """The tokens of the prompt, with any thinking already closed, and those of `reply`."""
        prompt = self.prompt(messages, may_think=False)
        markers = opened_by(prompt.text)
        closing = self.encode(markers.forced_close("")) if markers else []
        answer = self._llama.tokenize(reply.encode(errors="replace"), add_bos=False, special=False)
        return prompt.tokens + closing, answer

    def encode(self, text: str) -> list[int]:
        return self._llama.tokenize(text.encode(errors="replace"), add_bos=False, special=True)

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self.piece, tokens)).decode(errors="replace")

    def piece(self, token: int, size: int = 64) -> bytes:
        """One token's bytes. `Llama.detokenize` loses those over 32, such as deep indentation."""
        buffer = ctypes.create_string_buffer(size)
        length = llama_cpp.llama_token_to_piece(self._vocab, token, buffer, size, 0, True)
        return buffer.raw[:length] if length >= 0 else self.piece(token, -length)

    def is_end(self, token: int) -> bool:
        return bool(llama_cpp.llama_vocab_is_eog(self._vocab, token))

    def close(self) -> None:
        self._llama.close()


def _break_up(match: re.Match[str]) -> str:
    return match[0][0] + _BREAK + match[0][1:]
