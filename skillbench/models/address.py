"""How `--model` names an endpoint, and where its key comes from.

Every run parses its models' names, so this is kept apart from the client, which is slow to import.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from skillbench.errors import SkillbenchError
from skillbench.models.names import HubName

KEY_VARIABLE = "SKILLBENCH_API_KEY"
MAX_LENGTH = 2000


class Service(NamedTuple):
    """A host that many people use."""

    variable: str  # where its own tools look for a key
    key_prefix: str
    path: str = "/v1"


_OPENAI = "api.openai.com"
SERVICES = {
    _OPENAI: Service("OPENAI_API_KEY", "sk-proj-"),
    "api.anthropic.com": Service("ANTHROPIC_API_KEY", "sk-ant-"),
    "generativelanguage.googleapis.com": Service("GEMINI_API_KEY", "AIza", "/v1beta/openai"),
    "openrouter.ai": Service("OPENROUTER_API_KEY", "sk-or-", "/api/v1"),
}

_ADDRESS = re.compile(r"(?:(?P<model>.+?)@)?(?P<url>https?://.*)", re.IGNORECASE | re.DOTALL)
_GGUF = re.compile(r"\.gguf(\?download=true)?$")


@dataclass(frozen=True)
class Address:
    url: str
    model: str | None  # None stands for the server's only one

    @classmethod
    def parse(cls, text: str) -> "Address | None":
        """`NAME@URL`, or just `URL`. None if `text` names some other kind of model."""
        found = _ADDRESS.fullmatch(text.strip())
        if not found or _GGUF.search(text) or (not found["model"] and HubName.parse(text)):
            return None
        if not (text.strip().isprintable() and len(text) <= MAX_LENGTH and _is_plain(found["url"])):
            # The message leaves the text out, since what is wrong with it may be a key.
            raise SkillbenchError(
                "Write an endpoint like NAME@http://127.0.0.1:1234/v1, with no login, query or "
                f"fragment. A key goes in {KEY_VARIABLE}."
            )
        parts = urlsplit(found["url"])
        usual = SERVICES[parts.hostname].path if parts.hostname in SERVICES else "/v1"
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or usual
        return cls(f"{parts.scheme}://{parts.netloc}{path}", found["model"])

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_encrypted(self) -> bool:
        return self.url.startswith("https://")

    @property
    def is_loopback(self) -> bool:
        """Whether it is this machine. Servers print 0.0.0.0 as their address, which is too."""
        with suppress(ValueError):
            return ip_address(self.host).is_loopback or ip_address(self.host).is_unspecified
        return self.host == "localhost"

    @property
    def is_openai(self) -> bool:
        return self.is_encrypted and self.host == _OPENAI

    @property
    def is_hosted(self) -> bool:
        """Whether it seems to be a service, and not a server of the user's own."""
        return self.is_encrypted and not self.is_loopback

    @property
    def own_variable(self) -> str:
        return f"{KEY_VARIABLE}_{re.sub(r'[^A-Z0-9]', '_', self.host.upper())}"

    @property
    def key_variable(self) -> str:
        """The variable to read. A host's own comes first, so that hosts needn't share a key."""
        names = [self.own_variable]
        if self.is_encrypted and self.host in SERVICES:
            names.append(SERVICES[self.host].variable)
        return next((name for name in names if name in os.environ), KEY_VARIABLE)

    def key(self) -> str:
        key = os.environ.get(self.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise SkillbenchError(f"{self.key_variable} holds a character that no key has.")
        if key and not (self.is_encrypted or self.is_loopback):
            raise SkillbenchError(
                f"The key in {self.key_variable} would go to {self.host} unencrypted. Use https, "
                f"or a tunnel to 127.0.0.1. To send no key, set {self.own_variable} to nothing."
            )
        is_for_any_host = self.key_variable == KEY_VARIABLE and not self.is_loopback
        if key and is_for_any_host and (issuer := _issuer(key)) not in (None, self.host):
            raise SkillbenchError(
                f"The key in {KEY_VARIABLE} is one of {issuer}'s, and would go to {self.host}. "
                f"Put the key for {self.host} in {self.own_variable}."
            )
        return key


def require_one_host_a_key(models: Iterable[str]) -> None:
    """Refuses if the endpoints among `models` would send one variable's key to two hosts."""
    first_users: dict[str, Address] = {}
    for address in filter(None, map(Address.parse, models)):
        if address.key():
            first = first_users.setdefault(address.key_variable, address)
            if first.host != address.host:
                raise SkillbenchError(
                    f"The key in {address.key_variable} would go to both {first.host} and "
                    f"{address.host}. Put each host's own in {first.own_variable} and "
                    f"{address.own_variable}, or set one to nothing if it needs no key."
                )


def _issuer(key: str) -> str | None:
    """The host whose key this plainly is."""
    hosts = (host for host, service in SERVICES.items() if key.startswith(service.key_prefix))
    return next(hosts, None)


def _is_plain(url: str) -> bool:
    """Whether it has a host and a valid port, and no login, query, fragment or space."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises if it is not a port
    except ValueError:
        return False
    return bool(parts.hostname) and "@" not in parts.netloc and not re.search(r"[?#\s]", url)
