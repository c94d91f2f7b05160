"""From commits to validated tasks.

`triage` chooses the commits and asks a miner for each one's change, without running a test. `queue`
hands those to `commit.tasks_from_commit`, which is the place to start reading.
"""
