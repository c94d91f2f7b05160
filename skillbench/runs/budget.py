"""Decide whether another task fits in the time that is left."""

import math
import time
from collections.abc import Callable

GRACE = 60  # seconds past the budget in which a task may still finish its repeats


class Budget:
    """Time is spent a whole task at a time, so that every arm sees the same tasks."""

    def __init__(self, seconds: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._clock = clock
        self._started = clock()
        self.finished = 0  # tasks

    @property
    def elapsed(self) -> float:
        return self._clock() - self._started

    @property
    def is_overrun(self) -> bool:
        return self.elapsed > self.seconds + GRACE

    @property
    def has_room(self) -> bool:
        return self.elapsed < self.seconds and self.forecast(1) == 1

    @property
    def per_task(self) -> float:
        return self.elapsed / self.finished

    def forecast(self, waiting: int) -> int:
        """How many of the `waiting` tasks should still fit."""
        if self.finished == 0 or self.per_task == 0:
            return waiting
        return int(max(0, min(waiting, (self.seconds - self.elapsed) / self.per_task)))
