"""Reduce commit messages to what they say about the change."""

import re
from collections.abc import Iterable

MAX_MESSAGE = 20_000  # characters read from one message
MIN_QUOTE = 8  # characters, without spaces
CUT = "[...]"  # takes the place of a quotation

_ISSUE = r"(?:[\w./-]*\#\d+|gh-\d+|https?://\S+)"
# Whole lines that git, a forge or a bot wrote, or that say nothing about the change.
_BOILERPLATE = re.compile(
    rf"""
      merge\ (pull\ request\ \#|(remote-tracking\ )?branch(es)?\ '|tag\ '|commit\ '
            |\S+\ into\ \S+$).*
    | merged\ in\ \S+\ \(pull\ request.*
    | see\ merge\ request\ .*
    | ([a-z]+-)+(by|id|on|url|to|with|session):\ .*
    | (cc|bug|refs?|link|pr|issue|reviewers|differential\ revision):\ \S+(\ <\S+>)?
    | ((close[sd]?|fix(e[sd])?|resolve[sd]?|refs?|see|related\ to):?\ +)?
      {_ISSUE}([,\ ]+{_ISSUE})*\.?
    | \(cherry\ picked\ from\ commit\ \w+\)
    | this\ reverts\ commit\ \w+.*
    | \W*generated\ (with|by)\ \[.*
    | \[pre-commit\.ci\].* | for\ more\ information,\ see\ https://pre-commit\.ci
    | [-*]\ \[[\ x]\]\ .*
    | [-=_*]{{3,}}
    | \#\ ?conflicts: | \#\t.*
    | (fixup|squash|amend)!\ .*
    | (\*\ )?(wip|typo|lint|(update|add)\ (the\ )?change(s|log)(\ entry|\.\w+)?
             |apply\ suggestions?\ from\ .*|address\ (code\ )?review(\ \w+)?)\.?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NOISE = re.compile(r" ?\((?:#|gh-)\d+\)| ?\[(?:skip ci|ci skip)\]", re.IGNORECASE)
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_SIGNATURE = re.compile(r"((async|pub|export) )*(def|class|fn|func|function) ")
_LEAD = re.compile(r"^(return|if|elif|while|raise|[\w. ]+ =) ")
_CLAUSE_END = re.compile(r"\b(?:return|if|elif|else|while|and|or)\b|&&|\|\|")
_OPERATOR = re.compile(r"[=(\[<>+*/%&|]| - ")


def clean(messages: Iterable[str]) -> str:
    """Join `messages` without trailers, merge boilerplate or repeated paragraphs."""
    paragraphs: dict[str, str] = {}
    for message in messages:
        text = _COMMENT.sub("", message[:MAX_MESSAGE]).strip()
        stripped = (_NOISE.sub("", line).rstrip() for line in text.splitlines())
        kept = "\n".join(line for line in stripped if not _BOILERPLATE.fullmatch(line.strip()))
        for paragraph in re.split(r"\n{2,}", kept.strip("\n")):
            if key := " ".join(paragraph.lower().split()).removeprefix("* ").rstrip("."):
                paragraphs.setdefault(key, paragraph)
    return "\n\n".join(paragraphs.values())


def without_quotations(message: str, added: Iterable[str], old_code: str = "") -> str:
    """Cut from `message` the code that a fix adds, however it is spaced or quoted.

    That is each whole line or clause of `added`, and any part of one that is set in backticks.
    Signatures, very short pieces and what `old_code` has already don't count.
    """
    lines = [line for line in added if not _SIGNATURE.match(line)]
    new, old = "\n".join(map(_unspaced, lines)), _unspaced(old_code)
    pieces = [piece for line in lines for piece in (line, _LEAD.sub("", line))]
    pieces += [clause for line in lines for clause in _CLAUSE_END.split(line)]
    pieces += [span for span in re.findall(r"`([^`\n]+)`", message) if _unspaced(span) in new]
    unspaced = _unspaced(message)
    quotes = {_unspaced(piece).rstrip(":;,{") for piece in pieces if _OPERATOR.search(piece)}
    for quote in sorted(quotes, key=lambda quote: (-len(quote), quote)):
        if len(quote) >= MIN_QUOTE and quote in unspaced and quote not in old:
            spaced = r"\s*".join("[\"']" if char == '"' else re.escape(char) for char in quote)
            message = re.sub(spaced, CUT, message)
    return message


def _unspaced(code: str) -> str:
    return "".join(code.split()).replace("'", '"')
