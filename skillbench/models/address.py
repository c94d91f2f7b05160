"""How `--model` names an endpoint, and where its key comes from.

Every run parses its models' names, so this is kept apart from the client, which is slow to import.
"""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from skillbench.errors import SkillbenchError

KEY_VARIABLE = "SKILLBENCH_API_KEY"
MAX_LENGTH = 2000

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
        if not found or _GGUF.search(text):
            return None
        if not (text.strip().isprintable() and len(text) <= MAX_LENGTH and _is_plain(found["url"])):
            # The message leaves the text out, since what is wrong with it may be a key.
            raise SkillbenchError(
                "Write an endpoint like NAME@http://127.0.0.1:1234/v1, with no login, query or "
                f"fragment. A key goes in {KEY_VARIABLE}."
            )
        parts = urlsplit(found["url"])
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return cls(f"{parts.scheme}://{parts.netloc}{path}", found["model"])

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_openai(self) -> bool:
        return self.url.startswith("https://") and self.host == "api.openai.com"

    @property
    def key_variable(self) -> str:
        """The variable to read. A host's own comes first, so that hosts needn't share a key."""
        names = [f"{KEY_VARIABLE}_{re.sub(r'[^A-Z0-9]', '_', self.host.upper())}"]
        if self.is_openai:
            names.append("OPENAI_API_KEY")
        return next((name for name in names if name in os.environ), KEY_VARIABLE)

    def key(self) -> str:
        key = os.environ.get(self.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise SkillbenchError(f"{self.key_variable} holds a character that no key has.")
        return key


def _is_plain(url: str) -> bool:
    """Whether it has a host and a valid port, and no login, query, fragment or space."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises if it is not a port
    except ValueError:
        return False
    return bool(parts.hostname) and "@" not in parts.netloc and not re.search(r"[?#\s]", url)
