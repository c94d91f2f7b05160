"""Show the library's log on stderr, and signs of life while it has nothing to say.

A terminal has a line that says what is going on. A log gets that line after each long silence.
"""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click
from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from skillbench.activity import current_activity
from skillbench.cli.verbose import is_verbose
from skillbench.text import one_line, printable

MAX_SILENCE = 30.0  # seconds


class _NoticeHandler(logging.Handler):
    """Records between DEBUG and INFO are for --verbose."""

    def __init__(self, ctx: click.Context) -> None:
        super().__init__()
        self._ctx, self._console = ctx, Console(file=sys.stderr, soft_wrap=True)
        self._printed_at, self._has_closed = time.monotonic(), threading.Event()
        self._spinner = Spinner("dots", style="green")
        self._live = Live(console=self._console, get_renderable=self._status, transient=True)
        if not self._console.is_interactive:
            threading.Thread(target=self._break_silences, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        text = Text(printable(record.getMessage()))
        if record.levelno >= logging.WARNING:
            self._print(Text("Warning:", "yellow"), text)
        elif record.levelno >= logging.INFO or (
            record.levelno > logging.DEBUG and is_verbose(self._ctx)
        ):
            self._print(text)
        # Each activity logs its start and its end.
        activity = current_activity()
        if self._console.is_interactive and activity and not activity.has_bar:
            self._live.start()
        else:
            self._live.stop()

    def close(self) -> None:
        self._has_closed.set()
        self._live.stop()
        super().close()

    def _print(self, *texts: Text) -> None:
        self._printed_at = time.monotonic()
        self._console.print(*texts)

    def _status(self) -> Spinner:
        width = self._console.width - 2  # beside the spinner
        self._spinner.text = Text(one_line(str(current_activity() or ""), width))
        return self._spinner

    def _break_silences(self) -> None:
        while not self._has_closed.wait(MAX_SILENCE / 10):
            is_silent = time.monotonic() - self._printed_at >= MAX_SILENCE
            if is_silent and (activity := current_activity()):
                self._print(Text(f"... {one_line(str(activity))}"))


@contextmanager
def notices(ctx: click.Context) -> Iterator[None]:
    logger, handler = logging.getLogger("skillbench"), _NoticeHandler(ctx)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()
