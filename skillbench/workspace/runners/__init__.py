"""Test runners. Each module writes a command line, and reads the report that it leaves."""
