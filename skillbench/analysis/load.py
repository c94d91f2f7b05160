"""`load`: the CSVs of runs as one table, even if a spreadsheet has saved them again."""

import csv
import logging
import math
import operator
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO, get_args

import pandas as pd

from skillbench.analysis.identity import hashes_of, number_in, with_ids_of
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.results import COLUMNS
from skillbench.storage import MB, open_text
from skillbench.tasks.trace import Outcome
from skillbench.text import StrPath, count, listed, one_line

log = logging.getLogger(__name__)

MAX_BYTES = 512 * MB
MAX_TITLE_ROWS = 20
MAX_COLUMNS = 500

REQUIRED = ("task_id", "arm", "repeat", "outcome", "score")
GRADED = ("passed", "failed", "limit")  # the outcomes that have a score

_TOKEN_COUNTS = {"prompt_tokens", "output_tokens", "context", "max_tokens", "thinking_tokens"}
_TOKEN_COUNTS |= {"cached_tokens", "judge_prompt_tokens", "judge_output_tokens"}
_INTEGERS = _TOKEN_COUNTS | {"repeat", "targets", "targets_passed"}
_NUMBERS = _INTEGERS | {"score", "seconds", "grade_seconds", "temperature", "fix_bits"}
_NUMBERS |= {"cost", "judge_cost"}
_NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "-")
# As spreadsheets write them, in each language that translates them.
_TRUE = """true 1 yes wahr vrai verdadero vero waar verdadeiro sand sant sann tosi prawda pravda
    igaz doğru истина істина αληθες"""
_FALSE = """false 0 no falsch faux falso onwaar falsk falskt usann epätosi fałsz nepravda
    hamis yanliş ложь хибність ψευδες"""
_BOOLEANS = dict.fromkeys(_TRUE.split(), "true") | dict.fromkeys(_FALSE.split(), "false")
_THOUSANDS = re.compile(
    r"[1-9]\d{0,2}(?P<mark>[.,'\u2019])\d{3}(\1\d{3})*(?P<decimals>(?!\1)[.,]\d+)?"
)
# The names of runs that are not of the whole suite, and so would distort an arm's score.
_SIDE_RUN = re.compile(r"\d{8}T\d{6}Z-(smoke(-\d+)?|triggers-.*|confirm(-\d+)?)")

Source = Sequence[StrPath] | StrPath | pd.DataFrame


class NotARun(SkillbenchError):
    """A CSV of something else altogether."""


@explained()
def load(csvs: Sequence[StrPath] | StrPath = "results") -> pd.DataFrame:
    """One row for each trial in these CSVs or folders, with all our columns, `run` and `file`.

    Text stays text, and is empty where a file lacks it. Smoke, trigger and confirming runs are
    left out, unless there is nothing else. Each run keeps its cached and regraded rows, so to count
    a trial once across runs, leave out the rows that are `superseded`.
    """
    given = [Path(name) for name in listed(csvs)]
    runs, unreadable = {}, []
    for path in _csvs_in(given):
        try:
            runs[path] = load_trials(path)
        except SkillbenchError as error:
            if path in given:
                raise
            if isinstance(error, NotARun):
                log.warning("%s is not a run, and is left out.", path)
            else:
                unreadable.append(error)
    empty = [path for path, trials in runs.items() if trials.empty]
    if len(empty) == len(runs):
        if unreadable:
            raise unreadable[0]
        raise SkillbenchError(
            f"{(empty or given)[0]} holds no trials. `skillbench score --resume` finishes a run."
        )
    for problem in unreadable:
        log.warning("Leaving out a run that can't be read. %s", problem)
    for path in empty:
        log.warning("%s holds no trials.", path)
    table = pd.concat(
        _with_same_ids([run for run in runs.values() if not run.empty]), ignore_index=True
    )
    return table.assign(superseded=superseded(table))


