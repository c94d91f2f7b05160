"""A run: its arms, its trials and its files.

Start at `trial.run_trial`, which makes one row. `score.score_run` sets a run up, `queue.TrialQueue`
goes through its tasks within the budgets, and `local.LocalExecutor` calls `run_trial` for each
trial that the cache doesn't have. `jobs` does that for several trials at once.
"""
