"""Label a change by its size and its type."""

import re
from collections.abc import Sequence

SIZES = ("small", "medium", "large")
TYPES = ("bug-fix", "feature", "refactor", "migration")
SMALL, MEDIUM = 10, 50  # source lines, at most

_MIGRATION = re.compile(r"(^|/)(migrations?|migrate|alembic(/versions)?)/[^/]*\d|/\d[^/]*\.sql$")
_WORDS = {
    "refactor": r"refactor\w*|renam(e|es|ed|ing)|extract\w*|reorgani[sz]\w+|clean ?up|simplif\w+",
    "bug-fix": r"(bug|hot)?fix\w*|bug|crash\w*|regression|correct\w*|prevent\w*|avoid\w*|don'?t",
    "feature": r"feat(ure)?|add(s|ed|ing)?|support\w*|allow\w*|implement\w*|introduc\w+|new",
}
_KEYWORD = re.compile(
    "|".join(rf"\b(?P<{tag.replace('-', '_')}>{words})\b" for tag, words in _WORDS.items()),
    re.IGNORECASE,
)


def size_tag(lines: int) -> str:
    if lines <= SMALL:
        return "small"
    return "medium" if lines <= MEDIUM else "large"


def type_tag(message: str, source: Sequence[str], adds_files: bool) -> str:
    """The type that the paths show, or else that of the message's first keyword."""
    if any(map(_MIGRATION.search, source)):
        return "migration"
    for keyword in _KEYWORD.finditer(message):
        tag = str(keyword.lastgroup).replace("_", "-")
        is_in_subject = "\n" not in message[: keyword.start()]
        if tag != "refactor" or is_in_subject:  # in the body, tidying is usually an aside
            return tag
    return "feature" if adds_files else "bug-fix"
