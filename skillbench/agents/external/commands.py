"""What a shell command may have written, going by its text alone."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

READERS = (
    r"cat|cd|diff|echo|grep|head|ls|mkdir|nl|printf|pwd|rg|tail|true|wc|which|sed -n(?!.* -i)"
    r"|find(?!.* -(exec(?! grep )|delete))|xargs( -\w+)* grep"
    r"|git (--no-pager )?(add|blame|commit|diff|grep|log|ls-files|show|status)"
)
READERS_AND_TESTS = rf"{READERS}|(uv run |python3? -m )?(pytest|unittest|mypy)|(npm|go|cargo) test"

_QUOTED = r"""'[^']*'|"[^"]*\""""
_STEP = re.compile(rf"(?:{_QUOTED}|[^;&|\n])+")
_TARGET = re.compile(rf"{_QUOTED}|(>+\s*(?:{_QUOTED}|\S)+)")
_NOWHERE = re.compile(r"\d?>&\d|[\d&]?>\s*/dev/null")
_SUBSTITUTION = re.compile(r"'[^']*'|(\$\(|`)")
# The text that `cat` or `tee` is given, which may name files as a plan does.
_DOCUMENT = re.compile(
    r"""(\b(?:cat|tee)\b[^\n<]{0,500}<<-? *['"]?(\w+)[^\n]*\n).*?^\t*\2$""", re.DOTALL | re.M
)
_IN_PLACE = r"\b(sed|perl)( +-\w+)* +-\w*i"

# Of a part that `writing` gives: whether it writes only the file that it names, whether it does
# more than mention the files that it names, and whether it edits files that it finds for itself.
ONE_FILE = re.compile(r">[^$`*~\\]*")
WRITES = re.compile(rf"^(>|(cp|mv|rm|tee|touch) )|{_IN_PLACE}|\.write\w*\(")
SWEEPS = re.compile(rf"(xargs|-exec) .*{_IN_PLACE}|{_IN_PLACE}.*\$[({{a-zA-Z]")


def writing(command: str, harmless: str) -> Iterator[str]:
    """The parts that may write. Of a step that runs a `harmless` program, only its redirections."""
    known = re.compile(rf"(\w+=\S* +)*({harmless})(\s|$)")
    for step in _STEP.findall(_NOWHERE.sub("", _DOCUMENT.sub(r"\1", command))):
        if known.match(step := step.strip()) and not any(_SUBSTITUTION.findall(step)):
            yield from filter(None, _TARGET.findall(step))
        elif step:
            yield step


def names(text: str, path: str) -> bool:
    """By the file's name, or by a glob."""
    name = posixpath.basename(path)
    words = (posixpath.basename(word) for word in re.findall(r"[\w./*-]+", text) if "*" in word)
    is_named = re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text)
    return bool(is_named) or any(fnmatchcase(name, glob) for glob in words)
