"""From the faults that `miners/mutate` proposes to validated tasks.

`queue.py` decides which functions to try, and saves what comes of them. For each, `planting.py`
tries faults against the tests that `nearby.py` chooses, and `statement.py` writes the task.
"""
