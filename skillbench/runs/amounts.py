"""Numbers of tokens, sums of money and prices, as users write and read them."""

import re
from dataclasses import dataclass

from skillbench.tasks.trace import Usage

_NUMBER = r"(\d{1,15}(?:\.\d*)?|\.\d+)"
_DOLLARS = rf"\$?{_NUMBER}"
_GROUPED = re.compile(r"[1-9]\d{0,2}([,_]\d{3})+")
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


@dataclass(frozen=True)
class Price:
    """In US dollars for a million tokens. `model` is empty for a run's only endpoint."""

    model: str
    prompt: float
    output: float

    @classmethod
    def parse(cls, text: str) -> "Price":
        model, _, figures = text.rpartition("=")
        if not (found := re.fullmatch(rf"{_DOLLARS} ?, ?{_DOLLARS}", figures.strip())):
            raise ValueError(
                "write the dollars for a million tokens in and out, like 3,15 or MODEL=3,15"
            )
        return cls(model.strip(), float(found[1]), float(found[2]))

    def of(self, usage: Usage) -> float:
        return (usage.prompt_tokens * self.prompt + usage.output_tokens * self.output) / 10**6


def parse_tokens(value: object) -> int | None:
    """From a number, or from text such as `500k` or `2M`. None stands for no limit."""
    if (text := _plain(value)) == "none":
        return None
    digits = re.sub("[,_]", "", text) if _GROUPED.fullmatch(text) else text
    found = re.fullmatch(rf"{_NUMBER} ?([kmb]?)", digits)
    if found and (tokens := round(float(found[1]) * _MULTIPLES[found[2]])):
        return tokens
    raise ValueError(f"{value!r} is not a number of tokens above zero, like 500k or 2M, or `none`")


def parse_dollars(value: object) -> float | None:
    """From a number, or from text such as `2.50` or `$5`. None stands for no limit."""
    if (text := _plain(value)) == "none":
        return None
    if (found := re.fullmatch(_DOLLARS, text)) and (dollars := float(found[1])):
        return dollars
    raise ValueError(f"{value!r} is not a sum of US dollars above zero, like 5 or 0.50, or `none`")


def _plain(value: object) -> str:
    return f"{value:.15f}" if isinstance(value, float) else str(value).strip().lower()


def as_tokens(tokens: float) -> str:
    if tokens < 100_000:
        return f"{tokens:,.0f} tokens"
    return f"{tokens / 1e3:.0f}k tokens" if tokens < 999_500 else f"{tokens / 1e6:,.1f}M tokens"


def as_dollars(dollars: float) -> str:
    if 0 < dollars < 0.01:
        return f"${dollars:.4f}".rstrip("0") if dollars >= 0.0001 else "under $0.0001"
    return f"${dollars:,.2f}"
