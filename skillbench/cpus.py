"""How many cores this process may use, and how many threads a model gets."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from skillbench.errors import SkillbenchError


def usable_cpus(root: Path = Path("/")) -> int:
    """Physical cores, held to the affinity mask and the container's quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1, *cgroup_quotas(root)]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return max(1, min(limits))


def cgroup_quotas(root: Path) -> list[int]:
    """The CPU quotas in whole cores, rounded down, since a throttled thread stalls the rest."""
    quotas = []
    for folder, is_v1 in cgroup_folders(root, "cpu"):
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_v1 else ["cpu.max"]
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            if quota > 0 and period > 0:
                quotas.append(quota // period)
    return quotas


def cgroup_folders(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """Those of this process's cgroup and its parents, each with whether it is of version 1.

    `root` holds `proc` and `sys`. In a container, only the last folder may exist.
    """
    try:
        membership = (root / "proc/self/cgroup").read_text(errors="surrogateescape")
    except OSError:
        return
    for controllers, name in re.findall(r"(?m)^\d+:([^:\n]*):/*(.*)", membership):
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            for folder in (Path(name), *Path(name).parents):
                yield mount / folder, bool(controllers)


def model_threads() -> int:
    """Never more than the cores: the engine's threads wait on each other, so extras slow it."""
    chosen = os.environ.get("SKILLBENCH_THREADS")
    if not chosen:
        return usable_cpus()
    if not (chosen.isdecimal() and len(chosen) < 5 and int(chosen) > 0):
        raise SkillbenchError(f"SKILLBENCH_THREADS is {chosen!r}. Make it a number from 1.")
    return min(int(chosen), usable_cpus())
