"""The servers that tests need: check them, reset them, and reach them from the sandbox."""

import os
import select
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

from filelock import FileLock

from miners.git import outside_repository
from miners.remote import without_credentials
from skillbench.config import Access, TestSettings
from skillbench.errors import TrialError
from skillbench.storage import MB, cache_dir, digest, located
from skillbench.text import one_line
from skillbench.workspace import process
from skillbench.workspace.secrets import Redactor, credentials, secrets_given

CONNECT_TIMEOUT = 5  # seconds

# Runs first inside the sandbox: listens on the ports, sends us the sockets, then runs the command.
_LISTENER = """
import os, socket, sys
channel, listeners = socket.socket(fileno=int(sys.argv[1])), []
for port in map(int, sys.argv[2].split(",")):
    listeners.append(socket.create_server(("127.0.0.1", port)))
    try:
        listeners.append(socket.create_server(("::1", port), family=socket.AF_INET6))
    except OSError:
        pass
socket.send_fds(channel, [b"."], [listener.fileno() for listener in listeners])
channel.close()
os.execv(sys.argv[3], sys.argv[3:])
"""


class ServiceError(TrialError):
    """A server is down, so what the tests said means nothing."""

    failure_mode = "service down"


def require_alive(access: Access, root: Path) -> None:
    """Raise `ServiceError` unless every port and socket that `access` opens has a server."""
    where = ""
    try:
        for port in access.ports:
            where = f"port {port}"
            socket.create_connection(("localhost", port), CONNECT_TIMEOUT).close()
        for name in access.sockets:
            where = f"the socket {located(name, root)}"
            with socket.socket(socket.AF_UNIX) as client:
                client.settimeout(CONNECT_TIMEOUT)
                client.connect(os.fspath(located(name, root)))
    except OSError as error:
        raise ServiceError(
            f"Nothing answers on {where} ({error.strerror or error}). Start that service, "
            "or take it out of .bench/config.toml."
        ) from error


@contextmanager
def after_reset(settings: TestSettings, root: Path) -> Iterator[None]:
    """Run the `tests.reset` command, and let no other run reset the servers during the block."""
    if not settings.reset:
        yield
        return
    lock = cache_dir() / "locks" / digest(settings.ports, settings.sockets)[:20]
    with FileLock(lock):
        require_alive(settings, root)
        finished = process.run(
            ["/bin/sh", "-c", settings.reset],
            cwd=root,
            env=outside_repository() | settings.env,
            timeout=settings.timeout,
            output_limit=settings.output_mb * MB,
            cancelled=Event(),
            contained=True,  # so that a server which it restarts is not killed
        )
        if finished.exit_code:
            known = [*secrets_given(settings), *credentials(os.environ.items())]
            output = Redactor().including(known).redact(finished.output)
            said = one_line(without_credentials(output)[-400:], 400)
            raise ServiceError(
                f"`tests.reset` failed ({said or f'exit code {finished.exit_code}'}). "
                "Check that command, and that its service is running."
            )
        yield


@dataclass(frozen=True)
class Forwarding:
    """What a sandboxed command needs in order to reach the forwarded ports."""

    prefix: list[str]  # goes before its command line
    descriptor: int  # a file descriptor that it must inherit
    read: list[Path]  # paths that it must see


@contextmanager
def forwarding(ports: Sequence[int]) -> Iterator[Forwarding]:
    """Let a command with no network reach these ports on localhost.

    Each is opened on the sandbox's own loopback, and we relay its connections to the real port.
    """
    ours, theirs = socket.socketpair()
    relay = Thread(target=_serve, args=(ours, 2 * len(ports)), daemon=True)
    relay.start()
    python = Path(sys.executable).resolve()
    arguments = [str(theirs.fileno()), ",".join(map(str, ports))]
    read = [python, *Path(sys.base_prefix).resolve().glob("lib*")]
    try:
        yield Forwarding([str(python), "-ISc", _LISTENER, *arguments], theirs.fileno(), read)
    finally:
        ours.shutdown(socket.SHUT_RDWR)
        relay.join()
        ours.close()
        theirs.close()


def _serve(channel: socket.socket, max_listeners: int) -> None:
    with ExitStack() as stack:
        _, descriptors, _, _ = socket.recv_fds(channel, 1, max_listeners)
        listeners = [stack.enter_context(socket.socket(fileno=number)) for number in descriptors]
        while True:
            ready, _, _ = select.select([channel, *listeners], [], [])
            if channel in ready:  # it was shut down, so the command has ended
                return
            for listener in ready:
                with suppress(OSError):
                    arguments = (listener.accept()[0], listener.getsockname()[1])
                    Thread(target=_relay, args=arguments, daemon=True).start()


def _relay(inner: socket.socket, port: int) -> None:
    with inner, suppress(OSError), socket.create_connection(("localhost", port)) as outer:
        for end in (inner, outer):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = Thread(target=_copy, args=(outer, inner), daemon=True)
        back.start()
        _copy(inner, outer)
        back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
