"""The four oracles of a hand-written task, and the score that they add up to."""
