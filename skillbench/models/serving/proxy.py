"""The loopback port that a harness talks to."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from threading import Event, Lock, Thread
from typing import Protocol
from urllib.parse import urlsplit

from skillbench.errors import SkillbenchError
from skillbench.models.serving.protocols import MESSAGES, PROTOCOLS
from skillbench.models.serving.upstream import MISSHAPEN, Refused, Upstream
from skillbench.models.serving.wire import Exchange, Json
from skillbench.storage import MB

HOST = "127.0.0.1"
MAX_REQUEST = 32 * MB
QUIET_SECONDS = 60  # a refusal comes sooner than this, and so still gets its status

_STREAM = "text/event-stream"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class Listener(Protocol):
    """Is told of each request to the model, in that request's thread."""

    def opened(self, exchange: Exchange) -> None:
        """May raise `Refused`, and the model is then not asked."""

    def closed(self, exchange: Exchange) -> None: ...


class Proxy(ThreadingHTTPServer):
    """Holds its port from when it is made, so that a busy one is found before a model loads."""

    upstream: Upstream
    listener: Listener
    card: Json

    def __init__(self, port: int = 0) -> None:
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
        """`card` is the model's entry in the list of models."""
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
    _begun_as: str | None = None  # the content type

    def handle(self) -> None:
        self._sending = Lock()
        with suppress(ConnectionError):
            self.handle_one_request()

    def do_GET(self) -> None:
        self._answer()

    def do_POST(self) -> None:
        self._answer()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _answer(self) -> None:
        path = urlsplit(self.path).path.rstrip("/").removeprefix("/v1")
        try:
            data = self._read()
            # Any web page can send a request to a loopback port.
            is_page = self.headers.get("Origin", "").startswith(("http", "null"))
            if is_page or not _LOOPBACK.fullmatch(self.headers.get("Host", HOST)):
                raise Refused(403, "Only programs on this machine may call.")
            if (self.command, path) == ("GET", "/models"):
                self._send(json.dumps({"object": "list", "data": [self.server.card]}))
            elif self.command == "POST" and path in PROTOCOLS:
                self._relay(path, _parsed(data))
            elif path == f"{MESSAGES.path}/count_tokens":
                self._send(self.server.upstream.count_tokens(_parsed(data), dict(self.headers)))
            else:
                paths = ", ".join(f"/v1{path}" for path in ("/models", *PROTOCOLS))
                raise Refused(404, f"There is no such route. There are: {paths}.")
        except Refused as refusal:
            kind = "invalid_request_error" if refusal.status < 500 else "api_error"
            error = json.dumps({"type": "error", "error": {"type": kind, "message": str(refusal)}})
            event = f"event: error\ndata: {error}\n\n"
            self._send(event if self._begun_as == _STREAM else error, status=refusal.status)

    def _relay(self, path: str, body: Json) -> None:
        protocol, server = PROTOCOLS[path], self.server
        try:
            exchange = Exchange(protocol.prompt(body))
        except MISSHAPEN as error:
            raise Refused(400, f"The request is not in the form of {path}: {error!r}") from error
        server.listener.opened(exchange)
        kind = _STREAM if body.get("stream") else "application/json"
        headers, answered = dict(self.headers), Event()
        waiting = Thread(target=self._keep_alive, args=[kind, answered], daemon=True)
        waiting.start()
        try:
            server.upstream.ask(protocol, body, headers, exchange, lambda t: self._send(t, kind))
        finally:
            answered.set()
            waiting.join()
            server.listener.closed(exchange)

    def _keep_alive(self, kind: str, answered: Event) -> None:
        """A CPU can take longer to read a prompt than a harness will wait in silence."""
        with suppress(OSError):
            while not answered.wait(QUIET_SECONDS):
                self._send(": waiting\n\n" if kind == _STREAM else "\n", kind)

    def _read(self) -> bytes:
        try:
            if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
                return self._take(int(self.headers.get("Content-Length", 0)), MAX_REQUEST)
            data = bytearray()
            while size := int(self.rfile.readline(100).partition(b";")[0], 16):
                data += self._take(size, MAX_REQUEST - len(data))
                self.rfile.readline(2)
            self.rfile.readline(2)
        except ValueError as error:
            raise Refused(400, "The request's length is not a number.") from error
        return bytes(data)

    def _take(self, size: int, room: int) -> bytes:
        if not 0 <= size <= room:
            raise Refused(413, f"A request may hold up to {MAX_REQUEST // MB} MB.")
        return self.rfile.read(size)

    def _send(self, text: str, kind: str = "application/json", status: int = 200) -> None:
        with self._sending:
            if self._begun_as is None:
                self._begun_as = kind
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Connection", "close")
                self.end_headers()
            self.wfile.write(text.encode(errors="replace"))


def _parsed(data: bytes) -> Json:
    try:
        if isinstance(body := json.loads(data), dict):
            return body
    except (ValueError, RecursionError):
        pass
    raise Refused(400, "The request is not a JSON object, or is compressed or nested too deeply.")
