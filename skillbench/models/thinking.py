"""Tell a model's thinking from its answer, by the markers that its family writes."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Markers:
    """How one family of models sets its thinking apart."""

    open: str
    close: str  # all that comes between the thinking and the answer
    header: str = ""  # follows `open`, in tokens of its own
    pattern: str = ""  # matches `close`, if there are several ways to write it

    @property
    def end(self) -> str:
        return self.pattern or re.escape(self.close)

    def thinking_in(self, text: str) -> str:
        """`text` is what came after `open`."""
        return text.removeprefix(self.header).strip()

    def forced_close(self, text: str) -> str:
        """What to feed a model that has written `text` after `open`, to make it answer now."""
        if self.header.startswith(text) and self.header:
            return self.header.removeprefix(text) + self.close
        return self.close if self.header else f"\n{self.close}\n\n"


def _tag(name: str) -> Markers:
    return Markers(f"<{name}>", f"</{name}>")


# gpt-oss opens every message alike. The answer is the first on the `final` channel, or to a tool.
_HARMONY = Markers(
    "<|channel|>",
    "<|end|><|start|>assistant<|channel|>final<|message|>",
    header="analysis<|message|>",
    pattern=r"(?:\A|(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>) ?"
    r"(?:final|commentary to=)[^<]{0,80}(?:<\|constrain\|>[^<]{0,20})?<\|message\|>",
)
FAMILIES = (
    _tag("think"),  # Qwen, DeepSeek, GLM, SmolLM3 and most others
    _tag("thought"),  # EXAONE Deep
    _tag("seed:think"),
    _tag("mm:think"),  # MiniMax
    _tag("think:opensource"),  # Hunyuan 3
    *map(_tag, ("ifm|think", "ifm|think_fast", "ifm|think_faster")),  # K2
    _HARMONY,
    Markers("<|channel>", "<channel|>", header="thought\n"),  # Gemma 4
    Markers("[THINK]", "[/THINK]"),  # Mistral
    Markers("◁think▷", "◁/think▷"),  # Kimi
    Markers("<|open|>think<|sep|>", "<|close|>think<|sep|>"),  # Kimi K3
    Markers("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    Markers("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    Markers("<|think|>", "<|end|><|begin|>assistant<|content|>"),  # Solar
    Markers("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),  # Inkling
    Markers("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),  # Apriel
)
# These are only looked for in a finished reply. A skill may ask for the first, so it is never
# cut short. The second is gpt-oss, from a server that drops its control tokens.
_OTHERS = (_tag("thinking"), Markers("analysis", "assistantfinal"))

# What some families put around the answer itself.
_BEFORE_ANSWER = re.compile(
    r"\s*(<\|START_(RESPONSE|TEXT)\|>|<\|content(_text)?\|>|<\|open\|>response<\|sep\|>)"
)
_AFTER_ANSWER = re.compile(
    r"(<\|(END_RESPONSE|END_TEXT|end|end_message|return|call)\|>|\[END FINAL RESPONSE\]"
    r"|(<\|close\|>(response|message)<\|sep\|>){1,2})\s*\Z"
)
_ENDS = "|".join(markers.end for markers in (*FAMILIES, _OTHERS[0]) if markers is not _HARMONY)
_ENDS += "|" + _HARMONY.pattern.replace(r"\A|", "")
_END_ALONE = re.compile(rf"^(?:{_ENDS})$", re.MULTILINE)
# A draft may break off within a string, so none runs past a marker that a call follows.
_STRING = rf'"(?:\\.|(?!(?:{_ENDS})\s*(?:{{"|<\|))[^"\\\n])*"'
# A marker in a code block or in quotation marks is only mentioned, so those are matched first.
_END_OR_QUOTATION = re.compile(
    rf"```[^`\n]*\n.*?^ *```|`[^`\n]*`|{_STRING}|'(?:{_ENDS})'|\\.|(?P<end>{_ENDS})",
    re.MULTILINE | re.DOTALL,
)


def split_thinking(text: str, prompt: str = "", may_be_open: bool = True) -> tuple[str, str]:
    """The thinking in a finished reply, and the answer.

    If the thinking `may_be_open`, the chat template may have begun it, so only its end is here.
    """
    thinking, rest = "", text.lstrip().removeprefix("<|start|>assistant")
    if markers := next((each for each in (*FAMILIES, *_OTHERS) if _opens(each, rest)), None):
        thinking, text = _partition(markers, rest.removeprefix(markers.open))
        thinking = markers.thinking_in(thinking)
    if may_be_open and (end := _last_end(text, prompt)):
        thinking, text = f"{thinking}\n{text[: end.start()]}".strip(), text[end.end() :]
    if wrapper := _BEFORE_ANSWER.match(text):
        text = text[wrapper.end() :]
    # With thinking off, Kimi K3's template opens the answer, so only its end is here.
    if markers or thinking or wrapper or "<|close|>response<|sep|>" in text:
        text = _AFTER_ANSWER.sub("", text).lstrip("\n")
    return thinking, text


def _opens(markers: Markers, text: str) -> bool:
    """The `_OTHERS` are ordinary words, so they count only if they are closed too."""
    return text.startswith(markers.open) and (markers in FAMILIES or markers.close in text)


def _partition(markers: Markers, text: str) -> tuple[str, str]:
    end = re.search(markers.end, text)
    return (text[: end.start()], text[end.end() :]) if end else (text, "")


def _last_end(text: str, prompt: str) -> re.Match[str] | None:
    """The last marker that ends thinking, rather than one that the answer quotes."""

    def is_meant(end: re.Match[str]) -> bool:
        """Code that the prompt shows may be copied into an edit, with no quotation marks."""
        is_between_parts = text.endswith(("}", "\n"), 0, end.start()) or text.startswith(
            ('{"', "```"), end.end()
        )
        return is_between_parts or end[0] not in prompt

    if ends := [end for end in _END_OR_QUOTATION.finditer(text) if end["end"] and is_meant(end)]:
        return ends[-1]
    alone = _END_ALONE.search(text)  # as after a code block that the thinking never closed
    return alone if alone and alone[0] not in prompt else None


def opened_by(prompt: str) -> Markers | None:
    """The markers of the thinking that a prompt ends by opening, if it does."""
    return next((each for each in FAMILIES if prompt.rstrip().endswith(each.open)), None)


class ReplyBuffer:
    """Collects a reply token by token, sorts it into thinking and answer, and caps the thinking."""

    def __init__(self, prompt: str, thinking_cap: int) -> None:
        self._cap = thinking_cap
        # Either the template opens the thinking, or the model may do so as its first words.
        self._markers = opened_by(prompt)
        self._is_thinking = self._markers is not None
        self._thinking = self._answer = b""
        self.thinking_tokens = self.answer_tokens = 0

    @property
    def thinking(self) -> str:
        text = self._thinking.decode(errors="replace")
        return self._markers.thinking_in(text) if self._markers else ""

    @property
    def answer(self) -> str:
        return self._answer.decode(errors="replace")

    def is_answer(self, piece: bytes) -> bool:
        """Whether a token, if it came next, would be part of the answer."""
        markers = None if self._markers or self._answer else _opening(piece)
        # A model that writes a header does so even if it is not to think.
        return not (self._is_thinking or (markers and (self._cap > 0 or markers.header)))

    def add(self, piece: bytes) -> str | None:
        """Take a token's bytes. Returns the text to feed the model if it must stop thinking now."""
        if self._is_thinking:
            self.thinking_tokens += 1
            self._add_thinking(piece)
        else:
            self.answer_tokens += 1
            self._answer += piece
            if self._markers is None and (markers := _opening(self._answer)):
                self._markers = markers
                self.thinking_tokens, self.answer_tokens = self.answer_tokens, 0
                self._add_thinking(self._answer.partition(markers.open.encode())[2])
        if self._markers and self._is_thinking and self.thinking_tokens >= self._cap:
            self._is_thinking = False
            return self._markers.forced_close(self._thinking.decode(errors="replace"))
        return None

    def _add_thinking(self, piece: bytes) -> None:
        assert self._markers is not None
        # No marker is this long, and searching all of the text for each token would be slow.
        start = max(len(self._thinking) - 256, 0)
        self._thinking, self._answer = self._thinking + piece, b""
        if end := re.compile(self._markers.end.encode()).search(self._thinking, start):
            self._thinking, self._answer = end.string[: end.start()], end.string[end.end() :]
        self._is_thinking = end is None


def _opening(reply: bytes) -> Markers | None:
    return next((each for each in FAMILIES if reply.lstrip().startswith(each.open.encode())), None)
