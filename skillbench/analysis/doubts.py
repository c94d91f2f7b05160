"""The trials whose score can't be taken at face value. Each function marks rows of trials."""

import pandas as pd

from skillbench.runs.options import CONTROLS
from skillbench.tasks.trace import SUSPECT

_VOID = ("stale task", "task changed")


def is_error(trials: pd.DataFrame) -> "pd.Series[bool]":
    return trials["outcome"] == "error"


def is_void(trials: pd.DataFrame) -> "pd.Series[bool]":
    """Of a task that can't be graded at all, so that there is no score to miss."""
    cannot_grade = is_error(trials) & trials["failure_mode"].isin(_VOID)
    return cannot_grade.groupby(trials["task_id"]).transform("all")


def is_guessed(trials: pd.DataFrame) -> "pd.Series[bool]":
    """Scored by a judge that does no better than chance.

    No judge is needed to know that a control's work is right or wrong, or that work which was cut
    short with no points has none.
    """
    is_cut_short = (trials["outcome"] == "limit") & (trials["score"] == 0)
    is_known = is_cut_short | trials["agent"].isin(CONTROLS)
    return (trials["judge_check"] == "chance") & trials["score"].notna() & ~is_known


def is_suspect(trials: pd.DataFrame) -> "pd.Series[bool]":
    """A pass that seems to game the tests."""
    is_marked = trials["detail"].str.lower().str.startswith(SUSPECT.strip())
    return (trials["outcome"] == "passed") & is_marked


def is_partly_tested(trials: pd.DataFrame) -> "pd.Series[bool]":
    """A pass that faced only some of the tests that its edit could break."""
    return (trials["outcome"] == "passed") & (trials["regression_scope"] == "related")
