"""Files that are copied into the sandbox, and run there on a task's own Python or Node.

The Python ones keep to old syntax, and import nothing from skillbench.
"""

from functools import cache
from pathlib import Path


@cache
def source(name: str) -> bytes:
    return Path(__file__).with_name(name).read_bytes()
