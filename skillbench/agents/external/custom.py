"""A custom agent: an `*.agent.md` file's instructions, and its front matter."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from skillbench.errors import SkillbenchError
from skillbench.skills import frontmatter
from skillbench.storage import MB, read_text


@dataclass(frozen=True)
class CustomAgent:
    name: str  # from the file's name
    fields: Mapping[str, object]  # the front matter
    body: str

    @classmethod
    def load(cls, path: Path) -> "CustomAgent":
        text = read_text(path, MB)
        has_header = frontmatter.opens(text)
        fields, body = frontmatter.split(text, path) if has_header else ({}, text.strip())
        if not body:
            raise SkillbenchError(f"{path} has no instructions. Write them below the front matter.")
        return cls(re.sub(r"(\.agent|\.chatmode)?\.\w+$", "", path.name), fields, body)
