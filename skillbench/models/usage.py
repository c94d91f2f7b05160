"""Add up what endpoints bill for a piece of work, whether or not the work comes to anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock

from skillbench.tasks.trace import Usage


class Meter:
    """A harness's requests add to it from the proxy's threads."""

    def __init__(self) -> None:
        self.usage, self._lock = Usage(), Lock()

    def add(self, usage: Usage) -> None:
        with self._lock:
            self.usage += usage


_current = ContextVar[Meter]("meter")


@contextmanager
def metered() -> Iterator[Meter]:
    """Counts the requests that this thread makes, or starts a harness to make, in the block."""
    token = _current.set(meter := Meter())
    try:
        yield meter
    finally:
        _current.reset(token)


def current_meter() -> Meter:
    return _current.get(Meter())
