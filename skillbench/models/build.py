"""What tells this machine's engine from another's, found without loading it."""

import os
import platform
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from skillbench.storage import digest, file_sha256

_ARITHMETIC = re.compile(r"sse|avx|fma|f16c|amx|asimd|fphp|sve|sme|i8mm|bf16")
_VARIABLES = re.compile(r"GGML_|LLAMA_|\w+_VISIBLE_DEVICES$")


def installation() -> str:
    """Quick to compute, and changes whenever `build` might, short of a swapped GPU."""
    files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in _libraries()]
    return digest(files, _platform(), _variables())


def build(system_info: str, gpus: list[str]) -> str:
    """Covers what can change a logit apart from the pin, and so no path, host or thread count."""
    contents = sorted(set(map(file_sha256, _libraries())))
    switches = {name: value for name, value in _variables().items() if name.startswith("GGML_")}
    return digest(contents, _platform(), switches, system_info, gpus)


def _libraries() -> list[Path]:
    spec = find_spec("llama_cpp")
    if spec is None or spec.origin is None:
        return []
    folder = Path(os.environ.get("LLAMA_CPP_LIB_PATH") or Path(spec.origin).with_name("lib"))
    return sorted(path for path in folder.glob("*") if path.is_file())


def _platform() -> list[object]:
    """The C library has a say in rounding, and picks its routines by the processor's features."""
    features: set[str] = set()
    with suppress(OSError):
        described = Path("/proc/cpuinfo").read_text()
        for line in set(re.findall(r"(?m)^(?:flags|Features)\s*:(.*)", described)):
            features.update(filter(_ARITHMETIC.search, line.split()))
    return [platform.machine(), platform.libc_ver(), platform.mac_ver()[0], sorted(features)]


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _VARIABLES.match(name)}
