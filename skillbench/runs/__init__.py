"""A run: its arms, its trials and its files.

Start at `trial.run_trial`, which makes one row. `score.score_run` goes through a run's tasks, and
`local.LocalExecutor` calls `run_trial` for each trial that the cache doesn't have.
"""
