"""`load`: runs' CSVs as one table, as they were written or as a spreadsheet saved them again."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from skillbench.analysis.cells import GRADED, NUMBERS, REQUIRED, Reader, dates
from skillbench.analysis.copies import superseded
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.results import COLUMNS
from skillbench.storage import MB, open_text
from skillbench.text import StrPath, count, listed, one_line

log = logging.getLogger(__name__)

MAX_BYTES = 512 * MB
MAX_TITLE_ROWS = 20
MAX_COLUMNS = 500
CHUNK = 2_000  # rows

# Their tasks would only muddle an arm's score.
_SIDE_RUN = re.compile(r"\d{8}T\d{6}Z-(smoke(-\d+)?|triggers-.*|confirm(-\d+)?)")

Source = Sequence[StrPath] | StrPath | pd.DataFrame


class NotARun(SkillbenchError):
    """A CSV that has none of our columns."""


@explained()
def load(csvs: Sequence[StrPath] | StrPath = "results") -> pd.DataFrame:
    """One row for each trial in these CSVs or folders, with all our columns, `run` and `file`.

    Text stays text, and is empty where a file lacks it. Smoke, trigger and confirming runs are
    left out, unless there is nothing else. Each run keeps its cached and regraded rows, so to count
    a trial once across runs, leave out the rows that are `superseded`.
    """
    paths = {path.resolve(): (path, is_named) for path, is_named in _paths(listed(csvs))}
    if not paths:
        raise SkillbenchError("Name at least one CSV, or a folder of them.")
    chosen = [item for item in paths.values() if not _SIDE_RUN.fullmatch(item[0].stem)]
    if chosen and (aside := len(paths) - len(chosen)):
        log.info("Leaving out %s of smoke, triggers or gate --confirm.", count(aside, "CSV"))
    runs = {}
    for path, is_named in chosen or paths.values():
        try:
            runs[path] = load_trials(path)
        except NotARun:
            if is_named:
                raise
            log.warning("%s is not a run, and is left out.", path)
    if all(trials.empty for trials in runs.values()):
        name = next(iter(runs), listed(csvs)[0])
        raise SkillbenchError(
            f"{name} holds no trials. `skillbench score --resume` finishes a run."
        )
    for path in (path for path, trials in runs.items() if trials.empty):
        log.warning("%s holds no trials.", path)
    table = pd.concat([run for run in runs.values() if not run.empty], ignore_index=True)
    return table.assign(superseded=superseded(table))


def trials_of(source: Source) -> pd.DataFrame:
    if not isinstance(source, pd.DataFrame):
        return load(source)
    if missing := [name for name in (*COLUMNS, "run", "file") if name not in source]:
        raise SkillbenchError(f"The table lacks `{missing[0]}`. Give rows of `skillbench.load()`.")
    if source.empty:
        raise SkillbenchError("The table holds no trials.")
    return source.reset_index(drop=True)


def _paths(names: list[str]) -> Iterator[tuple[Path, bool]]:
    for path in map(Path, names):
        inside = sorted(path.glob("[!.~]*.[cC][sS][vV]")) if path.is_dir() else None
        if inside == []:
            raise SkillbenchError(f"There is no CSV in {path}. `skillbench score` writes them.")
        yield from ((file, inside is None) for file in inside or [path])


def load_trials(path: Path) -> pd.DataFrame:
    """One file's trials. It is read a chunk at a time, and equal cells share their memory."""
    with open_text(path, MAX_BYTES) as file:
        start, delimiter, header = _header(file, path)
        places = {name: header.index(name) for name in COLUMNS if name in header}
        readers, lines = {name: Reader(name) for name in places}, list[int]()
        columns: dict[str, list[object]] = {name: [] for name in places}
        records = _records(file, path, start, delimiter, header)
        while chunk := list(islice(records, CHUNK)):
            lines += (line for line, _ in chunk)
            cells = list(zip(*(row for _, row in chunk), strict=True))
            for name, values in columns.items():
                try:
                    values += map(readers[name].__getitem__, cells[places[name]])
                except ValueError as error:
                    raise SkillbenchError(f"{path}, line {lines[len(values)]}: {error}.") from error
    trials = pd.DataFrame(
        {
            name: pd.Series(
                columns.pop(name, None) or [Reader(name).blank] * len(lines),
                dtype=float if name in NUMBERS else bool if name == "cached" else object,
            )
            for name in COLUMNS
        }
    )
    trials["score"] = trials["score"].where(trials["outcome"].isin(GRADED))
    _require_sense(trials, path, lines)
    run = trials["run_id"].where(trials["run_id"] != "", path.stem)
    return trials.assign(
        repeat=trials["repeat"].astype(int),
        started_at=dates(trials["started_at"], run),
        run=run,
        file=pd.Series([str(path)] * len(lines), dtype=object),
    )


def _require_sense(trials: pd.DataFrame, path: Path, lines: list[int]) -> None:
    problems = {
        "the score is not a number from 0 to 100": (
            trials["outcome"].isin(GRADED) & ~trials["score"].between(0, 100)
        ),
        "a pass scores 1 or less, but scores go from 0 to 100": (
            (trials["outcome"] == "passed") & (trials["score"] <= 1) & (trials["score"].max() <= 1)
        ),
        "this task, arm and repeat is there twice; keep one of them": (
            trials.duplicated(["run_id", "task_id", "arm", "repeat"])
        ),
    }
    for problem, rows in problems.items():
        if rows.any():
            raise SkillbenchError(f"{path}, line {lines[int(np.argmax(rows))]}: {problem}.")


def _records(
    file: TextIO, path: Path, start: int, delimiter: str, header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    line = ""
    reader = csv.reader((line := text for text in file), delimiter=delimiter, strict=True)
    last, width = max(map(header.index, REQUIRED)), len(header)
    try:
        for cells in reader:
            # Where two files were joined, the header comes again.
            is_header = header[last] in cells and _names(cells) == header
            if is_header or not any(map(str.strip, cells)):
                continue
            is_torn = len(cells) < width and not line.endswith("\n")
            if is_torn or len(cells) <= last or any(cells[width:]):
                raise csv.Error(f"{len(cells)} cells, where the header has {width}")
            yield start + reader.line_num, cells[:width] + [""] * (width - len(cells))
    except csv.Error as error:
        raise SkillbenchError(
            f"{path}, line {start + reader.line_num}: {error}. Mend or remove that line."
        ) from error


def _header(file: TextIO, path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter, and the column names."""
    missing = list(REQUIRED)
    for number, line in enumerate(islice(file, MAX_TITLE_ROWS), start=1):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line[:100_000]], delimiter=delimiter), []))
            missing = min(missing, [name for name in REQUIRED if name not in names], key=len)
            if missing:
                continue
            if names[MAX_COLUMNS:]:
                raise SkillbenchError(f"{path} has over {MAX_COLUMNS} columns. Remove some.")
            if twice := [name for name in COLUMNS if names.count(name) > 1]:
                raise SkillbenchError(f"{path} has two `{twice[0]}` columns. Remove one.")
            return number, delimiter, names
    kind = NotARun if {"task_id", "arm"} <= set(missing) else SkillbenchError
    raise kind(
        f"{one_line(str(path), 1000)} lacks the column {', '.join(missing)}. "
        "Give a CSV that `skillbench score` wrote."
    )


def _names(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]
