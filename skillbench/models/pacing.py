"""One back-off for all the threads that call a model, so that a rate limit costs no trial."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Lock

FIRST_PAUSE, MAX_PAUSE, GROWTH = 1.0, 60.0, 1.5  # seconds, unless the server asks for more
MAX_WAIT = 900  # seconds. If a server asks for more, the run stops, and can be resumed
MAX_PAUSES = 20  # in a row with no answer between


class Stopped(Exception):
    """No more requests are to be sent. The message says why."""


class WaitClock:
    """The time in which any of one trial's requests was waiting to be sent."""

    def __init__(self) -> None:
        self._lock, self._waiting = Lock(), 0
        self._seconds = self._since = 0.0

    def read(self) -> float:
        with self._lock:
            return self._advance(0)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._lock:
            self._advance(1)
        try:
            yield
        finally:
            with self._lock:
                self._advance(-1)

    def _advance(self, more: int) -> float:
        now = time.monotonic()
        self._seconds += now - self._since if self._waiting else 0
        self._since, self._waiting = now, self._waiting + more
        return self._seconds


class Pace:
    """After a refusal, every request waits. Then one goes, and each answer lets one more go."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._under_way, self._most = 0, math.inf
        self._paused_at = self._resume_at = -math.inf
        self._pauses = 0  # since the last answer
        self._why_stopped = ""

    @contextmanager
    def turn(self, clock: WaitClock, not_before: float = -math.inf) -> Iterator[None]:
        """Wait until a request may be sent. Raises `Stopped` if none ever may."""
        with self._changed, clock.running():
            while not self._why_stopped:
                left = max(self._resume_at, not_before) - time.monotonic()
                if left <= 0 and self._under_way < self._most:
                    break
                self._changed.wait(left if left > 0 else None)
            else:
                raise Stopped(self._why_stopped)
            self._under_way += 1
        try:
            yield
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def answered(self) -> None:
        with self._changed:
            self._most, self._pauses = self._most + 1, 0

    def refused(self, sent_at: float, delay: float | None) -> float | None:
        """The seconds until requests go on, or None if the limit isn't worth waiting for."""
        with self._changed:
            now = time.monotonic()
            if sent_at > self._paused_at:  # requests that were under way together count as one
                self._paused_at, self._pauses = now, self._pauses + 1
            pause = pause_after(self._pauses, delay)
            if pause > MAX_WAIT or self._pauses > MAX_PAUSES:
                return None
            self._resume_at, self._most = max(self._resume_at, now + pause), 1
            return self._resume_at - now

    def stop(self, why: str) -> None:
        with self._changed:
            self._why_stopped = self._why_stopped or why
            self._changed.notify_all()


def pause_after(failures: int, delay: float | None) -> float:
    """The `delay` that a server asks for, and more if that has not been enough."""
    first = delay or FIRST_PAUSE
    return max(first, min(first * GROWTH ** max(failures - 1, 0), MAX_PAUSE))
