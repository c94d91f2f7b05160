"""Cached and regraded rows are copies of a trial, and no new evidence."""

import pandas as pd

# Two arms with the same contents may share a trial, and each of them counts it.
_ARM = ["model", "agent", "skills"]
_WITHOUT_ID = ["task_id", "repeat", "seed", "started_at", "output_sha256"]


def trial_numbers(trials: pd.DataFrame) -> "pd.Series[int]":
    """The same for a trial and its copies, and in order: the original, then each copy by its run.

    Where `trial_id` was removed, a row that says it is `cached` is matched by its other cells.
    """
    rows = trials.sort_values(["cached", "run"], kind="stable")
    alike = rows.groupby([*_ARM, *_WITHOUT_ID], dropna=False)
    has_copy = alike["cached"].transform("any")
    guess = alike.ngroup().where(has_copy, -1 - pd.Series(range(len(rows)), rows.index))
    keys = rows[_ARM].assign(
        trial_id=rows["trial_id"],
        guess=guess.where(rows["trial_id"] == "", 0),
        is_ungraded=rows["outcome"] == "ungraded",
    )
    return keys.groupby(list(keys)).ngroup()


def superseded(trials: pd.DataFrame) -> "pd.Series[bool]":
    """A trial counts once, by its latest verdict, which an error is not. These are the rest."""
    numbers = trial_numbers(trials)
    is_verdict = (trials["outcome"] != "error").reindex(numbers.index)
    errors_first = numbers[is_verdict.sort_values(kind="stable").index]
    return errors_first.duplicated(keep="last").reindex(trials.index)
