"""A connection to an OpenAI-compatible server, through OpenAI's own client."""

import os
import re
from typing import Any

import openai

from skillbench.models.address import Address
from skillbench.text import one_line, parse_json

RETRIES = 3  # each after the server's Retry-After, or else a growing pause
CONNECT_SECONDS = 10
# A try may last this long even if the agent's time is up. Only a late answer tells a slow model,
# which is the agent's limit, from a dead server, which is an error.
REQUEST_SECONDS = 600
MIN_SECRET_LENGTH = 16  # a shorter key, such as `EMPTY`, may also be a word of a right answer


class Link:
    """Holds the server's key, and keeps it out of messages and answers.

    A server that we started (`is_ours`) is never retried, nor reached through an HTTP proxy.
    """

    def __init__(self, address: Address, key: str, is_ours: bool = False) -> None:
        self.address, self.key, self.is_ours = address, key, is_ours
        self.headers = {} if address.is_openai else dict.fromkeys(_openai_headers(), openai.omit)
        self.length_keys: dict[str, str] = {}  # by path, where the server refused the usual key
        self.client = openai.OpenAI(
            base_url=address.url,
            api_key=key or "none",
            max_retries=0 if is_ours else RETRIES,
            http_client=openai.DefaultHttpxClient(trust_env=False) if is_ours else None,
        )

    def list_models(self) -> Any:
        """The entries of the server's `/models`."""
        client = self.client.with_options(max_retries=0 if self.is_ours else 1)
        listing = client.models.with_raw_response.list(
            timeout=CONNECT_SECONDS, extra_headers=self.headers
        )
        return parse_json(listing.content)["data"]

    def post(
        self, path: str, body: object, headers: dict[str, str], timeout: float, buffered: bool
    ) -> Any:
        """The HTTP response, after any retries. The caller closes it.

        A `buffered` one is read whole first, so a connection lost part-way is retried too.
        """
        options: openai.RequestOptions = {
            "headers": {**self.headers, **headers},
            "timeout": openai.Timeout(max(timeout, REQUEST_SECONDS), connect=CONNECT_SECONDS),
        }
        if buffered:
            unparsed = openai.APIResponse[object]
            return self.client.post(
                path, body=body, options=options, cast_to=unparsed
            ).http_response
        stream = openai.Stream[object]
        return self.client.post(
            path, body=body, options=options, cast_to=object, stream=True, stream_cls=stream
        ).response

    def describe(self, error: Exception) -> str:
        """One line for the user about a failed request."""
        cause = one_line(self.error_text(error).rstrip("."), 400)
        return f"The request to {self.address.url} failed: {cause}"

    def error_text(self, error: Exception) -> str:
        text = str(error) or type(error).__name__
        # The client's message stops at the status if the body isn't in OpenAI's form.
        if isinstance(error, openai.APIStatusError) and text.endswith(f": {error.status_code}"):
            text += f" - {error.body}" if error.body else ""
        return self.redact(text)

    def redact(self, text: str) -> str:
        """Servers quote a key that they refuse."""
        return text.replace(self.key, "[key]") if self.key else text

    def redact_answer(self, answer: str) -> str:
        return self.redact(answer) if len(self.key) >= MIN_SECRET_LENGTH else answer

    def close(self) -> None:
        self.client.close()


def _openai_headers() -> list[str]:
    """The headers that the client fills from the environment, which are meant for OpenAI alone."""
    custom = re.findall(r"(?m)^\s*([^:\s]+)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
    return ["OpenAI-Organization", "OpenAI-Project", *custom]
