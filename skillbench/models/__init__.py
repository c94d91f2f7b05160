"""Pins, downloads, conversion and the in-process engine."""
