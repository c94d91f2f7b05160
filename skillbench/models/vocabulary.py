"""Convert between text and one model's tokens."""

import ctypes
import io
import re
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace

import llama_cpp

from skillbench.models.pinning import Model
from skillbench.models.template import ChatTemplate, Message
from skillbench.models.thinking import opened_by

# We put this inside each control token that a message quotes, and tokenize the two sides apart, so
# that the quote stays plain text. It is half of a surrogate pair, which no valid text holds.
_BREAK = "\ud800"
# A private-use character, which SentencePiece spells in bytes and so joins to nothing after it.
_LEAD_IN = "\U0010fffd"
_CONTROL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN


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
        count = ctypes.c_int32()
        suppressed = llama_cpp.llama_vocab_get_suppress_tokens(vocab, ctypes.pointer(count))
        # The tokens that the GGUF says must never be sampled.
        self.suppressed: list[int] = [suppressed[index] for index in range(count.value)]

        cuts = [
            f"{re.escape(control[0])}(?={re.escape(control[1:])})"
            for control in self._spellings(_CONTROL)
            if len(control) > 1
        ]
        # SentencePiece adds a space before any text, and after each token that it sets apart.
        self._adds_space = self.decode(self.encode("a")) == " a"
        if self._adds_space:
            cuts += map(re.escape, self._spellings(llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED))
        self._cut_after = re.compile("|".join(cuts) or "(?!)")  # with none, it never matches

    def prompt(self, messages: Sequence[Message], may_think: bool = True) -> TokenizedPrompt:
        """Render and tokenize. A control token quoted in a message stays plain text."""
        template = self.template if may_think else self._template_without_thinking
        quoted = [replace(each, content=self._with_breaks(each.content)) for each in messages]
        first, *rest = pieces = template.render(quoted).split(_BREAK)
        tokens = self.encode(first) + self._continuation(rest)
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

    def plain(self, text: str) -> list[int]:
        """The tokens of text that continues a prompt: no control token, and no added space."""
        return self._continuation(self._with_breaks(text).split(_BREAK))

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

    def _spellings(self, attributes: int) -> list[str]:
        """The text of each token that has any of these attributes, the longest first."""
        tokens = range(self._llama.n_vocab())
        found = (t for t in tokens if llama_cpp.llama_vocab_get_attr(self._vocab, t) & attributes)
        return sorted(filter(None, (self.decode([t]) for t in found)), key=len, reverse=True)

    def _with_breaks(self, text: str) -> str:
        return self._cut_after.sub(lambda found: found[0] + _BREAK, text)

    def _continuation(self, pieces: Sequence[str]) -> list[int]:
        """Tokenize each piece alone. Any added space goes before a lead-in, which is dropped."""
        lead_in = _LEAD_IN if self._adds_space else ""
        skipped = len(self.encode(lead_in))
        return [token for piece in pieces for token in self.encode(lead_in + piece)[skipped:]]
