"""Reduce commit messages to what they say about the change."""

import re
from collections.abc import Iterable

MAX_MESSAGE = 20_000  # characters read from one message
MIN_QUOTE = 8  # characters, without spaces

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


def quotes_fix(message: str, added_lines: Iterable[str]) -> bool:
    """Whether `message` spells out a line of code that the fix adds, however it is spaced.

    Comments, signatures, prose and very short lines don't count.
    """
    unspaced = "".join(message.split())
    for line in added_lines:
        code = re.sub(r"^(return|if|elif|while|raise) |\s+#.*$", "", line.strip()).rstrip(":,")
        if code.startswith(("#", "def ", "class ", '"""')) or not re.search(r"[=(\[<>+*/%]", code):
            continue
        quotes = ("".join(text.split()) for text in (code, line))
        if any(len(quote) >= MIN_QUOTE and quote in unspaced for quote in quotes):
            return True
    return False
