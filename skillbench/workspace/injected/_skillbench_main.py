"""`python -m pytest`, with a quicker start and end."""

import gc
import runpy
from importlib import import_module

# Pytest's own objects live until the end, so freeze them, and spare the garbage collector from
# walking them again and again.
gc.disable()
import_module("_skillbench_bytecode")
import_module("pytest")
getattr(gc, "freeze", gc.collect)()
gc.enable()
runpy.run_module("pytest", run_name="__main__", alter_sys=True)
