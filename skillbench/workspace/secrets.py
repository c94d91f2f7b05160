"""Find the user's secrets, and take them out of text, whole or in part."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, quote_plus, unquote

from skillbench.config import Access

MIN_VALUE, MIN_PASSWORD = 8, 5  # characters; anything shorter is too common to hide
MIN_PIECE = 8  # of a key, wherever in it the piece starts
MIN_END, MAX_END = 4, 80  # of a value's start or end, beside a mark such as `...`

_CREDENTIAL_NAME = re.compile(r"(?i)passw|secret|credential|(key|token|pass|_pwd?|auth|salt)(_|$)")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:(\S+)@|(?i:password|pwd|token|key)=([^\s&;]+)")
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16,}")
_WORDS = re.compile(r"[A-Z]?[a-z_. -]*|[A-Z_]*")
_CUT = re.compile(r"\.{2,}|…|\*+|•+|[xX]{4,}")
# `KEY=value`, `"key": "value"`, or a URL or a long word alone on a line, as in a PEM file.
_SETTING = re.compile(
    r"""(?m)^[ \t]*(?P<line>\w+://\S+|[\w+/.-]{16,}={0,2})\r?$"""
    r"""|\b(?P<name>\w+)["']?[ \t]*[=:][ \t]*(?P<value>"[^"\n]*"|'[^'\n]*'|[^\s"'{\[]+)"""
)
_ARGUMENT = re.compile(r"""(?:(?<![\w-])(\w+)=|--([\w-]+)[= ]|(Bearer) )["']?(?!-)([^\s"']+)""")
_DUMMIES = {"password", "postgres", "changeme", "secret", "admin", "dummy", "example", "false"}
_DUMMIES |= {
    "testing",
    "ollama",
    "lm-studio",
    "not-needed",
    "development",
    "production",
    "localhost",
}

_Ends = dict[str, list[tuple[str, str]]]


@dataclass(frozen=True)
class Secret:
    name: str
    value: str


def secrets_given(access: Access) -> Iterator[Secret]:
    """What the config hands to a command. `env` also holds ordinary settings, which stay."""
    for name in access.pass_env:
        value = os.environ.get(name, "")
        yield from credentials([(name, value)])
        if len(value) >= MIN_VALUE:
            yield Secret(name, value)
    yield from credentials(access.env.items())


def secrets_in_file(text: str) -> Iterator[Secret]:
    """The values in a file such as `.env`."""
    for found in _SETTING.finditer(text):
        name, value = found["name"] or "SECRET", found["line"] or found["value"].strip("\"',")
        yield from credentials([(name, value)])
        if len(value) >= MIN_VALUE and value.lower() not in _DUMMIES:
            yield Secret(name, value)


def holds_a_key(command: str) -> bool:
    """Whether a command spells out a key or a password, as `API_KEY=...` or `--token ...` does."""
    settings = [
        ("token" if bearer else variable or flag.replace("-", "_"), value)
        for variable, flag, bearer, value in _ARGUMENT.findall(command)
    ]
    settings += (("url", word) for word in command.split() if "://" in word)
    # A local server takes any word for a key, and `$KEY` is only a name.
    return any(
        re.fullmatch(rf"(?=.*\d)(?=.*[A-Za-z])[^$(/][^$(]{{{MIN_VALUE - 1},}}", secret.value)
        for secret in credentials(settings)
        if "://" not in secret.value
    )


