"""Read source code in any common language, without parsing it."""

import re
from collections.abc import Iterator

# Each pattern also matches a literal that is never closed, which keeps the search linear.
_CODE = r"""
      \"{3}.*?(?:\"{3}|\Z) | '{3}.*?(?:'{3}|\Z)
    | "(?:\\.|[^"\\\n])*+"? | '(?:\\.|[^'\\\n])*+'? | `[^`]*+`?
    | \d+\.\d+ | \w+ | [=!]==? | => | \S
"""
_DOCSTRING = r"""^[ \t]*+r?(?:\"{3}.*?(?:\"{3}|\Z)|'{3}.*?(?:'{3}|\Z))"""
_REGEX = r"(?:(?<=[(=])|(?<=[(=]\ ))/(?:\\.|[^/\\\n])++/"  # as JavaScript writes one
_FLAGS = re.VERBOSE | re.DOTALL | re.MULTILINE
_WITH_HASHES = re.compile(rf"(?P<prose>\#[^\n]*|{_DOCSTRING}) | {_CODE}", _FLAGS)
_WITH_SLASHES = re.compile(rf"(?P<prose>//[^\n]*|/\*.*?(?:\*/|\Z)) | {_REGEX} | {_CODE}", _FLAGS)
_CODE_FILE = re.compile(
    r"\.(pyi?|pyx|[cm]?[jt]sx?|vue|svelte|go|rs|rb|java|kt|scala|swift|php|cs|[ch](c|pp)?|exs?"
    r"|lua|p[lm]|dart|(ba)?sh|groovy|cxx|hh|fs|zig|erl|clj[cs]?|hs|ml|jl|[rR])$"
)
_SLASHES_COMMENT = re.compile(
    r"\.([cm]?[jt]sx?|go|rs|java|kt|scala|groovy|swift|php|[cf]s|[ch](c|pp)?|cxx|hh|dart|zig)$"
)


def is_code(path: str) -> bool:
    return bool(_CODE_FILE.search(path))


def tokens(path: str, text: str) -> list[str]:
    """Words, literals and operators. Comments and docstrings are left out."""
    return [found[0] for found in _matches(path, text)]


def lines(path: str, text: str) -> list[str]:
    """The lines that hold code, without their indentation, comments and docstrings."""
    spans: list[list[int]] = []
    for found in _matches(path, text):
        if spans and "\n" not in text[spans[-1][1] : found.start()]:
            spans[-1][1] = found.end()
        else:
            spans.append(list(found.span()))
    return [text[start:end] for start, end in spans]


def added_lines(path: str, old: str, new: str) -> list[str]:
    """The lines of code that `new` has and `old` lacks."""
    known = set(lines(path, old))
    return [line for line in lines(path, new) if line not in known]


def _matches(path: str, text: str) -> Iterator[re.Match[str]]:
    pattern = _WITH_SLASHES if _SLASHES_COMMENT.search(path) else _WITH_HASHES
    return (found for found in pattern.finditer(text) if not found["prose"])
