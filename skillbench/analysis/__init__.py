"""Reads CSVs and runs nothing."""
