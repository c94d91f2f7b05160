"""Test runners. Each one writes a shell script, and reads the report that the script leaves.

To add one:

1. Write a module here with the functions of a `base.Runner`. `pytest.py` is the shortest example.
2. Add its name to `RunnerName` in `environments/spec.py`, so that a task may record it.
3. Give it a line in `RUNNERS` in `registry.py`. Its `pattern` lets `--test-cmd` choose it. To
   have it chosen with no command, teach `_from_manifests` there to recognise its projects.

A tool that can write JUnit XML needs no runner of its own: `junit.py` reads that. `java.py`
builds on it.
"""
