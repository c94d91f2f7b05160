"""Time some processes' work as if the machine had nothing else to do.

Every time limit reads this clock, so that a busy machine makes a run slower and changes no outcome.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from skillbench.cpus import usable_cpus

MIN_INTERVAL, MAX_INTERVAL = 0.1, 1.0  # seconds between looks, which grow with the time so far
MAX_SLOWDOWN = 50  # so that a limit still ends work that never gets a processor


class Stopwatch:
    """Counts the time in which a process and its descendants compute, or all of them sleep.

    Time spent waiting for a processor is left out. That is found by sampling, so call `read` often.
    It watches this process, apart from the thread that reads it. Without `own`, it watches only a
    process that is started later and given to `add`.
    """

    def __init__(self, own: bool = True) -> None:
        self._started = self._looked = time.monotonic()
        self._known = set(psutil.pids())  # so that each look need examine only new processes
        ours = [psutil.Process(), *psutil.Process().children(recursive=True)] if own else []
        self._members = {process.pid: process for process in ours}
        self._used, self._seconds = _processor_seconds(ours), 0.0
        self._cores, self._idle = usable_cpus(), psutil.cpu_times().idle

    def add(self, pid: int) -> None:
        self._members[pid] = psutil.Process(pid)

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._started

    def read(self) -> float:
        """The seconds so far. Since the last look, it assumes the same pace as before."""
        now, until_then = time.monotonic(), self._looked - self._started
        interval = now - self._looked
        is_due = interval >= min(max(MIN_INTERVAL, until_then / 10), MAX_INTERVAL)
        if not (is_due and (family := self._family())):
            return self._seconds + interval * (self._seconds / until_then if until_then else 1)
        earlier, self._used = self._used, _processor_seconds(family)
        used = max(0.0, self._used - earlier)
        ready = self._ready(family, interval, used)
        counted = used / min(ready, self._cores) if ready else used + interval
        counted = max(counted, interval / MAX_SLOWDOWN)
        self._seconds, self._looked = min(self._seconds + counted, now - self._started), now
        return self._seconds

    def _family(self) -> list[psutil.Process]:
        alive = set(psutil.pids())
        parents: dict[psutil.Process, int] = {}
        for pid in alive - self._known:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                parents[process] = process.ppid()
        while children := [child for child, parent in parents.items() if parent in self._members]:
            for child in children:
                self._members[child.pid] = child
                del parents[child]
        self._known = alive
        self._members = {pid: each for pid, each in self._members.items() if pid in alive}
        return list(self._members.values())

    def _ready(self, family: list[psutil.Process], interval: float, used: float) -> int:
        """How many of their threads have a processor, or wait for one."""
        if sys.platform == "linux":
            return sum(_ready_threads(process.pid) for process in family)
        # macOS doesn't show that. Nobody waits while half a core is idle, and a sleeper uses none.
        earlier, self._idle = self._idle, psutil.cpu_times().idle
        return int(self._idle - earlier < interval / 2 and used > interval / MAX_SLOWDOWN)


def _processor_seconds(family: list[psutil.Process]) -> float:
    total = 0.0
    for process in family:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])  # with that of its children that have ended
    return total


def _ready_threads(pid: int) -> int:
    """Those that wait for a disk are among them, since other work slows that too."""
    ready, folder = 0, Path(f"/proc/{pid}/task")
    with suppress(OSError):
        for name in set(os.listdir(folder)) - {str(threading.get_native_id())}:
            with suppress(OSError):
                state = (folder / name / "stat").read_bytes().rpartition(b") ")[2][:1]
                ready += state in (b"R", b"D")
    return ready
