"""Grading of hand-written tasks.

`grader.py` runs a task's oracles and weighs their checks. Each type of oracle has a module:
`tests.py`, `artifact.py`, `script.py` and `judge.py`. `artifact.py` leaves the diff to
`changes.py`, the calls to `calls.py` and `commands.py`, and globs to `paths.py`. `evidence.py`
chooses what a judge is shown, and `calibration.py` tests a judge.
"""
