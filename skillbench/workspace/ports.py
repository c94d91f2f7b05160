"""Let a job with no network reach a few ports on this machine.

A helper opens the ports on the job's own loopback, hands them out to us and becomes the job.
We then relay each connection to the real port.
"""

import select
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

_HELPER = """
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


@dataclass(frozen=True)
class Forwarding:
    prefix: list[str]  # for the job's command line
    descriptor: int  # which the job must inherit
    read: list[Path]  # which it must see


@contextmanager
def forwarding(ports: Sequence[int]) -> Iterator[Forwarding]:
    ours, theirs = socket.socketpair()
    relay = Thread(target=_serve, args=(ours, 2 * len(ports)), daemon=True)
    relay.start()
    python = Path(sys.executable).resolve()
    arguments = [str(theirs.fileno()), ",".join(map(str, ports))]
    read = [python, *Path(sys.base_prefix).resolve().glob("lib*")]
    try:
        yield Forwarding([str(python), "-ISc", _HELPER, *arguments], theirs.fileno(), read)
    finally:
        ours.shutdown(socket.SHUT_RDWR)
        relay.join()
        ours.close()
        theirs.close()


def _serve(channel: socket.socket, most: int) -> None:
    with ExitStack() as stack:
        _, descriptors, _, _ = socket.recv_fds(channel, 1, most)
        listeners = [stack.enter_context(socket.socket(fileno=number)) for number in descriptors]
        while channel not in (ready := select.select([channel, *listeners], [], [])[0]):
            for listener in ready:
                with suppress(OSError):
                    arguments = (listener.accept()[0], listener.getsockname()[1])
                    Thread(target=_relay, args=arguments, daemon=True).start()


def _relay(inner: socket.socket, port: int) -> None:
    with inner, suppress(OSError), socket.create_connection(("localhost", port)) as outer:
        for end in (inner, outer):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = Thread(target=_pump, args=(outer, inner), daemon=True)
        back.start()
        _pump(inner, outer)
        back.join()


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
