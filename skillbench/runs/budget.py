"""A run's time. It is spent a whole task at a time, so that every arm sees the same tasks."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

GRACE = 30  # seconds past the budget in which a task may still finish its repeats


class Work(NamedTuple):
    """Some of a task's trials, not counting those that the cache has."""

    sort: str  # of the task. Each is measured apart, since mutants take far less
    trials: int


@dataclass(frozen=True)
class Forecast:
    tasks: int  # that should still fit
    seconds: float  # that they should take


class _Timing(NamedTuple):
    seconds: float
    rounds: float  # how many trials each job did in that time


class Budget:
    """`jobs` is how many trials run at once."""

    def __init__(
        self, seconds: float | None, jobs: int = 1, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._jobs, self.clock = jobs, clock
        self._busiest = 1  # the most that have run at once, which a small budget of money keeps low
        self._started = self._last_finished = clock()
        # A sort's first tasks have one-off costs: all those that began before any had finished.
        self._warm_since: dict[str, float] = {}
        self._first = defaultdict[str, list[_Timing]](list)
        self._later = defaultdict[str, list[_Timing]](list)

    @property
    def left(self) -> float:
        return self.seconds - (self.clock() - self._started)

    @property
    def is_overrun(self) -> bool:
        return self.left < -GRACE

    def note_running(self, trials: int) -> None:
        self._busiest = max(self._busiest, min(trials, self._jobs))

    def finish(self, work: Work, started: float) -> None:
        """A task has ended. One from the cache says nothing of how long the next takes."""
        now = self.clock()
        if self._jobs == 1:  # it may have been handed out early, and then waited for the last
            started = self._last_finished
        if work.trials:
            is_first = started < self._warm_since.setdefault(work.sort, now)
            timings = self._first if is_first else self._later
            timings[work.sort].append(_Timing(now - started, self._rounds(work)))
        self._last_finished = now

    def has_room(self, works: Sequence[Work]) -> bool:
        """Whether these should all fit. A sort that has not been timed is worth a try."""
        alone = [self._alone(work) or 0 for work in works]
        return max(sum(map(self._share, works, alone)), *alone) < self.left

    def forecast(self, works: Iterable[Work]) -> Forecast | None:
        """For tasks in this order. None if it depends on a sort that has not been timed."""
        tasks, total, longest, left = 0, 0.0, 0.0, self.left
        for work in works:
            if (alone := self._alone(work)) is None:
                return None
            if max(total + self._share(work, alone), alone) >= left:
                break
            tasks, total, longest = tasks + 1, total + self._share(work, alone), max(longest, alone)
        return Forecast(tasks, max(total, longest))

    def _rounds(self, work: Work) -> float:
        return max(1, work.trials / self._jobs)

    def _share(self, work: Work, alone: float) -> float:
        """What a task adds to the run's time, if others use the jobs that it leaves free."""
        return alone * min(1, work.trials / self._busiest)

    def _alone(self, work: Work) -> float | None:
        """The seconds from its start to its end."""
        if not work.trials:
            return 0
        rounds = self._rounds(work)
        later = _scaled(self._later.get(work.sort, []), rounds)
        if later is not None or work.sort not in self._first:
            return later
        # The first mutant may have had to run the whole suite. The others take less than any task.
        sorts = list(self._first) if work.sort == "mutant" else [work.sort]
        found = (_scaled(self._first[sort], rounds) for sort in sorts)
        return min((seconds for seconds in found if seconds is not None), default=None)


def _scaled(timings: Sequence[_Timing], rounds: float) -> float | None:
    """None if they are too few to scale up, as is one trial that bore a whole task's set-up."""
    timed = sum(timing.rounds for timing in timings)
    return sum(t.seconds for t in timings) * rounds / timed if 2 * timed >= rounds else None
