"""Where a task's code runs: a tree on disk, an environment, a sandbox and a test runner.

Start at `testbed.Testbed`, which puts the four together and returns a `report.Report`.
`coverage.py` says which tests run each function.
To add a test runner, see `runners`. To add a language, see `environments`.
"""
