"""Split a Markdown file into its YAML header and its body."""

import json
import logging
import re
from contextlib import suppress
from typing import Any

import yaml

from skillbench.errors import SkillbenchError
from skillbench.text import one_line

log = logging.getLogger(__name__)

MAX_HEADER = 32_000  # characters
MAX_DEPTH = 20

_HEADER = re.compile(r"(\s*---[ \t]*\n)(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
# A key at the margin, and its value, which may go on over indented lines.
_ENTRY = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n+[ \t].*)*)", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?>\s*<!--.*?-->)+", re.DOTALL)
_INDENTED_KEY = re.compile(r"\S.*\n[ \t]+(name|description):\s")
_COMMENT = re.compile(r"\s+#(\s.*)?$", re.MULTILINE)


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
    if match is None and opens(text):
        raise SkillbenchError(f"{path}: the front matter never ends. Add a `---` line below it.")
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
    except yaml.YAMLError:
        try:
            fields = _load(_ENTRY.sub(lambda entry: _mended(entry, path), header), path)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            line = match[1].count("\n") + 1 + (mark.line if mark else 0)
            problem = getattr(error, "problem", None) or getattr(error, "reason", "bad YAML")
            raise SkillbenchError(
                f"{path}, line {line}: the front matter is not valid YAML ({problem}). "
                "Start each `key: value` at the margin, and indent the rest of a long value."
            ) from error
    fields = fields or {}
    if not isinstance(fields, dict):
        raise SkillbenchError(f"{path}: write the front matter as `key: value` lines.")
    return fields, text[match.end() :].strip()


def as_written(text: str) -> dict[str, Any] | None:
    """The header's fields as a strict reader gets them, or None if it gets none."""
    match = _HEADER.match(text)
    with suppress(yaml.YAMLError):
        if match and isinstance(fields := _load(match[2], "The skill"), dict):
            return fields
    return None


def with_header_first(text: str, path: object) -> str:
    """`text`, with any comments above its header, such as a licence, moved to the end."""
    comments = _LEADING_COMMENTS.match(text)
    if comments is None or not opens(rest := text[comments.end() :]):
        return text
    log.warning("%s: other harnesses may miss front matter below a comment. Put it first.", path)
    # Blank lines take their place, so that a later complaint names the right line.
    return "\n" * comments[0].count("\n") + f"{rest.rstrip()}\n\n{comments[0].strip()}\n"


def with_whole_description(text: str, path: object) -> str:
    """`text`, with its description quoted if YAML would take a part for a comment or a list."""
    match = _HEADER.match(text)
    if match is None or len(match[2]) > MAX_HEADER:
        return text

    def whole(entry: re.Match[str]) -> str:
        value = entry[2].strip()
        if entry[1] != "description" or value.startswith(("'", '"', "|", ">", "# ")):
            return entry[0]
        read = _value(f"description: {entry[2]}", path)
        if read is None or (isinstance(read, str) and read.split() == value.split()):
            return entry[0]
        meant = _COMMENT.sub("", value)
        if isinstance(read, str) and read.split() == meant.split():
            log.warning("%s: `description` ends at the #, as YAML reads it. Quote it all.", path)
            return entry[0]
        log.warning(
            "%s: YAML reads `description` as %r, and so will other harnesses. It was read whole "
            "here; put it in quotes.",
            path,
            one_line(str(read), 60),
        )
        return _quoted(entry, meant)

    return text[: match.start(2)] + _ENTRY.sub(whole, match[2]) + text[match.end(2) :]


def _mended(entry: re.Match[str], path: object) -> str:
    """People write values as plain text, such as `Use when: ...` or `[file] [line]`."""
    spaced = f"{entry[1]}: {entry[2]}"  # PyYAML wants a space here, and refuses a tab
    if _value(spaced, path) is not None or _INDENTED_KEY.match(entry[2]):
        return spaced
    log.warning("%s: `%s` is not valid YAML. It was read as text; quote it.", path, entry[1])
    value = re.sub(r"\A[|>][+-]?[ \t]*\n", "", entry[2]).strip()
    is_quoted = value[:1] in ("'", '"') and value[1:].endswith(value[0])
    return _quoted(entry, value[1:-1] if is_quoted else value)


def _quoted(entry: re.Match[str], value: str) -> str:
    """It takes as many lines as before, so that a later complaint names the right one."""
    quoted = json.dumps(" ".join(value.split()), ensure_ascii=False)
    return f"{entry[1]}: {quoted}" + "\n" * entry[0].count("\n")


def _value(entry: str, path: object) -> object:
    """The value of one `key: value`, or None if that is not valid YAML."""
    try:
        fields = _load(entry, path)
    except yaml.YAMLError:
        return None
    return next(iter(fields.values())) if isinstance(fields, dict) else None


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
