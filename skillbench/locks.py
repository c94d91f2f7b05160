"""Locks that a thread gives up while it waits for something else, such as a model's reply."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

Lock = threading.Semaphore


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
    for lock in locks:
        lock.acquire()
        _held.locks.append(lock)
