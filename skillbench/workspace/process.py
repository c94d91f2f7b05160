"""Run one command under limits, and leave no process behind."""

import os
import select
import signal
import subprocess
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Literal

import psutil

from skillbench.stopwatch import Stopwatch

KEPT_BYTES = 64 * 1024  # from each end of the output
_MARKER = "SKILLBENCH_JOB"  # a variable that a command's descendants inherit, to find them by

Limit = Literal["time", "output"]


@dataclass(frozen=True)
class Finished:
    """How a command ended. `output` is its stdout and stderr together."""

    exit_code: int
    output: str
    seconds: float  # that it would have taken on an idle machine
    limit: Limit | None  # the limit that stopped it, if one did
    waited: float = 0.0  # the further seconds that it took, waiting for a processor


class _Output:
    """Keeps the start and the end of a stream, and counts its bytes."""

    def __init__(self) -> None:
        self.head = self.tail = b""
        self.total = 0

    def add(self, chunk: bytes) -> None:
        room = KEPT_BYTES - len(self.head)
        self.head += chunk[:room]
        self.tail = (self.tail + chunk[room:])[-KEPT_BYTES:]
        self.total += len(chunk)

    def text(self) -> str:
        cut = self.total - len(self.head) - len(self.tail)
        gap = f"\n[{cut:,} bytes left out]\n".encode() if cut else b""
        return (self.head + gap + self.tail).decode("utf-8", "replace")


def run(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    output_limit: int,
    cancelled: Event,
    contained: bool,
    inherit: Sequence[int] = (),
    until: Event | None = None,
    is_served: bool = False,
    excused: Callable[[], float] = float,
) -> Finished:
    """Run `argv`, and then kill its process group.

    Setting `until` ends it quietly, and setting `cancelled` raises `KeyboardInterrupt`. Unless it
    is `contained`, descendants that left the group are found and killed too. `inherit` lists file
    descriptors to pass on. If it `is_served` by us or a child of ours, that work is timed with it.
    `excused` gives the seconds so far that don't count toward `timeout`.
    """
    token = uuid.uuid4().hex
    stopwatch, output = Stopwatch(own=is_served), _Output()
    limit: Limit | None = None
    with subprocess.Popen(
        argv,
        cwd=cwd,
        env=env if contained else {**env, _MARKER: token},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        pass_fds=inherit,
    ) as process:
        assert process.stdout is not None
        try:
            stopwatch.add(process.pid)
            while limit is None and not (until and until.is_set()):
                exited = process.poll() is not None
                chunk = _read(process.stdout.fileno(), wait=0 if exited else 0.05)
                output.add(chunk or b"")
                if cancelled.is_set():
                    raise KeyboardInterrupt
                if exited and not chunk:  # a child may hold the pipe open, so don't wait for EOF
                    break
                if chunk == b"":  # it closed its output, but is still running
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.05)
                if output.total > output_limit:
                    limit = "output"
                elif stopwatch.read() - excused() > timeout:
                    limit = "time"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            if not contained:
                _kill_marked(token)
    seconds = stopwatch.read()
    waited = stopwatch.wall_seconds - seconds
    return Finished(process.returncode, output.text(), seconds, limit, waited)


def _read(pipe: int, wait: float) -> bytes | None:
    """The next chunk: empty at the end of the stream, None if nothing came in time."""
    return os.read(pipe, 65536) if select.select([pipe], [], [], wait)[0] else None


def _kill_marked(token: str) -> None:
    """End descendants that left the process group. They still carry the job's marker."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(_MARKER) == token:
                process.kill()
