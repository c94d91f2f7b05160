"""What the CSVs of runs show. Nothing here runs a trial.

`load` reads the rows, `arms` sorts them into arms and picks each one's base, and `metrics` compares
two sets of trials with the tests in `statistics`. `compare` and `gate` put those results in words.
"""
