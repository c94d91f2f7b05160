"""What runs on a worker: it opens a command's kit once, and then does that command's jobs."""

import logging
import os
import pickle
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from distributed import get_worker

from skillbench.errors import SkillbenchError, explained
from skillbench.runs.fingerprints import code_sha256

IDLE_SECONDS = 60  # after which another command may have the memory

Order = TypeVar("Order", contravariant=True)
Answer = TypeVar("Answer", covariant=True)


class Kit(Protocol[Order, Answer]):
    """All that a command's jobs share. It is pickled."""

    def open(self, folder: Path) -> AbstractContextManager[Callable[[Order], Answer]]:
        """Set up in an empty `folder`, on the worker. Gives the function that does a job."""


@dataclass(frozen=True)
class Reply:
    answer: Any
    warnings: list[str]


@dataclass
class _Site:
    stack: ExitStack = field(default_factory=ExitStack)
    work: Callable[[Any], Any] | None = None
    opening: threading.Lock = field(default_factory=threading.Lock)
    turn: threading.Lock = field(default_factory=threading.Lock)  # for jobs that must be alone
    users: int = 0
    used_at: float = 0.0
    is_finished: bool = False


_sites: dict[str, _Site] = {}
_lock = threading.Lock()


def hold(kit: bytes) -> bytes:
    """As a task's result, a kit can be made again if every worker that had it is lost."""
    return kit


def serve(name: str, code: str, kit: bytes, order: bytes | None, alone: bool) -> Reply:
    """Do a job, or with no `order`, only check that this worker could."""
    worker = get_worker()
    try:
        if code != code_sha256():
            raise SkillbenchError(
                "Its skillbench, Python or Jinja is not as here. Install the same, and restart it."
            )
        # Dask has shared a machine's cores among its workers, and a model keeps to that.
        os.environ.setdefault("SKILLBENCH_THREADS", str(worker.state.nthreads))
        with explained(), _visiting(name) as site, ExitStack() as turn:
            work = _opened(site, kit, worker.local_directory)
            if alone:
                turn.enter_context(site.turn)
            with _warnings() as warnings:
                return Reply(order and work(pickle.loads(order)), warnings)
    except SkillbenchError as error:
        raise SkillbenchError(f"The worker at {worker.address}: {error}") from None


def leave(name: str) -> None:
    """Free a command's model and files, now or when its last job ends."""
    with _lock:
        if site := _sites.get(name):
            site.is_finished = True
    _close_unused()


def _opened(site: _Site, kit: bytes, scratch: str) -> Callable[[Any], Any]:
    with site.opening:
        if site.work is None:
            folder = tempfile.TemporaryDirectory(prefix="skillbench-", dir=scratch)
            place = Path(site.stack.enter_context(folder)).resolve()
            site.work = site.stack.enter_context(pickle.loads(kit).open(place))
        return site.work


@contextmanager
def _visiting(name: str) -> Iterator[_Site]:
    with _lock:
        site = _sites.setdefault(name, _Site())
        site.users += 1
        for other in _sites.values():  # a client that was killed never says that it has left
            other.is_finished |= not other.users and other.used_at < time.monotonic() - IDLE_SECONDS
    _close_unused()
    try:
        yield site
    finally:
        with _lock:
            site.users, site.used_at = site.users - 1, time.monotonic()
        _close_unused()


def _close_unused() -> None:
    with _lock:
        names = [name for name, site in _sites.items() if site.is_finished and not site.users]
        unused = [_sites.pop(name) for name in names]
    for site in unused:
        site.stack.close()


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Those logged meanwhile, which the user would otherwise never see."""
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
