"""Oracles: the checks that turn an attempt into a verdict.

A `Grader` (`base.py`) is made once for each task, and then grades every attempt at it.

    graders.py   picks a mined task's grader: `fix.py`, `mutant.py`, `reproduction.py`,
                 `review.py` or `refactor.py`. They share `edits.py` and `regressions.py`
    impact.py    says which tests an edit can't affect, so that `regressions.py` may leave them out
    written/     grades a hand-written task by the oracles that its file lists
    rules.py     applies the same oracles, as rules, to a trial of any task

To add a type of oracle for hand-written tasks:

1. In `tasks/oracles.py`, subclass `_BaseOracle` with a `type` of its own, and add the class to
   `WrittenOracle` and `ORACLES`.
2. Write a function that takes the record and a `Submission`, and returns `Check`s.
   `written/script.py` is a short example.
3. Add a line for it to the table in `WrittenGrader.__init__`, in `written/grader.py`, and a case
   to `RuleChecker._checks`.

To grade a new kind of mined task, write a `Grader` and add a case to `grader_for` in `graders.py`.
The kind also needs a name in `Kind` (`tasks/task.py`) and in `MINED_KINDS` (`cli/options.py`), and
a builder in `mining/kinds.py`.
"""
