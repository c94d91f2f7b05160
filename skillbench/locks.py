"""Locks that a thread gives up while it waits for something else, such as a model's reply."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

Lock = threading.Semaphore

# A Ctrl-C that comes just before the main thread starts to wait doesn't wake it, so it waits for
# only this long at a time.
WAKE_SECONDS = 0.2


class _Held(threading.local):
    def __init__(self) -> None:
        self.locks: list[Lock] = []


_held = _Held()


@contextmanager
def holding_only(*locks: Lock) -> Iterator[None]:
    """Hold these, taken in order, in place of any that an outer block holds.

    Trials that run side by side take turns at the machine this way. With no locks, it lets others
    have a turn.
    """
    outer = _held.locks.copy()
    try:
        _swap_for(list(locks))
        yield
    finally:
        _swap_for(outer)


def _swap_for(locks: list[Lock]) -> None:
    while _held.locks:
        _held.locks.pop().release()
    timeout = WAKE_SECONDS if threading.current_thread() is threading.main_thread() else None
    for lock in locks:
        while not lock.acquire(timeout=timeout):
            pass
        _held.locks.append(lock)
