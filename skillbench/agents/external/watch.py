"""Listen to one trial's requests, and stop the harness at its limits."""

import time
from dataclasses import dataclass, replace
from threading import Condition, Event

from skillbench.agents.external.survey import Survey
from skillbench.models.serving.sources import Supply
from skillbench.models.serving.upstream import Refused
from skillbench.models.serving.wire import Exchange, Prompt
from skillbench.tasks.trace import Setback


@dataclass(frozen=True)
class Visit:
    """A request, or the harness's end: a moment when we learn what it has done since the last."""

    exchange: Exchange  # with no ending, unless the model was asked
    changed: list[str]
    at: float


class Watch:
    """A proxy's `Listener`."""

    def __init__(self, supply: Supply, survey: Survey, max_steps: int, max_tokens: int) -> None:
        self._supply, self._survey = supply, survey
        self._max_steps, self._max_tokens = max_steps, max_tokens
        self._lock = Condition()
        self.visits: list[Visit] = []
        self.last: Visit | None = None  # after which the model is not asked
        self.setback: Setback | None = None
        self.stopped = Event()

    def opened(self, exchange: Exchange) -> None:
        with self._lock:
            if self.last is None:
                if setback := self._objection(exchange.prompt):
                    self._stop(setback, exchange.prompt)
                else:
                    self.visits.append(Visit(exchange, self._survey.changed(), time.monotonic()))
                    return
        raise Refused(400, "The trial is over.")

    def closed(self, exchange: Exchange) -> None:
        with self._lock:
            if exchange.ending == "failed" and self.last is None:  # and it has been retried
                self._stop(self._blame(exchange), Prompt([]))
            self._lock.notify_all()

    def settle(self, seconds: float) -> None:
        """Wait that long, at most, for the answers that are still to come."""
        with self._lock:
            self._lock.wait_for(lambda: all(v.exchange.ending for v in self.visits), seconds)

    def close(self) -> Visit:
        """The end, once the harness is gone."""
        with self._lock:
            end = self.last or Visit(Exchange(Prompt([])), [], time.monotonic())
            self.last = replace(end, changed=self._survey.changed())
            return self.last

    def _objection(self, prompt: Prompt) -> Setback | None:
        if objection := self._supply.objection(prompt):
            return Setback("error", "model unsuited", objection)
        if sum(v.exchange.ending != "abandoned" for v in self.visits) >= self._max_steps:
            return Setback("limit", "out of steps", f"It had {self._max_steps}.")
        if sum(v.exchange.answer.output_tokens or 0 for v in self.visits) >= self._max_tokens:
            return Setback("limit", "out of tokens", "Raise `agent.max_output_tokens`.")
        return None

    def _blame(self, failed: Exchange) -> Setback:
        """A server may refuse a history that holds the model's own malformed call."""
        answers = (v.exchange.answer for v in self.visits if v.exchange.ending == "answered")
        if failed.status == 400 and any(a.uses and not a.is_usable for a in answers):
            return Setback("failed", "unreadable reply", failed.detail)
        return Setback("error", "engine failed", self._supply.death or failed.detail)

    def _stop(self, setback: Setback, prompt: Prompt) -> None:
        self.setback, self.last = setback, Visit(Exchange(prompt), [], time.monotonic())
        self.stopped.set()
