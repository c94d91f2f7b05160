"""The gate: `baseline` records a good run, `check` holds a later one to it, and `outputs` writes
the `result` out. `check` leaves rules and skills' pickup to `behaviour`.
"""
