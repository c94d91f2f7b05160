"""Modules that are copied into the sandbox and run on a task's Python.

They keep to old syntax and import nothing from skillbench.
"""

from functools import cache
from pathlib import Path

from miners.tree import Blob, Tree


@cache
def modules() -> Tree:
    paths = Path(__file__).parent.glob("_skillbench_*.py")
    return {path.name: Blob.of(path.read_bytes()) for path in paths}
