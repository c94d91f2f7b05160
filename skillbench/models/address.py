"""How `--model` names an endpoint, and where its key comes from."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from skillbench.errors import SkillbenchError

KEY = "SKILLBENCH_API_KEY"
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
        if not (found := _ADDRESS.fullmatch(text.strip())) or _GGUF.search(text):
            return None
        # The complaint leaves the text out, since what is wrong with it may be a key.
        wrong = SkillbenchError(
            "Write an endpoint like NAME@http://127.0.0.1:1234/v1, with no login, query or "
            f"fragment. A key goes in {KEY}."
        )
        try:
            parts = urlsplit(found["url"])
            _ = parts.port
        except ValueError:
            raise wrong from None
        has_more = "@" in parts.netloc or re.search(r"[?#\s]", found["url"])
        is_plain = text.strip().isprintable() and len(text) <= MAX_LENGTH
        if has_more or not (parts.hostname and is_plain):
            raise wrong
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
        """The one for this host if it is set, so that two hosts needn't see each other's key."""
        own = [f"{KEY}_{re.sub(r'[^A-Z0-9]', '_', self.host.upper())}"]
        own += ["OPENAI_API_KEY"] * self.is_openai
        return next((name for name in own if name in os.environ), KEY)

    def key(self) -> str:
        key = os.environ.get(self.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise SkillbenchError(f"{self.key_variable} holds a character that no key has.")
        return key
