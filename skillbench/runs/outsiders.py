"""The outside harnesses of a run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from skillbench.agents.external.adapter import Adapter, Adapters
from skillbench.agents.external.custom import CustomAgent
from skillbench.runs.options import WITH_CUSTOM_AGENT
from skillbench.storage import digest
from skillbench.text import one_line

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outsider:
    harness: str
    adapter: Adapter
    custom: CustomAgent | None

    @classmethod
    def named(cls, text: str, adapters: Adapters) -> "Outsider | None":
        """`text` is a harness's name, and perhaps a colon and a custom agent's file."""
        name, file = found.groups() if (found := WITH_CUSTOM_AGENT.fullmatch(text)) else (text, "")
        if not (harness := adapters.find(name)):
            return None
        custom, slot = CustomAgent.load(Path(file)) if file else None, harness[1].custom_agent
        if custom and "tools" in custom.fields and not (slot and "tools" in slot.keys):
            log.warning("%s: %s keeps its own tools, whatever `tools` says.", file, harness[0])
        return cls(*harness, custom)


def by_name(outsiders: Sequence[Outsider]) -> dict[str, Outsider]:
    named: dict[str, Outsider] = {}
    for one in outsiders:
        name = one_line(f"{one.harness}:{one.custom.name}") if one.custom else one.harness
        if one.custom and named.get(name, one) != one:
            name += f"@{digest(one.custom.fields, one.custom.body)[:6]}"
        named[name] = one
    return named
