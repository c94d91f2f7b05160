"""`python -m pytest`, with a quicker start and end."""

import gc
import runpy
from importlib import import_module

# Pytest's own objects live to the end. Left in the collector's sight, they would be walked again
# and again, and five more times at exit.
gc.disable()
import_module("_skillbench_bytecode")
import_module("pytest")
getattr(gc, "freeze", gc.collect)()
gc.enable()
runpy.run_module("pytest", run_name="__main__", alter_sys=True)
