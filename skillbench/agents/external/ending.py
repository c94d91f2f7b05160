"""Whose fault it was, when a harness did not simply finish."""

from collections.abc import Sequence

from skillbench.agents.base import TIMED_OUT, TOO_LONG
from skillbench.agents.external.launch import Outing
from skillbench.tasks.trace import Setback
from skillbench.text import duration

MAX_WASTE = 0.1  # of the time, for a time-out still to be the agent's own


def setback_of(outing: Outing, undelivered: Sequence[str], ended_invalid: bool) -> Setback | None:
    """What the model can't have brought about is an `error`, and so is never held against it."""
    return _bad_start(outing, undelivered) or outing.stopped_by or _bad_end(outing, ended_invalid)


def _bad_start(outing: Outing, undelivered: Sequence[str]) -> Setback | None:
    finished = outing.finished
    if outing.stopped_by and outing.stopped_by.outcome == "error":
        return outing.stopped_by
    if not outing.visits:
        has_crashed = finished.exit_code and not finished.limit
        return _error("agent crashed" if has_crashed else "model not asked", outing)
    if (first := outing.exchanges[0]).ending == "overflow":
        why = f"The harness's first prompt doesn't fit. Raise --context. {first.detail}"
        return Setback("error", "context too small", why)
    if undelivered:
        return Setback("error", "not delivered", f"The model was not sent {undelivered[0]}.")
    return None


def _bad_end(outing: Outing, ended_invalid: bool) -> Setback | None:
    finished, last = outing.finished, outing.exchanges[-1]
    if finished.limit:
        wasted = sum(exchange.retry_seconds for exchange in outing.exchanges)
        wasted += sum(e.seconds for e in outing.exchanges[:-1] if e.ending == "abandoned")
        if wasted > MAX_WASTE * finished.seconds:
            return Setback(
                "error", "engine failed", "Requests that had to be made again used up the time."
            )
        return TIMED_OUT
    if last.ending == "overflow":
        return TOO_LONG
    if last.ending == "garbled":
        return Setback("failed", "unreadable reply", last.detail)
    if last.ending != "answered":  # it hung up, which is harmless only on some aside
        is_aside = outing.exchanges[1:] and not (finished.exit_code or outing.account.error)
        return None if is_aside else _error("agent crashed", outing)
    if last.answer.stop == "length":
        return Setback("limit", "reply cut off", "Raise --max-tokens.")
    if ended_invalid or (finished.exit_code and not last.answer.is_usable):
        return Setback("failed", "unreadable reply", "The harness gave up on the model's replies.")
    if finished.exit_code or (outing.account.error and last.answer.uses):
        return _error("agent crashed", outing)
    return None


def _error(mode: str, outing: Outing) -> Setback:
    finished = outing.finished
    how = f"stopped after {duration(finished.seconds)}" if finished.limit else None
    words = [how or f"exit code {finished.exit_code}", outing.last_words]
    return Setback("error", mode, ": ".join(filter(None, words)))
