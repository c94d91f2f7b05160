"""A model on a loopback port, for harnesses that are not ours."""
