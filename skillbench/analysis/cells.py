"""Turn a CSV's cells into values, however a spreadsheet spelt them."""

import math
import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from typing import get_args

import pandas as pd

from skillbench.tasks.trace import Outcome
from skillbench.text import one_line

REQUIRED = ("task_id", "arm", "repeat", "outcome", "score")
GRADED = ("passed", "failed", "limit")  # the outcomes that have a score
WHOLE = (
    "repeat",
    "prompt_tokens",
    "output_tokens",
    "context",
    "max_tokens",
    "thinking_tokens",
    "targets",
    "targets_passed",
)
NUMBERS = (*WHOLE, "score", "seconds", "grade_seconds", "temperature", "fix_bits")

_GROUPED = re.compile(
    r"[1-9]\d{0,2}(?P<mark>[.,'\u2019])\d{3}(\1\d{3})*(?P<decimals>(?!\1)[.,]\d+)?"
)
_TRUE = ("true", "1", "yes", "wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro")


class Reader(dict[str, object]):
    """One column's values, by the cells that spell them. Raises `ValueError` for a bad one."""

    def __init__(self, column: str) -> None:
        self._column = column
        self.blank = math.nan if column in NUMBERS else False if column == "cached" else ""

    def __missing__(self, cell: str) -> object:
        self[cell] = value = self._read(" ".join(cell.split()).removeprefix("'"))
        return value

    def _read(self, text: str) -> object:
        if not text and self._column in ("task_id", "arm", "repeat"):
            raise ValueError(f"{self._column} must be filled in")
        if self._column == "outcome" and (text := text.lower()) not in get_args(Outcome):
            choices = ", ".join(get_args(Outcome))
            raise ValueError(f"the outcome {text[:40]!r} is not one of {choices}")
        if self._column == "cached":
            return text.lower() in _TRUE
        return _number(self._column, text) if self._column in NUMBERS else text


def _number(name: str, cell: str) -> float:
    text = cell.replace(" ", "")
    if text.lower() in ("", "na", "n/a", "#n/a", "nan", "null", "-") and name != "repeat":
        return math.nan
    value = math.nan
    grouped = _GROUPED.fullmatch(text)
    # Tokens are whole, so there `1,234` is a thousand. Elsewhere a lone separator is decimal.
    if grouped and (name in WHOLE or grouped["decimals"] or text.count(grouped["mark"]) > 1):
        text = text.replace(grouped["mark"], "")
    with suppress(ValueError):
        value = float(text.replace(",", "."))
    if not 0 <= value < 1e15 or (name == "repeat" and value % 1):
        raise ValueError(f"{name} is {one_line(cell, 40)!r}; write it as a plain number, 0 or more")
    return value


def dates(cells: "pd.Series[str]", runs: "pd.Series[str]") -> "pd.Series[pd.Timestamp]":
    """Times in UTC. 01/02/2026 could be either month, so a run's name is trusted over it."""
    found = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    if (unread := found.isna()).any():
        pairs = list(zip(cells[unread], runs[unread], strict=True))
        guesses = {cell: _unambiguous(cell) for cell, run in set(pairs) if not _stamp(run)}
        times = [_stamp(run) or guesses[cell] for cell, run in pairs]
        found = found.dt.as_unit("us")
        found[unread] = pd.to_datetime(pd.Series(times, index=cells.index[unread]), utc=True)
    return found


def _stamp(run: str) -> datetime | None:
    if re.match(r"\d{8}T\d{6}Z", run):
        with suppress(ValueError):
            return datetime.fromisoformat(run[:16]).astimezone(UTC)
    return None


def _unambiguous(cell: str) -> datetime | None:
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        orders = (False,) if re.match(r"\d{4}\D", cell) else (False, True)
        readings = {pd.to_datetime(cell, dayfirst=order, utc=True) for order in orders}
        if len(readings) == 1 and not pd.isna(time := readings.pop()):
            return time.floor("s").to_pydatetime()
    return None
