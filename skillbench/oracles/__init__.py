"""Oracles: checks of a finished trial."""
