"""Notice a GPU that the engine was not compiled to use."""

import logging
import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from skillbench.models.installer import reinstall_command
from skillbench.text import one_line

log = logging.getLogger(__name__)

_AMD_DEVICE = Path("/dev/kfd")
_ASK_THE_ENGINE = "import llama_cpp; print(llama_cpp.llama_supports_gpu_offload())"
_NEEDS = {"cuda": ", which needs the CUDA toolkit"}


def unused_gpu() -> str | None:
    """What to tell the user, if this machine has a GPU and the engine can't see it."""
    found = _find_gpu()
    if not found or _output(sys.executable, "-P", "-c", _ASK_THE_ENGINE).strip() != "False":
        return None
    name, backend = found
    return (
        f"The model runs on the CPU, although this machine has {name}. Compile the engine for "
        f"it{_NEEDS.get(backend, '')}: {reinstall_command(backend)}"
    )


@cache
def warn_of_unused_gpu() -> None:
    """Once in a process."""
    if notice := unused_gpu():
        log.warning("%s", notice)


def _find_gpu() -> tuple[str, str] | None:
    """Its name, and the back end that runs on it. One that the user has hidden doesn't count."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return "Apple's GPU", "metal"
    if _is_visible("CUDA") and (
        listed := re.match(r"GPU \d+: ([^(]+)", _output("nvidia-smi", "-L"))
    ):
        return f"a GPU ({one_line(listed[1])})", "cuda"
    # The graphics inside AMD's processors have the device too, so ROCm must also be installed.
    if _is_visible("HIP") and _AMD_DEVICE.exists() and shutil.which("hipconfig"):
        return "an AMD GPU", "rocm"
    return None


def _is_visible(runtime: str) -> bool:
    return os.environ.get(f"{runtime}_VISIBLE_DEVICES") not in ("", "-1")


def _output(*argv: str) -> str:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