def _with_same_ids(runs: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """A task has the id that it first had, even if a spreadsheet changed that in some file."""
    known: dict[str, str] = {}
    mended = []
    for run in runs:
        mended.append(with_ids_of(known, run))
        known |= hashes_of(mended[-1])
    return mended


def trials_of(source: Source) -> pd.DataFrame:
    """Load `source`, or if it is a table already, check that it came from `load`."""
    if not isinstance(source, pd.DataFrame):
        return load(source)
    if missing := [name for name in (*COLUMNS, "run", "file") if name not in source]:
        raise SkillbenchError(f"The table lacks `{missing[0]}`. Give rows of `skillbench.load()`.")
    if source.empty:
        raise SkillbenchError("The table holds no trials.")
    return source.reset_index(drop=True)


def load_one_run(path: Path) -> pd.DataFrame:
    trials = load_trials(path)
    if trials["run"].nunique() > 1:
        raise SkillbenchError(f"{path} holds several runs, by its `run_id`. Give just one.")
    return trials


def load_trials(path: Path) -> pd.DataFrame:
    """One file's trials, indexed from 0."""
    trials = _read_table(path)
    trials["score"] = trials["score"].where(trials["outcome"].isin(GRADED))
    _check_trials(trials, path)
    trials = trials.reset_index(drop=True)
    run = trials["run_id"].where(trials["run_id"] != "", path.stem)
    return trials.assign(
        repeat=trials["repeat"].astype(int),
        started_at=_read_times(trials["started_at"], run),
        run=run,
        file=pd.Series(str(path), trials.index, object),
    )


def or_none(value: Any) -> float | None:
    """A missing number is NaN in a table, and None in a record."""
    return None if pd.isna(value) else float(value)


def trial_numbers(trials: pd.DataFrame) -> "pd.Series[int]":
    """A number for each row, which a trial shares with its cached and regraded copies.

    The originals come first, and then the copies in the order of their runs.
    """
    rows = trials.sort_values(["cached", "run"], kind="stable")
    arm = ["model", "agent", "skills"]  # two arms may share a trial, and then each counts it
    # If `trial_id` was removed, a `cached` row is taken for a copy of the rows that look like it.
    looks = ["task_id", "repeat", "seed", "started_at", "output_sha256"]
    alike = rows.groupby(arm + looks, dropna=False)
    unique = -1 - pd.Series(range(len(rows)), rows.index)
    inferred_id = alike.ngroup().where(alike["cached"].transform("any"), unique)
    keys = rows[[*arm, "trial_id"]].assign(
        inferred_id=inferred_id.where(rows["trial_id"] == "", 0),
        is_ungraded=rows["outcome"] == "ungraded",
    )
    return keys.groupby(list(keys)).ngroup()


def superseded(trials: pd.DataFrame) -> "pd.Series[bool]":
    """True for all but one row of each trial: its latest that is not an error, if it has one."""
    numbers = trial_numbers(trials)
    is_verdict = (trials["outcome"] != "error").reindex(numbers.index)
    errors_first = numbers[is_verdict.sort_values(kind="stable").index]
    return errors_first.duplicated(keep="last").reindex(trials.index)


def _csvs_in(given: list[Path]) -> list[Path]:
    """Each CSV once, and without the side runs if there is any other."""
    found: dict[Path, Path] = {}
    for path in given:
        files = sorted(path.glob("[!.~]*.[cC][sS][vV]")) if path.is_dir() else [path]
        if not files:
            raise SkillbenchError(f"There is no CSV in {path}. `skillbench score` writes them.")
        found |= {file.resolve(): file for file in files}
    if not found:
        raise SkillbenchError("Name at least one CSV, or a folder of them.")
    main = [path for path in found.values() if not _SIDE_RUN.fullmatch(path.stem)]
    if 0 < len(main) < len(found):
        left_out = count(len(found) - len(main), "CSV")
        log.info("Leaving out %s of smoke, triggers or gate --confirm.", left_out)
    return main or list(found.values())


def _check_trials(trials: pd.DataFrame, path: Path) -> None:
    outcome, score = trials["outcome"], trials["score"]
    is_number = trials["task_id"].map(cache(number_in)).notna()
    trial = ["run_id", "task_id", "arm", "repeat"]
    problems = {
        "the score is not a number from 0 to 100": outcome.isin(GRADED) & ~score.between(0, 100),
        "a pass scores 1 or less, but scores go from 0 to 100": (
            (outcome == "passed") & (score.max() <= 1)
        ),
        "this task, arm and repeat is there twice, perhaps because a spreadsheet made two ids into "
        "one number; import `task_id` as text": is_number & trials.duplicated(trial),
        "this task, arm and repeat is there twice; keep one of them": trials.duplicated(trial),
    }
    for problem, rows in problems.items():
        if rows.any():
            raise SkillbenchError(f"{path}, line {rows.idxmax()}: {problem}.")


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def _read_table(path: Path) -> pd.DataFrame:
    """All of `COLUMNS`, indexed by line number. `pandas.read_csv` can't name a bad cell's line."""
    with open_text(path, MAX_BYTES) as file:
        header = _find_header(file, path)
        present = [name for name in COLUMNS if name in header.names]
        pick = operator.itemgetter(*map(header.names.index, present))
        # Most cells repeat, so the caches save both time and memory.
        readers = [cache(partial(_read_cell, name)) for name in present]
        rows = {}
        for line, cells in _split_lines(file, path, header):
            try:
                rows[line] = tuple(map(operator.call, readers, pick(cells)))
            except ValueError as error:
                raise SkillbenchError(f"{path}, line {line}: {error}.") from error
    table = pd.DataFrame(rows.values(), list(rows), present, object)
    table = table.assign(**{name: _read_cell(name, "") for name in COLUMNS if name not in present})
    types = dict.fromkeys(COLUMNS, "object") | dict.fromkeys(_NUMBERS, "float") | {"cached": "bool"}
    return table[list(COLUMNS)].astype(types)


def _find_header(file: TextIO, path: Path) -> _Header:
    """The first line that some separator splits into the required columns."""
    missing = list(REQUIRED)  # from the line that came closest
    for number, line in enumerate(islice(file, MAX_TITLE_ROWS), start=1):
        for separator in ",;\t|":
            names = _column_names(next(csv.reader([line[:100_000]], delimiter=separator), []))
            missing = min(missing, [name for name in REQUIRED if name not in names], key=len)
            if missing:
                continue
            if len(names) > MAX_COLUMNS:
                raise SkillbenchError(f"{path} has over {MAX_COLUMNS} columns. Remove some.")
            if twice := [name for name in COLUMNS if names.count(name) > 1]:
                raise SkillbenchError(f"{path} has two `{twice[0]}` columns. Remove one.")
            return _Header(number, separator, names)
    error = NotARun if {"task_id", "arm"} <= set(missing) else SkillbenchError
    raise error(
        f"{one_line(str(path), 1000)} lacks the column {', '.join(missing)}. "
        "Give a CSV that `skillbench score` wrote."
    )


def _column_names(cells: list[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]


def _split_lines(file: TextIO, path: Path, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells. A spreadsheet may have dropped its last empty ones."""
    last_line = ""
    lines = ((last_line := line) for line in file)
    reader = csv.reader(lines, delimiter=header.separator, strict=True)
    width, last_required = len(header.names), max(map(header.names.index, REQUIRED))
    try:
        for cells in reader:
            # Where two files were joined, the header comes again.
            if header.names[last_required] in cells and _column_names(cells) == header.names:
                continue
            if not any(map(str.strip, cells)):
                continue
            is_cut_off = len(cells) < width and not last_line.endswith("\n")
            if is_cut_off or len(cells) <= last_required or any(cells[width:]):
                raise csv.Error(f"{len(cells)} cells, where the header has {width}")
            yield header.line + reader.line_num, cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise SkillbenchError(
            f"{path}, line {header.line + reader.line_num}: {error}. Mend or remove that line."
        ) from error


def _read_cell(column: str, cell: str) -> str | float | bool:
    """Raises `ValueError` for a cell that the column can't hold."""
    text = " ".join(cell.split()).removeprefix("'")  # the apostrophe keeps it from being a formula
    if not text and column in ("task_id", "arm", "repeat"):
        raise ValueError(f"{column} must be filled in")
    if column in _NUMBERS:
        return _read_number(column, text)
    if column in ("cached", "pinned"):
        if text and text.lower() not in _BOOLEANS:
            raise ValueError(f"{column} is {one_line(cell, 40)!r}; write it as true or false")
        text = _BOOLEANS.get(text.lower(), "")
        return text == "true" if column == "cached" else text
    if column == "outcome":
        text, outcomes = text.lower(), get_args(Outcome)
        if text not in outcomes:
            raise ValueError(f"the outcome {text[:40]!r} is not one of {', '.join(outcomes)}")
    return text


def _read_number(column: str, cell: str) -> float:
    text = cell.replace(" ", "")
    if text.lower() in _NO_NUMBER and column != "repeat":
        return math.nan
    # `1,234` is over a thousand in a column of integers. Elsewhere a lone mark is a decimal point.
    match = _THOUSANDS.fullmatch(text)
    if match and (column in _INTEGERS or match["decimals"] or text.count(match["mark"]) > 1):
        text = text.replace(match["mark"], "")
    with suppress(ValueError):
        value = float(text.replace(",", "."))
        if 0 <= value < 1e15 and (column != "repeat" or value.is_integer()):
            return value
    raise ValueError(f"{column} is {one_line(cell, 40)!r}; write it as a plain number, 0 or more")


def _read_times(cells: "pd.Series[str]", runs: "pd.Series[str]") -> "pd.Series[pd.Timestamp]":
    """Times in UTC. For a cell that is not in ISO form, the time in the run's name comes first."""
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    unread = times.isna()
    if unread.any():
        others = list(map(cache(_other_time), cells[unread], runs[unread]))
        times = times.dt.as_unit("us")
        times[unread] = pd.to_datetime(pd.Series(others, cells.index[unread]), utc=True)
    return times


def _other_time(cell: str, run: str) -> datetime | None:
    """None for a date such as 01/02/2026, which could be in either month."""
    if re.match(r"\d{8}T\d{6}Z", run):
        with suppress(ValueError):
            return datetime.fromisoformat(run[:16])
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        time = pd.to_datetime(cell, utc=True)
        starts_with_year = re.match(r"\d{4}\D", cell)
        if pd.notna(time) and (
            starts_with_year or time == pd.to_datetime(cell, dayfirst=True, utc=True)
        ):
            return time.floor("s").to_pydatetime()
    return None
