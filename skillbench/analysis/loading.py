"""Read a run's CSV, as it was written or as a spreadsheet saved it again."""

import csv
import io
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import get_args

import pandas as pd

from skillbench.errors import SkillbenchError
from skillbench.storage import MB, read_text
from skillbench.tasks.trace import Outcome
from skillbench.text import one_line

MAX_BYTES = 512 * MB
MAX_TITLE_ROWS = 20

REQUIRED = ("task_id", "arm", "repeat", "outcome", "score")
NUMBERS = ("repeat", "score", "prompt_tokens", "output_tokens", "seconds")
LABELS = (
    *("task_id", "arm", "outcome", "failure_mode", "model", "agent", "skills", "backend"),
    *("task_sha256", "pin_sha256", "agent_sha256", "skills_sha256", "sandbox", "regression_scope"),
    *("tool_sequence", "skill_in", "skills_offered", "skills_loaded", "task_skills", "checks"),
    *("variant_of", "ablated", "judge", "judge_sha256", "judge_check"),
)


def load_trials(path: Path) -> pd.DataFrame:
    """One row for each trial. A column that the file lacks is empty."""
    rows: dict[tuple[object, ...], dict[str, object]] = {}
    for line, cells in _records(path):
        try:
            row = _trial(cells)
            if rows.setdefault((row["task_id"], row["arm"], row["repeat"]), row) is not row:
                raise ValueError("this task, arm and repeat is there twice; keep one run to a file")
        except ValueError as error:
            raise SkillbenchError(f"{path}, line {line}: {error}.") from error
    return pd.DataFrame(list(rows.values()))


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    text = read_text(path, MAX_BYTES)
    start, delimiter, header = _header(text, path)
    reader = csv.reader(islice(io.StringIO(text), start, None), delimiter=delimiter, strict=True)
    needed = max(map(header.index, REQUIRED)) + 1
    try:
        for cells in reader:
            if not any(map(str.strip, cells)):
                continue
            if len(cells) < needed or any(cells[len(header) :]):
                raise csv.Error(f"{len(cells)} cells, where the header has {len(header)}")
            yield start + reader.line_num, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise SkillbenchError(
            f"{path}, line {start + reader.line_num}: {error}. Mend or remove that line."
        ) from error


def _header(text: str, path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter, and the column names."""
    missing = list(REQUIRED)
    for number, line in enumerate(islice(io.StringIO(text), MAX_TITLE_ROWS), start=1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter), [])
            names = ["_".join(cell.lower().split()) for cell in cells]
            missing = min(missing, [name for name in REQUIRED if name not in names], key=len)
            if missing:
                continue
            if twice := [name for name in (*LABELS, *NUMBERS) if names.count(name) > 1]:
                raise SkillbenchError(f"{path} has two `{twice[0]}` columns. Remove one.")
            return number, delimiter, names
    raise SkillbenchError(
        f"{path} lacks the column {', '.join(missing)}. Give a CSV that `skillbench score` wrote."
    )


def _trial(cells: dict[str, str]) -> dict[str, object]:
    labels = {name: " ".join(cells.get(name, "").split()).removeprefix("'") for name in LABELS}
    labels["outcome"] = labels["outcome"].lower()
    if labels["outcome"] not in get_args(Outcome):
        choices = ", ".join(get_args(Outcome))
        raise ValueError(f"the outcome {one_line(cells['outcome'], 40)!r} is not one of {choices}")
    is_error = labels["outcome"] == "error"
    numbers = {
        name: _number(name, "" if is_error and name == "score" else cells.get(name, ""))
        for name in NUMBERS
    }
    if not labels["task_id"] or not labels["arm"] or math.isnan(numbers["repeat"]):
        raise ValueError("task_id, arm and repeat must be filled in")
    if not is_error and not numbers["score"] <= 100:
        raise ValueError(f"the score {cells['score']!r} is not a number from 0 to 100")
    return {**labels, **numbers}


def _number(name: str, cell: str) -> float:
    text = "".join(cell.split())
    if text.lower() in ("", "na", "n/a", "nan", "null", "-"):
        return math.nan
    # Tokens are whole, so there `1,234` is a thousand. Elsewhere a lone separator is decimal.
    *groups, last = text.replace(",", ".").replace("'", ".").split(".")
    if len(last) == 3 and (name.endswith("tokens") or len(groups) > 1):
        groups, last = [*groups, last], "0"
    try:
        value = float(f"{''.join(groups)}.{last}" if groups else last)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} is {one_line(cell, 40)!r}; write it as a plain number, 0 or more")
    return value
