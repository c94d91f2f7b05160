"""A connection to an OpenAI-compatible server, through OpenAI's own client."""

import os
import re

import openai

from skillbench.models.address import Address
from skillbench.text import one_line

RETRIES = 3  # each after the server's Retry-After, or else a growing pause
CONNECT_SECONDS = 10
# Each try has at least this, so that an agent that is out of time is told from a dead server.
REQUEST_SECONDS = 600
MIN_SECRET = 16  # characters; a shorter key, such as `EMPTY`, may be a word of a right answer


class Link:
    """A server of our own is tried once, and never through the user's HTTP proxy."""

    def __init__(self, address: Address, key: str, is_ours: bool = False) -> None:
        self.address, self.key, self.is_ours = address, key, is_ours
        self.headers = {} if address.is_openai else dict.fromkeys(_openai_headers(), openai.omit)
        self.client = openai.OpenAI(
            base_url=address.url,
            api_key=key or "none",
            max_retries=0 if is_ours else RETRIES,
            http_client=openai.DefaultHttpxClient(trust_env=False) if is_ours else None,
        )

    def complaint(self, error: Exception) -> str:
        said = one_line(self.words_of(error).rstrip("."), 400)
        return f"The request to {self.address.url} failed: {said}"

    def words_of(self, error: Exception) -> str:
        text = str(error) or type(error).__name__
        # The client leaves out a body that isn't in OpenAI's form.
        if isinstance(error, openai.APIStatusError) and text.endswith(f": {error.status_code}"):
            text += f" - {error.body}" if error.body else ""
        return self.without_key(text)

    def without_key(self, text: str) -> str:
        """Servers quote a key that they refuse."""
        return text.replace(self.key, "[key]") if self.key else text

    def without_secret(self, answer: str) -> str:
        return self.without_key(answer) if len(self.key) >= MIN_SECRET else answer

    def close(self) -> None:
        self.client.close()


def patience(seconds: float) -> openai.Timeout:
    return openai.Timeout(max(seconds, REQUEST_SECONDS), connect=CONNECT_SECONDS)


def _openai_headers() -> list[str]:
    """Those that the client takes from the environment, where they are meant for OpenAI alone."""
    custom = re.findall(r"(?m)^\s*([^:\s]+)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
    return ["OpenAI-Organization", "OpenAI-Project", *custom]
