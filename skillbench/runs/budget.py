"""A run's time. It is spent a whole task at a time, so that every arm sees the same tasks."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean

GRACE = 30  # seconds past the budget in which a task may still finish its repeats


@dataclass(frozen=True)
class Forecast:
    tasks: int  # that should still fit
    seconds: float  # that they should take


class Budget:
    """Tasks are given by their sort. Each sort is timed apart, since mutants are far quicker."""

    def __init__(self, seconds: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._clock = clock
        self._started = self._last_finished = clock()
        self._first: dict[str, float] = {}  # each sort's first task, which has one-off costs
        self._later = defaultdict[str, list[float]](list)

    @property
    def left(self) -> float:
        return self.seconds - (self._clock() - self._started)

    @property
    def is_overrun(self) -> bool:
        return self.left < -GRACE

    def finish(self, sort: str, took_time: bool = True) -> None:
        """A task has ended. One from the cache says nothing of how long the next takes."""
        now = self._clock()
        if took_time and sort in self._first:
            self._later[sort].append(now - self._last_finished)
        elif took_time:
            self._first[sort] = now - self._last_finished
        self._last_finished = now

    def has_room(self, sorts: Iterable[str]) -> bool:
        """Whether these tasks should all fit. A sort that has not been timed is worth a try."""
        return sum(self._expected(sort) or 0 for sort in sorts) < self.left

    def forecast(self, sorts: Iterable[str]) -> Forecast | None:
        """For tasks in this order. None if it depends on a sort that has not been timed."""
        tasks, seconds, left = 0, 0.0, self.left
        for sort in sorts:
            if (expected := self._expected(sort)) is None:
                return None
            if seconds + expected >= left:
                break
            tasks, seconds = tasks + 1, seconds + expected
        return Forecast(tasks, seconds)

    def _expected(self, sort: str) -> float | None:
        if times := self._later.get(sort):
            return fmean(times)
        # The first mutant may have had to run the whole suite. The others take less than any task.
        is_quickest = sort == "mutant" and sort in self._first
        return min(self._first.values()) if is_quickest else self._first.get(sort)
