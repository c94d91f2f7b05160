"""Refuse a model that can't fit in memory, before the system kills the run or slows to a crawl."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from skillbench.cpus import cgroup_folders
from skillbench.errors import SkillbenchError
from skillbench.models.pinning import Model
from skillbench.storage import MB
from skillbench.text import gigabytes

WORKING_BYTES = 100 * MB  # the least that a batch and its logits take
MIN_CONTEXT = 2048  # the smallest that is worth suggesting

# A cgroup's files: its limit, its use, and the lines of `memory.stat` that the kernel can reclaim.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_(?:in)?active_file")
_V2 = ("memory.max", "memory.current", "(?:in)?active_file|slab_reclaimable")


def needed_bytes(model: Model) -> int:
    """Of main memory. A GPU refuses by itself what it can't hold."""
    if not model.backend.startswith("cpu"):
        return 0
    context = model.pin.settings.context * model.bytes_per_token
    return model.file_bytes + context + WORKING_BYTES


def fits(model: Model) -> bool:
    return needed_bytes(model) <= available_bytes()


def require_memory(model: Model) -> None:
    needed, available = needed_bytes(model), available_bytes()
    if needed <= available:
        return
    context, remedy = model.pin.settings.context, "pin a smaller model"
    for smaller in (2**power for power in range(context.bit_length())):
        saved = (context - smaller) * model.bytes_per_token
        if smaller >= MIN_CONTEXT and needed - saved <= available:
            remedy = f"pass --context {smaller}"
    raise SkillbenchError(
        f"{model.name} needs {gigabytes(needed)} of memory with a context of {context}, and "
        f"{gigabytes(available)} is available. Free some, or {remedy}."
    )


def available_bytes(root: Path = Path("/")) -> int:
    """What this process could still get. `root` holds `proc` and `sys`.

    Cached files count, and so does what other programs could move to swap.
    """
    machine = psutil.virtual_memory()
    room = min(machine.total, machine.available + psutil.swap_memory().free)
    return max(0, min([room, *_room_in_cgroups(root)]))


def _room_in_cgroups(root: Path) -> Iterator[int]:
    """What is left under the limit of this process's cgroup, and of each of its parents."""
    for folder, is_v1 in cgroup_folders(root, "memory"):
        limit, usage, reclaimable = _V1 if is_v1 else _V2
        with suppress(OSError, ValueError):  # no such file, or a limit of "max"
            most, used = (int((folder / file).read_text()) for file in (limit, usage))
            stat = (folder / "memory.stat").read_text()
            cached = sum(map(int, re.findall(rf"(?m)^(?:{reclaimable}) (\d+)", stat)))
            yield most - used + cached
