"""Which model answered: the pin that `serve` reports, or else only the name in the trace."""

from contextlib import closing
from dataclasses import dataclass

import openai

from skillbench.errors import SkillbenchError
from skillbench.models.address import Address
from skillbench.models.link import CONNECT_SECONDS, Link
from skillbench.storage import digest
from skillbench.text import one_line

_COLUMNS = ["model", "model_sha256", "pin_sha256", "pinned", "engine", "backend"]
_COLUMNS += ["temperature", "context", "max_tokens", "thinking_tokens"]


@dataclass(frozen=True)
class Served:
    url: str
    id: str  # what a harness asks for
    columns: dict[str, str]
    context: int
    max_tokens: int  # of a reply, with its thinking

    @classmethod
    def at(cls, url: str) -> "Served":
        if not (address := Address.parse(url)):
            raise SkillbenchError("Give --endpoint the URL that `skillbench serve` prints.")
        try:
            with closing(Link(address, "", is_ours=True)) as link:
                models = link.client.models.with_raw_response
                listing = models.list(timeout=CONNECT_SECONDS, extra_headers=link.headers)
            (card,) = listing.http_response.json()["data"]
            columns = {name: str(card["skillbench"][name]) for name in _COLUMNS}
            reply = int(columns["max_tokens"]) + int(columns["thinking_tokens"])
            return cls(address.url, str(card["id"]), columns, int(columns["context"]), reply)
        except (openai.OpenAIError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise SkillbenchError(
                f"`skillbench serve` does not answer at {address.url}. Start it there, and leave "
                "it running: it says which pin the trial had."
            ) from error


def model_columns(asked: list[str], served: Served | None) -> dict[str, str]:
    """`asked` are the models that the trace names."""
    if served is None:
        name = "+".join(asked) or "unknown"
        return {"model": name, "pin_sha256": digest(name), "pinned": "false"}
    if others := [name for name in asked if name != one_line(served.id)]:
        raise SkillbenchError(
            f"The agent asked {others[0]}, but {served.url} serves {one_line(served.id)}."
        )
    return served.columns
