"""What is going on now, so that the command line can show signs of life during slow work."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from skillbench.text import duration

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Activity:
    what: str
    has_bar: bool  # it draws its own progress bar on a terminal
    started: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        return f"{self.what} ({duration(time.monotonic() - self.started)})"


_unfinished: list[Activity] = []  # of all threads, oldest first


@contextmanager
def activity(what: str, has_bar: bool = False) -> Iterator[None]:
    """Wrap or decorate a step that can be slow. `what` is a phrase such as "loading the model"."""
    started = Activity(what, has_bar)
    _unfinished.append(started)
    log.debug("Started: %s", what)
    try:
        yield
    finally:
        _unfinished.remove(started)
        log.debug("Ended: %s", started)


def current_activity() -> Activity | None:
    """The newest that has not ended, which of nested ones says the most."""
    return next(reversed(_unfinished.copy()), None)
