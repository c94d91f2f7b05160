"""A run: its plan, its trials, its budget and its files."""
