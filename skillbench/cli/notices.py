"""Show the library's log on stderr: notices as lines, and on a terminal, what is running now."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.status import Status
from rich.text import Text

from skillbench.text import printable


class _NoticeHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(file=sys.stderr, soft_wrap=True)
        self._status = Status("", console=self._console, refresh_per_second=4)

    def emit(self, record: logging.LogRecord) -> None:
        text = Text(printable(record.getMessage()))
        self._status.stop()
        if record.levelno >= logging.WARNING:
            self._console.print(Text("Warning:", "yellow"), text)
        elif record.levelno >= logging.INFO:
            self._console.print(text)
        elif self._console.is_terminal:
            self._status.update(text)
            self._status.start()

    def close(self) -> None:
        self._status.stop()
        super().close()


@contextmanager
def notices() -> Iterator[None]:
    logger, handler = logging.getLogger("skillbench"), _NoticeHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()
