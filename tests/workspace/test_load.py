"""A time limit counts only the time that the work would take on an idle machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from skillbench.config import Access

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it pins processes to one core")

WORK = "import time\nwhile time.process_time() < {}: pass"


@pytest.fixture
def run_beside_busy_loops(sandbox):
    """The command gets a sixth of one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    loops = [
        subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True)
        for _ in range(5)
    ]

    def run(*argv, timeout):
        with sandbox.scratch() as scratch:
            folders = [Path(sys.base_prefix)]
            return sandbox.run(argv, scratch, Access(), timeout=timeout, read=folders)

    yield run
    os.sched_setaffinity(0, cores)
    for loop in loops:
        loop.kill()
        loop.wait()


def test_a_busy_machine_does_not_make_work_time_out(run_beside_busy_loops):
    python = os.path.realpath(sys.executable)
    finished = run_beside_busy_loops(python, "-S", "-c", WORK.format(0.3), timeout=1)
    assert (finished.exit_code, finished.limit) == (0, None)


@pytest.mark.parametrize("script", ["sleep 60", "while :; do /bin/true; done"])
def test_a_hang_still_times_out(run_beside_busy_loops, script):
    assert run_beside_busy_loops("sh", "-c", script, timeout=0.15).limit == "time"
