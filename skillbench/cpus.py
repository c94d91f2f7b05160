"""How much of the machine this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

from skillbench.errors import SkillbenchError


def usable_cpus() -> int:
    """Physical cores, held to the affinity mask and the container's quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):  # no cgroup v2, or a quota of "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return max(1, min(limits))


def model_threads() -> int:
    """The engine's threads wait on each other, so on busy cores fewer are many times faster."""
    if not (chosen := os.environ.get("SKILLBENCH_THREADS")):
        return usable_cpus()
    if not (chosen.isdecimal() and len(chosen) < 5 and int(chosen)):
        raise SkillbenchError(f"SKILLBENCH_THREADS is {chosen!r}. Make it a number from 1.")
    return min(int(chosen), usable_cpus())
