"""A run's tokens and money: what it has spent, and whether more trials fit in its budgets."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from skillbench.runs.amounts import as_dollars, as_tokens
from skillbench.runs.budget import Work

# The first batches to end are few, and tend to be the cheap ones. So after n of them, one that is
# still running is allowed 1 + CAUTION / n times the dearest.
CAUTION = 16


@dataclass(frozen=True)
class Amount:
    tokens: float = 0
    dollars: float = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.dollars + other.dollars)

    def __mul__(self, factor: float) -> "Amount":
        return Amount(self.tokens * factor, self.dollars * factor)

    def __bool__(self) -> bool:
        return bool(self.tokens or self.dollars)

    def __str__(self) -> str:
        return as_tokens(self.tokens) + (f" and {as_dollars(self.dollars)}" if self.dollars else "")

    @property
    def briefly(self) -> str:
        return as_dollars(self.dollars) if self.dollars else as_tokens(self.tokens)

    @classmethod
    def most(cls, amounts: Sequence["Amount"]) -> "Amount":
        return cls(max(a.tokens for a in amounts), max(a.dollars for a in amounts))


@dataclass(eq=False)
class Batch:
    """The arms of one repeat. They are measured together, so no arm decides when a run ends."""

    work: Work
    unfinished: int = 0  # trials, with those that cost nothing
    spent: Amount = Amount()
    paid_trials: int = 0


class Spending:
    """The limits are in tokens and US dollars, or None. `spent` is what went before any trial."""

    def __init__(self, tokens: int | None, dollars: float | None, spent: Amount) -> None:
        self._limit = Amount(tokens or math.inf, dollars or math.inf)
        self.is_limited = bool(tokens or dollars)
        self.spent = spent
        self._running: list[Batch] = []
        self._finished: dict[str, Batch] = {}  # added up, by sort
        self._dearest = Amount()  # for one trial, in any batch
        self._measured = 0  # batches

    @property
    def is_measured(self) -> bool:
        return self._measured > 0

    def start(self, work: Work, trials: int) -> Batch:
        self._running.append(batch := Batch(work, trials))
        return batch

    def add(self, batch: Batch, amount: Amount) -> None:
        """One of its trials has ended."""
        self.spent += amount
        batch.spent += amount
        batch.paid_trials += bool(amount)
        batch.unfinished -= 1
        if not batch.unfinished:
            self._finish(batch)

    def _finish(self, batch: Batch) -> None:
        if batch.paid_trials:
            total = self._finished.get(batch.work.sort, Batch(batch.work))
            self._finished[batch.work.sort] = Batch(
                batch.work, 0, total.spent + batch.spent, total.paid_trials + batch.paid_trials
            )
            self._dearest = Amount.most([self._dearest, batch.spent * (1 / batch.paid_trials)])
            self._measured += 1
        self._running.remove(batch)

    def has_room(self, work: Work) -> bool:
        """Whether `work` should fit. While trials run, it must even if all are very dear.

        So a run takes fewer trials at once as it nears a limit, and ends where it would with one.
        """
        if running := list(self._running):
            if not self.is_measured:
                return not self.is_limited
            worst = self._dearest * (1 + CAUTION / self._measured)
            needed = worst * work.trials
            for batch in running:
                rest = worst * batch.work.trials + batch.spent * -1
                needed += Amount.most([rest, Amount()])
        else:
            needed = self.expected(work)
        return self._exceeded_by(needed) is None

    def expected(self, work: Work) -> Amount:
        """By the tasks of its sort, or until one of those has ended, by all."""
        own = self._finished.get(work.sort)
        totals = [own] if own else list(self._finished.values())
        trials = sum(total.paid_trials for total in totals) or 1
        return sum((total.spent for total in totals), Amount()) * (work.trials / trials)

    def tasks_that_fit(self, works: Iterable[Work]) -> int:
        tasks, needed = 0, Amount()
        for work in works:
            needed += self.expected(work)
            if self._exceeded_by(needed):
                break
            tasks += 1
        return tasks

    def limit_on(self, work: Work) -> str | None:
        """The limit that `work` would pass, in words."""
        return self._exceeded_by(self.expected(work))

    def _exceeded_by(self, more: Amount) -> str | None:
        total, limit = self.spent + more, self._limit
        if round(total.dollars, 9) > limit.dollars:
            return as_dollars(limit.dollars)
        return as_tokens(limit.tokens) if round(total.tokens) > limit.tokens else None
