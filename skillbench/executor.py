"""Where jobs run. Mining and scoring hand theirs to an `Executor`, here or on a cluster."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from skillbench.locks import WAKE_SECONDS

Job = TypeVar("Job", contravariant=True)
Result = TypeVar("Result", covariant=True)


class Executor(Protocol[Job, Result]):
    def submit(self, job: Job, deliver: Callable[[Result], None]) -> None:
        """Start a job, and return when there is room for another.

        `deliver` is called with each of the job's results, and never from two threads at once.
        """

    def wait(self) -> None:
        """Return when every result has been delivered."""


class ThreadExecutor(Generic[Job, Result]):
    """Does each job in a thread of `pool`. A job's exception is raised by a later call."""

    def __init__(self, work: Callable[[Job], Result], pool: ThreadPoolExecutor, room: int) -> None:
        self._work, self._pool, self._room = work, pool, room
        self._unfinished: set[Future[None]] = set()
        self._delivering = threading.Lock()

    def submit(self, job: Job, deliver: Callable[[Result], None]) -> None:
        self._unfinished.add(self._pool.submit(self._do, job, deliver))
        self._wait_until_fewer_than(self._room)

    def wait(self) -> None:
        self._wait_until_fewer_than(1)

    def _do(self, job: Job, deliver: Callable[[Result], None]) -> None:
        result = self._work(job)
        with self._delivering:
            deliver(result)

    def _wait_until_fewer_than(self, limit: int) -> None:
        while len(self._unfinished) >= limit or any(f.done() for f in self._unfinished):
            finished, self._unfinished = wait(self._unfinished, WAKE_SECONDS, FIRST_COMPLETED)
            for future in finished:
                future.result()


@contextmanager
def in_threads(
    work: Callable[[Job], Result], threads: int, cancel: Callable[[], None], queued: int = 0
) -> Iterator[Executor[Job, Result]]:
    """`queued` more jobs may wait for a thread. If the block fails, `cancel` stops the work."""
    with ThreadPoolExecutor(threads) as pool:
        try:
            yield ThreadExecutor(work, pool, threads + queued)
        except BaseException:
            cancel()
            pool.shutdown(cancel_futures=True)
            raise
