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
# A key with an unquoted value, which may go on over indented lines.
_PLAIN_VALUE = re.compile(r"^([\w-]+): +([^\s'\"|>{\[].*(?:\n +\S.*)*)", re.MULTILINE)


def opens(text: str) -> bool:
    """Whether `text` starts as a header does."""
    return text.lstrip().partition("\n")[0].rstrip() == "---"


def without_header(text: str) -> str:
    """The body of `text`. Prose between two `---` lines is no header, and is kept."""
    match = _HEADER.match(text)
    if match and re.match(r"\s*[\w-]+:", match[2]):
        text = text[match.end() :]
    return text.strip()


def split(text: str, path: object) -> tuple[dict[str, Any], str]:
    """The header's fields, and the body. `path` is for messages."""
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
        try:  # people often write `description: Use when: ...`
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
    fields = fields or {}
    if not isinstance(fields, dict):
        raise SkillbenchError(f"{path}: write the front matter as `key: value` lines.")
    return fields, text[match.end() :].strip()


def _load(header: str, path: object) -> object:
    depth = 0  # checked first, since loading is recursive
    for event in yaml.parse(header):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise SkillbenchError(f"{path}: the front matter is nested over {MAX_DEPTH} deep.")
    # BaseLoader builds only text, lists and maps: `name: 007` and `name: no` stay as written.
    return yaml.load(header, yaml.BaseLoader)


def _quote(match: re.Match[str]) -> str:
    return f"{match[1]}: {json.dumps(' '.join(match[2].split()), ensure_ascii=False)}"
