"""How much of the machine this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from skillbench.errors import SkillbenchError

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cpus() -> int:
    """Physical cores, held to the affinity mask and the container's quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return max(1, min([*limits, *_quotas()]))


def _quotas() -> Iterator[int]:
    """Of this process's cgroup and each above it. Rounded down: a throttled thread stalls all."""
    lines = []
    with suppress(OSError):
        lines = MEMBERSHIP.read_text(errors="surrogateescape").splitlines()
    for _, controllers, name in (line.split(":", 2) for line in lines if line.count(":") > 1):
        if not controllers:  # version 2
            mount, files = CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):  # in a container, only the last may exist
            with suppress(OSError, ValueError):  # no such file, or a quota of "max"
                text = " ".join((mount / folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    yield quota // period


def model_threads() -> int:
    """The engine's threads wait on each other, so on busy cores fewer are many times faster."""
    if not (chosen := os.environ.get("SKILLBENCH_THREADS")):
        return usable_cpus()
    if not (chosen.isdecimal() and len(chosen) < 5 and int(chosen)):
        raise SkillbenchError(f"SKILLBENCH_THREADS is {chosen!r}. Make it a number from 1.")
    return min(int(chosen), usable_cpus())
