"""What runs on a worker: it sets up for a command once, and then does that command's jobs."""

import logging
import os
import pickle
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from distributed import get_worker

from skillbench.errors import SkillbenchError, explained
from skillbench.executor import Job, Result
from skillbench.workspace.hashing import installation_sha256

IDLE_SECONDS = 60  # after which another command may have the memory


class WorkerSetup(Protocol[Job, Result]):
    """All that one command's jobs share. It is pickled, and sent to each worker."""

    def open(self, folder: Path) -> AbstractContextManager[Callable[[Job], Result]]:
        """Set up in an empty `folder` on the worker, and give the function that does a job."""


@dataclass(frozen=True)
class WorkerReply:
    result: Any
    warnings: list[str]


@dataclass
class _Session:
    """One command's models and files on this worker."""

    stack: ExitStack = field(default_factory=ExitStack)
    work: Callable[[Any], Any] | None = None
    opening: threading.Lock = field(default_factory=threading.Lock)
    working: threading.Lock = field(default_factory=threading.Lock)  # held by a job that runs alone
    users: int = 0
    used_at: float = 0.0
    is_finished: bool = False


_sessions: dict[str, _Session] = {}
_lock = threading.Lock()


def hold(setup: bytes) -> bytes:
    """Makes the set-up a Dask result, which Dask restores if every worker that had it is lost."""
    return setup


def serve(
    name: str, installation: str, setup: bytes, job: bytes | None, alone: bool
) -> WorkerReply:
    """Do a job of the command called `name`. With no job, only check that this worker could."""
    worker = get_worker()
    try:
        if installation != installation_sha256():
            raise SkillbenchError(
                "Its skillbench, Python or Jinja is not as here. Install the same, and restart it."
            )
        # Dask has shared the machine's cores among its workers, and a model keeps to its share.
        os.environ.setdefault("SKILLBENCH_THREADS", str(worker.state.nthreads))
        with explained(), _using(name) as session:
            work = _opened(session, setup, worker.local_directory)
            with session.working if alone else nullcontext(), _warnings() as warnings:
                return WorkerReply(work(pickle.loads(job)) if job else None, warnings)
    except SkillbenchError as error:
        raise SkillbenchError(f"The worker at {worker.address}: {error}") from None


def leave(name: str) -> None:
    """Free a command's model and files, now or when its last job ends."""
    with _lock:
        if session := _sessions.get(name):
            session.is_finished = True
    _close_unused()


def _opened(session: _Session, setup: bytes, scratch: str) -> Callable[[Any], Any]:
    with session.opening:
        if session.work is None:
            folder = tempfile.TemporaryDirectory(prefix="skillbench-", dir=scratch)
            place = Path(session.stack.enter_context(folder)).resolve()
            session.work = session.stack.enter_context(pickle.loads(setup).open(place))
        return session.work


@contextmanager
def _using(name: str) -> Iterator[_Session]:
    with _lock:
        session = _sessions.setdefault(name, _Session())
        session.users += 1
        for other in _sessions.values():  # a client that was killed never says that it has left
            other.is_finished |= not other.users and other.used_at < time.monotonic() - IDLE_SECONDS
    _close_unused()
    try:
        yield session
    finally:
        with _lock:
            session.users, session.used_at = session.users - 1, time.monotonic()
        _close_unused()


def _close_unused() -> None:
    with _lock:
        names = [
            name for name, session in _sessions.items() if session.is_finished and not session.users
        ]
        unused = [_sessions.pop(name) for name in names]
    for session in unused:
        session.stack.close()


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Collect the warnings that this thread logs, since the user never sees a worker's log."""
    found, thread = list[str](), threading.get_ident()

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                found.append(record.getMessage())

    logger, collector = logging.getLogger("skillbench"), Collector(logging.WARNING)
    logger.addHandler(collector)
    try:
        yield found
    finally:
        logger.removeHandler(collector)
