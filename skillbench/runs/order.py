"""The order of a run's tasks: real commits while the model passes some, and otherwise mutants.

It depends only on the share of each task's trials that passed, pooled over the arms. So it can
favour no arm, which keeps the paired test valid, and a rerun or a resumed run takes the same order.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from skillbench.storage import digest
from skillbench.tasks.suite import Task

FIRST_COMMITS = 1  # that any model gets to try. Each takes as long as four mutants
EARNED = 3  # further commits, for one that every trial passed: so passing a third keeps them coming
MAX_SAVED = 4  # and half of the commits passed, so that a few easy ones can't pay for many failures
EASY = 0.5  # a model that passes more of the mutants than this earns commits with half the excess

Sort = Literal["written", "commit", "mutant"]
PassRate = Callable[[Task], float | None]  # None until all of the task's trials are graded


def sort_of(task: Task) -> Sort:
    return "mutant" if task.miner == "mutate" else "commit" if task.miner else "written"


class _Credit(NamedTuple):
    """How many more commits the results so far have earned. A pass never lowers it."""

    from_commits: float = FIRST_COMMITS
    from_mutants: float = 0
    commits_passed: float = 0

    @property
    def allows_a_commit(self) -> bool:
        return self.from_commits + max(self.from_mutants, 0) >= 1

    def after(self, tasks: Iterable[Task], pass_rate: PassRate) -> "_Credit":
        from_commits, from_mutants, passed = self
        for task in tasks:
            rate = pass_rate(task) or 0
            if sort_of(task) == "mutant":
                from_mutants += (rate - EASY) / 2
            else:
                passed += rate
                from_commits = min(from_commits - 1 + EARNED * rate, MAX_SAVED + passed / 2)
        return _Credit(from_commits, from_mutants, passed)


def in_order(
    tasks: Sequence[Task],
    pass_rate: PassRate,
    wait: Callable[[Callable[[], bool]], None] = lambda until: None,
) -> Iterator[Task]:
    """Hand-written tasks, and then the rest. `tasks` are smallest first, as commits will be.

    Start each task before asking for the next. `wait` finishes those that were started, or enough
    of them for its condition. It is called only when their results could change the choice.
    """
    yield from (task for task in tasks if sort_of(task) == "written")
    commits = deque(task for task in tasks if sort_of(task) == "commit")
    mutants = deque(_shuffled(task for task in tasks if sort_of(task) == "mutant"))
    credit, started = _Credit(), deque[Task]()

    def allows_a_commit(unknown: float) -> bool:
        """Supposing that each unfinished task has this pass rate."""
        rates = {task.id: pass_rate(task) for task in started}
        known = {name: rate for name, rate in rates.items() if rate is not None}
        return credit.after(started, lambda task: known.get(task.id, unknown)).allows_a_commit

    def is_settled() -> bool:
        return allows_a_commit(0) == allows_a_commit(1)

    while commits and mutants:
        while started and pass_rate(started[0]) is not None:
            credit = credit.after([started.popleft()], pass_rate)
        if not is_settled():
            wait(is_settled)
        started.append((commits if allows_a_commit(0) else mutants).popleft())
        yield started[-1]
    yield from commits + mutants


def _shuffled(mutants: Iterable[Task]) -> list[Task]:
    """One from each cluster before a second from any. Hashes keep the order as a suite grows."""
    taken, places = Counter[str](), []
    for task in sorted(mutants, key=lambda task: digest(task.id)):
        places.append(((taken[task.cluster], digest(task.cluster)), task))
        taken[task.cluster] += 1
    return [task for _, task in sorted(places, key=lambda place: place[0])]
