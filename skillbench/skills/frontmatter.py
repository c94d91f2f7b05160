"""Split a Markdown file into its YAML header and its body."""

import json
import logging
import re
from typing import Any

import yaml

from skillbench.errors import SkillbenchError

log = logging.getLogger(__name__)

MAX_HEADER = 32_000  # characters
MAX_DEPTH = 20

_HEADER = re.compile(r"(\s*---[ \t]*\n)(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_PLAIN_VALUE = re.compile(r"^([\w-]+): +([^\s'\"|>{\[].*(?:\n +\S.*)*)", re.MULTILINE)


def opens(text: str) -> bool:
    return text.lstrip().partition("\n")[0].rstrip() == "---"


def without_header(text: str) -> str:
    """A rule above some prose is no header."""
    match = _HEADER.match(text)
    return (text[match.end() :] if match and re.match(r"\s*[\w-]+:", match[2]) else text).strip()


def split(text: str, path: object) -> tuple[dict[str, Any], str]:
    match = _HEADER.match(text)
    if match is None:
        raise SkillbenchError(
            f"{path} has no front matter. Start it with `name:` and `description:` lines "
            "between two `---` lines."
        )
    header = match[2]
    if len(header) > MAX_HEADER:
        raise SkillbenchError(f"{path}: the front matter is over {MAX_HEADER:,} characters.")
    try:
        fields = _load(header, path)
    except yaml.YAMLError as error:
        try:
            fields = _load(_PLAIN_VALUE.sub(_quote, header), path)
        except yaml.YAMLError:
            mark = getattr(error, "problem_mark", None)
            line = match[1].count("\n") + 1 + (mark.line if mark else 0)
            problem = getattr(error, "problem", None) or getattr(error, "reason", "bad YAML")
            raise SkillbenchError(
                f"{path}, line {line}: the front matter is not valid YAML ({problem}). "
                "Quoting the value often mends it."
            ) from error
        log.warning("%s: a value holds an unquoted colon. It was read as text; quote it.", path)
    if not isinstance(fields := fields or {}, dict):
        raise SkillbenchError(f"{path}: write the front matter as `key: value` lines.")
    return fields, text[match.end() :].strip()


def _load(header: str, path: object) -> object:
    depth = 0
    for event in yaml.parse(header):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise SkillbenchError(f"{path}: the front matter is nested over {MAX_DEPTH} deep.")
    # BaseLoader builds only text, lists and maps: `name: 007` and `name: no` stay as written.
    return yaml.load(header, yaml.BaseLoader)


def _quote(match: re.Match[str]) -> str:
    return f"{match[1]}: {json.dumps(' '.join(match[2].split()), ensure_ascii=False)}"
