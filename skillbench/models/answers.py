"""Checks that a server gave the whole prompt to the model that was asked for.

A server that does otherwise still says that all went well, and the model would get the blame.
"""

import math
import re
from collections.abc import Iterable

from skillbench.models.apis import Answer, Prompt
from skillbench.models.thinking import split_thinking
from skillbench.text import one_line

MAX_MESSAGE = 500  # characters. Longer text is a reply, and no notice of a fault
MIN_CONTEXT = 256  # tokens. A lower count is of the part of a prompt that wasn't cached
CONTEXT_STEP, LEEWAY = 512, 8  # a context is a multiple of the first, give or take the second
MIN_HIDDEN = 64  # tokens. If fewer are unaccounted for, the model wasn't thinking

# No tokenizer in use makes fewer tokens of a text than it has of these.
_PIECE = re.compile(r"[^\W\d_]{1,10}|\d{1,3}|[^\w\s]{1,8}")
_RAISE_CONTEXT = (
    "Raise the server's context length to that of --context: OLLAMA_CONTEXT_LENGTH for Ollama, "
    "--ctx-size for llama-server, or the model's Context Length in LM Studio"
)
# What a server may add to a model's name: a date, a revision, a file's format or a price tier.
_DETAIL = re.compile(
    r"\d{2,}|gguf|mlx|awq|gptq|ud|i?q\d|[01kmsl]|xx?[sl]|b?fp?(8|16|32)|\dbit|free|nitro|floor"
)
# How programs say that they can't use their model.
_NO_SERVICE = re.compile(
    r"(?:error|status|code|http)\W{0,4}(?:40[1238]|429|5[02]\d)\b|too many requests|quota"
    r"|(?:rate|usage|spending|weekly|daily).?limit|hit your limit|resource.?exhausted|overloaded"
    r"|credit balance|insufficient (?:balance|credit|fund)|payment required|billing"
    r"|api.?key|unauthori[sz]ed|authentication.?(?:error|fail)|not logged in|token (?:has )?expired"
    r"|service unavailable|bad gateway|internal server error|model.?not.?found"
    r"|connection.?(?:error|refused|reset)|\be(?:conn[a-z]+|notfound|ai_again)\b|fetch failed"
    r"|resolve host|name resolution|network is unreachable",
    re.IGNORECASE,
)


class UnfairAnswer(Exception):
    """The server answered, but the answer says nothing about the model."""


class WrongModel(UnfairAnswer):
    """Another model answered."""


def require_output(answer: Answer) -> None:
    """A model that chooses to say nothing still writes a token, the one that ends its reply."""
    if not (answer.output_tokens or answer.text.strip() or answer.thinking or answer.uses):
        raise UnfairAnswer("the answer is empty, and the model wrote no token")


def require_no_notice(prompt: Prompt, answer: Answer) -> None:
    """Some gateways give their own complaint as the model's reply, and count no token for it."""
    is_prose = not answer.uses and not re.search(r"```|^\s*\{", answer.text)
    may_be_notice = answer.output_tokens == 0 and is_prose and len(answer.text) <= MAX_MESSAGE
    if may_be_notice and service_fault([answer.text], prompt.text):
        raise UnfairAnswer(f"the model wrote no token, and the server said {one_line(answer.text)}")


def service_fault(lines: Iterable[str], prompt: str) -> str | None:
    """The first of `lines` that says that a model can't be used."""
    # A task may itself be about quotas or keys, so its own words are no evidence.
    own = {words.lower() for words in _NO_SERVICE.findall(prompt)}
    faults = (x for x in lines if {words.lower() for words in _NO_SERVICE.findall(x)} - own)
    return next(faults, None)


def require_room(prompt: Prompt, answer: Answer, max_tokens: int | None) -> None:
    """Raises if the server cut the prompt, or the reply before `max_tokens`."""
    read, written = answer.prompt_tokens or 0, answer.output_tokens or 0
    if read < MIN_CONTEXT:
        return
    fewest = _fewest_tokens(prompt)
    if read < fewest * (0.95 if _is_a_context_size(read) else 0.7):
        raise UnfairAnswer(
            f"the server cut a prompt of over {fewest:,} tokens to {read:,}. {_RAISE_CONTEXT}"
        )
    if answer.stop != "length" or not 0 < written < (max_tokens or math.inf):
        return
    if _is_a_context_size(read + written):
        raise UnfairAnswer(
            f"the server cut the reply off at {read + written:,} tokens in all. {_RAISE_CONTEXT}"
        )
    if max_tokens and written < 0.9 * max_tokens:  # a server may leave a few tokens uncounted
        raise UnfairAnswer(
            f"the server cut the reply off at {written:,} of the {max_tokens:,} tokens allowed. "
            f"Lift any limit that it sets on replies. {_RAISE_CONTEXT}"
        )


def thinking_tokens(answer: Answer, prompt: str = "") -> int:
    """The server's count, or else an estimate. A server may show the thinking, or only bill it."""
    if answer.thinking_tokens:
        return answer.thinking_tokens
    inline, reply = split_thinking(answer.text, prompt, not answer.thinking)
    said = len(reply.encode(errors="replace")) + sum(
        len(use.name + use.arguments) for use in list(answer.uses.values())
    )
    thought = len((answer.thinking + inline).strip().encode(errors="replace"))
    written = answer.output_tokens or (said + thought) // 4
    shown = math.ceil(written * thought / (said + thought)) if thought else 0
    hidden = written - said // 2  # hardly any text takes a token for every two bytes
    return max(shown, hidden if hidden >= MIN_HIDDEN and answer.thinking_tokens is None else 0)


def _fewest_tokens(prompt: Prompt) -> int:
    """A chat template may leave out old thinking and the tools' syntax, so those don't count."""
    texts = [part.text for part in prompt.parts if part.role != "assistant"]
    texts += (tool["description"] for tool in prompt.tools)
    return sum(min(len(_PIECE.findall(text)), len(text) // 4) for text in texts)


def _is_a_context_size(tokens: int) -> bool:
    return (tokens + LEEWAY) % CONTEXT_STEP <= 2 * LEEWAY


def is_same_model(one: str, other: str) -> bool:
    """Whether two names differ only in spelling, or in details that one of them leaves out."""
    short, long = sorted(map(_words, (one, other)), key=len)
    return long[: len(short)] == short and all(map(_DETAIL.fullmatch, long[len(short) :]))


def _words(name: str) -> list[str]:
    """Without the owner or folder, `latest`, and the number that LM Studio gives each copy."""
    name = re.sub(r"\.gguf$|[-:@]latest$|:\d$", "", re.split(r"[/\\]", name.lower())[-1])
    return re.findall(r"[^\W_]+(?:\.\d+)*", name)
