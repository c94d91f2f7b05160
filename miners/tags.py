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
_TYPE = re.compile(
    "|".join(rf"\b(?P<_{index}>{words})\b" for index, words in enumerate(_WORDS.values())),
    re.IGNORECASE,
)


def size_tag(lines: int) -> str:
    return "small" if lines <= SMALL else "medium" if lines <= MEDIUM else "large"


def type_tag(message: str, source: Sequence[str], adds_files: bool) -> str:
    """From the paths, or else the first telling word of the message."""
    if any(map(_MIGRATION.search, source)):
        return "migration"
    for word in _TYPE.finditer(message):
        tag = list(_WORDS)[int(str(word.lastgroup)[1:])]
        if tag != "refactor" or "\n" not in message[: word.start()]:  # tidying is often an aside
            return tag
    return "feature" if adds_files else "bug-fix"
