"""The HTTP server on loopback that a harness takes for its model, and that relays to ours."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from threading import Event, Lock, Thread
from typing import Protocol
from urllib.parse import urlsplit

from skillbench.errors import SkillbenchError
from skillbench.models.apis import APIS, MALFORMED, MESSAGES, Api, Exchange, Json
from skillbench.models.client import RequestError
from skillbench.models.upstream import KEEP_ALIVE, Upstream
from skillbench.storage import MB
from skillbench.text import parse_json

HOST = "127.0.0.1"
MAX_REQUEST = 32 * MB
# The first keep-alive commits us to status 200, so it comes later than any refusal would.
KEEP_ALIVE_SECONDS = 60

_JSON, _STREAM = "application/json", "text/event-stream"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class Listener(Protocol):
    """Is told of each request to the model, in that request's thread."""

    def opened(self, exchange: Exchange) -> None:
        """Before the model is asked. Raise `RequestError` to stop the request."""

    def closed(self, exchange: Exchange) -> None:
        """Once the request has ended, with an answer or without."""


class Proxy(ThreadingHTTPServer):
    """Holds its port from when it is made, so that a busy one is found before a model loads."""

    upstream: Upstream
    listener: Listener
    card: Json

    def __init__(self, port: int = 0, keep_alive_seconds: float = KEEP_ALIVE_SECONDS) -> None:
        self.keep_alive_seconds = keep_alive_seconds
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            raise SkillbenchError(
                f"Port {port} can't be opened: {error.strerror}. Stop whatever has it, or choose "
                "another with --port."
            ) from error

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without looking up this machine's name, which can be slow

    @property
    def port(self) -> int:
        return self.server_address[1]

    @property
    def origin(self) -> str:
        return f"http://{HOST}:{self.port}"

    @contextmanager
    def serving(self, upstream: Upstream, listener: Listener, card: Json) -> Iterator[None]:
        """Take requests until the block ends. `card` is the model's entry in `/v1/models`."""
        self.upstream, self.listener, self.card = upstream, listener, card
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    """One request to a connection, so that a stream ends when the connection does."""

    server: Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    _content_type: str | None = None  # set once the response has begun

    def handle(self) -> None:
        self._sending = Lock()
        with suppress(ConnectionError):
            self.handle_one_request()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _respond(self) -> None:
        try:
            self._route(self._read_body())
        except RequestError as refusal:
            kind = "invalid_request_error" if refusal.status < 500 else "api_error"
            error = json.dumps({"type": "error", "error": {"type": kind, "message": str(refusal)}})
            if self._content_type == _STREAM:
                error = f"event: error\ndata: {error}\n\n"
            self._send(error, status=refusal.status)

    do_GET = do_POST = _respond

    def _route(self, data: bytes) -> None:
        # Any web page can send a request to a loopback port.
        is_web_page = self.headers.get("Origin", "").startswith(("http", "null"))
        if is_web_page or not _LOOPBACK.fullmatch(self.headers.get("Host", HOST)):
            raise RequestError(403, "Only programs on this machine may call.")
        path = urlsplit(self.path).path.rstrip("/").removeprefix("/v1")
        if self.command == "GET" and path == "/models":
            self._send(json.dumps({"object": "list", "data": [self.server.card]}))
        elif self.command == "POST" and path in APIS:
            self._relay(APIS[path], _json_object(data))
        elif path == f"{MESSAGES.path}/count_tokens":
            self._send(self.server.upstream.count_tokens(_json_object(data), dict(self.headers)))
        else:
            routes = ", ".join(f"/v1{route}" for route in ("/models", *APIS))
            raise RequestError(404, f"There is no such route. There are: {routes}.")

    def _relay(self, api: Api, body: Json) -> None:
        upstream, listener = self.server.upstream, self.server.listener
        try:
            exchange = Exchange(api.prompt(body))
        except MALFORMED as error:
            raise RequestError(
                400, f"The request is not in the form of {api.path}: {error!r}"
            ) from None
        content_type = _STREAM if body.get("stream") else _JSON
        forward = partial(self._send, content_type=content_type)
        listener.opened(exchange)
        done = Event()
        keep_alives = Thread(target=self._send_keep_alives, args=[content_type, done], daemon=True)
        keep_alives.start()
        try:
            upstream.ask(api, body, exchange, dict(self.headers), forward)
        finally:
            done.set()
            keep_alives.join()
            listener.closed(exchange)

    def _send_keep_alives(self, content_type: str, done: Event) -> None:
        """A CPU can take longer to read a prompt than a harness will wait in silence."""
        filler = KEEP_ALIVE if content_type == _STREAM else "\n"
        with suppress(OSError):
            while not done.wait(self.server.keep_alive_seconds):
                self._send(filler, content_type)

    def _read_body(self) -> bytes:
        try:
            if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
                return self._read(int(self.headers.get("Content-Length", 0)), MAX_REQUEST)
            data = bytearray()
            while size := int(self.rfile.readline(100).partition(b";")[0], 16):
                data += self._read(size, MAX_REQUEST - len(data))
                self.rfile.readline(2)  # the line break after each chunk
            self.rfile.readline(2)
        except ValueError as error:
            raise RequestError(400, "The request's length is not a number.") from error
        return bytes(data)

    def _read(self, size: int, limit: int) -> bytes:
        if not 0 <= size <= limit:
            raise RequestError(413, f"A request may hold up to {MAX_REQUEST // MB} MB.")
        return self.rfile.read(size)

    def _send(self, text: str, content_type: str = _JSON, status: int = 200) -> None:
        """Write more of the response. Only the first call's type and status count."""
        with self._sending:
            if self._content_type is None:
                self._content_type = content_type
                self.send_response(status)
                self.send_header("Content-Type", content_type)
                self.send_header("Connection", "close")
                self.end_headers()
            self.wfile.write(text.encode(errors="replace"))


def _json_object(data: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(body := parse_json(data), dict):
            return body
    raise RequestError(
        400, "The request is not a JSON object, or is compressed or nested too deeply."
    )