def credentials(settings: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    """The values whose names say that they are secret, and the passwords inside other values."""
    for name, value in settings:
        passwords = ["".join(groups) for groups in _URL_PASSWORD.findall(value)]
        passwords += map(unquote, list(passwords))
        if passwords or (_CREDENTIAL_NAME.search(name) and not os.path.exists(value)):
            for each in (value.strip(), *passwords):
                if len(each) >= MIN_PASSWORD and each.lower() not in _DUMMIES:
                    yield Secret(name, each)


@dataclass(frozen=True)
class Redactor:
    """Puts `$NAME` in place of a secret, or of as much of it as a program printed."""

    secrets: tuple[Secret, ...] = ()

    def including(self, more: Iterable[Secret]) -> "Redactor":
        return Redactor(tuple(dict.fromkeys([*self.secrets, *more])))

    def finds(self, text: str) -> bool:
        return any(self._spans(text))

    def redact(self, text: str, is_public: Callable[[str], bool] = lambda _: False) -> str:
        """A match for which `is_public` is true stays, since it tells the reader nothing new."""
        merged: list[tuple[int, int, str]] = []
        for start, end, name in sorted(self._spans(text)):
            if merged and start < merged[-1][1]:
                first, last, name = merged.pop()
                start, end = first, max(end, last)
            merged.append((start, end, name))
        parts, done = [], 0
        for start, end, name in merged:
            if not is_public(text[start:end]):
                parts += [text[done:start], f"${name}"]
                done = end
        return "".join([*parts, text[done:]])

    def _spans(self, text: str) -> Iterator[tuple[int, int, str]]:
        if not self.secrets:
            return
        for value, name in self._spellings.items():
            if value in text:
                is_word = len(value) < 2 * MIN_VALUE and (value.isalpha() or value.isdecimal())
                pattern = rf"\b{value}\b" if is_word else re.escape(value)
                yield from ((*found.span(), name) for found in re.finditer(pattern, text))
        pieces = self._pieces
        for start in range(len(text) if pieces else 0):
            if (piece := text[start : start + MIN_PIECE]) in pieces:
                yield start, start + MIN_PIECE, pieces[piece]
        for cut in _CUT.finditer(text):
            yield from self._ends_beside(text, *cut.span())

    def _ends_beside(self, text: str, start: int, end: int) -> Iterator[tuple[int, int, str]]:
        """What is left of a value when pytest or a server puts a mark in place of its middle."""
        heads, tails = self._ends
        for head, name in heads.get(text[max(start - MIN_END, 0) : start], ()):
            if text.endswith(head, 0, start):
                yield start - len(head), start, name
        for tail, name in tails.get(text[end : end + MIN_END], ()):
            if text.startswith(tail, end):
                yield end, end + len(tail), name

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """Each value as it is, and as it would be escaped in a literal or a URL."""
        return {
            spelling: secret.name
            for secret in self.secrets
            for spelling in (
                secret.value,
                json.dumps(secret.value)[1:-1],
                ascii(secret.value)[1:-1],
                quote(os.fsencode(secret.value), safe=""),
                quote_plus(os.fsencode(secret.value)),
            )
        }

    @cached_property
    def _ends(self) -> tuple[_Ends, _Ends]:
        """Each value's starts and ends, by the characters that would touch the mark."""
        heads: _Ends = {}
        tails: _Ends = {}
        for value, name in self._spellings.items():
            for size in range(MIN_END, min(len(value), MAX_END) + 1):
                head, tail = value[:size], value[-size:]
                heads.setdefault(head[-MIN_END:], []).append((head, name))
                tails.setdefault(tail[:MIN_END], []).append((tail, name))
        return heads, tails

    @cached_property
    def _pieces(self) -> dict[str, str]:
        """Every piece of a key that could not be a piece of ordinary text."""
        pieces: dict[str, str] = {}
        for secret in self.secrets:
            is_place = "://" in secret.value or os.path.exists(secret.value)
            is_key = _CREDENTIAL_NAME.search(secret.name) and not is_place
            for key in [secret.value] if is_key else _RANDOM.findall(secret.value):
                # In a Basic header, a key may start at any of base64's three offsets.
                encoded = (b64encode(b"\0" * n + os.fsencode(key)).decode() for n in range(3))
                for text in (key, *encoded):
                    found = (text[i : i + MIN_PIECE] for i in range(len(text) - MIN_PIECE + 1))
                    pieces |= {piece: secret.name for piece in found if not _WORDS.fullmatch(piece)}
        return pieces
