"""The servers that tests need: see that they are alive, and reset them."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from filelock import FileLock

from miners.git import outside_repository
from miners.remote import without_credentials
from skillbench.config import Access, TestSettings
from skillbench.errors import TrialError
from skillbench.storage import MB, cache_dir, digest, located
from skillbench.text import one_line
from skillbench.workspace import process

CONNECT_TIMEOUT = 5  # seconds


class ServiceError(TrialError):
    """A server is down, so what the tests said means nothing."""

    failure_mode = "service down"


def require_alive(access: Access, root: Path) -> None:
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
def fresh(settings: TestSettings, root: Path) -> Iterator[None]:
    """Run the reset command, and keep every other job from doing so until the block ends."""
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
            contained=True,  # a server that it restarts may live on
        )
        if finished.exit_code:
            said = one_line(without_credentials(finished.output)[-400:], 400)
            raise ServiceError(
                f"`tests.reset` failed ({said or f'exit code {finished.exit_code}'}). "
                "Check that command, and that its service is running."
            )
        yield
