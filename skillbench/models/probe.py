"""Learn what a GGUF holds and how this machine's engine will run it.

The engine is loaded in a child process, since a bad file or build aborts instead of raising.
"""

import json
import os
import platform
import re
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from skillbench.errors import SkillbenchError
from skillbench.storage import MB, Stored, cache_dir, digest, file_sha256
from skillbench.text import one_line

_CONTEXT = 256  # llama.cpp's smallest
_CHILD = f"""
import json, sys
import llama_cpp
from llama_cpp._internals import LlamaContext, LlamaModel
print("imported", flush=True)
llama_cpp.llama_backend_init()
loading = llama_cpp.llama_model_default_params()
loading.n_gpu_layers, loading.use_extra_bufts = 0, False  # so that the weights are only mapped
model = LlamaModel(path_model=sys.argv[1], params=loading)
running = llama_cpp.llama_context_default_params()
running.n_ctx, running.n_batch, running.n_ubatch, running.n_threads = {_CONTEXT}, 32, 32, 1
context = LlamaContext(model=model, params=running)
print(json.dumps(dict(
    engine="llama-cpp-python " + llama_cpp.__version__,
    gpu=bool(llama_cpp.llama_supports_gpu_offload()),
    system=llama_cpp.llama_print_system_info().decode(),
    trained_context=model.n_ctx_train(),
    chat_template=model.metadata().get("tokenizer.chat_template"),
)))
"""
_REBUILD = (
    "Build it for this machine: pip install --force-reinstall --no-cache-dir "
    "--no-binary llama-cpp-python llama-cpp-python"
)
_ARITHMETIC_FEATURES = re.compile(r"sse|avx|fma|f16c|amx|asimd|fphp|sve|sme|i8mm|bf16")
_ENGINE_VARIABLES = re.compile(r"GGML_|LLAMA_|\w+_VISIBLE_DEVICES$")


class ProbeResult(Stored):
    engine: str  # its name and version
    backend: str  # such as `cpu-x86_64` or `cuda`
    build: str  # see `_build_sha256`
    trained_context: int
    bytes_per_token: int  # of memory, for each token of context
    chat_template: str | None
    boot: str | None  # with a GPU, the result holds only until a restart, which may swap it


def probe(path: Path, sha256: str) -> ProbeResult:
    """The result is cached, so only the first run on these weights pays for a load."""
    cached = cache_dir() / "probes" / f"{digest(sha256, _installation_key(), _CHILD)[:32]}.json"
    with suppress(SkillbenchError, OSError):  # missing or damaged
        result = ProbeResult.read(cached)
        if result.boot in (None, _this_boot()):
            return result
    result = _load_in_child(path)
    with suppress(OSError):  # a read-only cache only costs time
        result.write(cached)
    return result


def engine_version() -> str:
    """Loads the engine's library, but no model."""
    code = "import llama_cpp; llama_cpp.llama_backend_init(); print(llama_cpp.__version__)"
    done = _python(code)
    if done.returncode != 0:
        raise _broken_engine(done)
    return f"llama-cpp-python {done.stdout.strip()}"


def _load_in_child(path: Path) -> ProbeResult:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise SkillbenchError(
                f"{path} is not a GGUF file. Download it again: a web page or a Git LFS pointer "
                "is often saved in a model's place."
            )
    done = _python(_CHILD, path)
    if done.returncode != 0:
        if "imported" not in done.stdout or done.returncode == -signal.SIGILL:
            raise _broken_engine(done)
        raise _broken_file(done, path)
    found = json.loads(done.stdout.splitlines()[-1])
    backend = f"cpu-{platform.machine()}"
    if found["gpu"]:
        names = re.findall(r"(\w+) : ", found["system"])
        backend = next((name.lower() for name in names if name not in ("CPU", "BLAS")), "gpu")
    gpus = re.findall(r"using device \S+ \((.*?)\) [(-]", done.stderr)
    # Only llama.cpp knows which layers of an architecture keep keys and values, and how many.
    caches = re.findall(r"KV buffer size = +([\d.]+) MiB", done.stderr)
    return ProbeResult(
        engine=found["engine"],
        backend=backend,
        build=_build_sha256(found["system"], gpus),
        trained_context=found["trained_context"],
        bytes_per_token=int(sum(map(float, caches)) * MB / _CONTEXT),
        chat_template=found["chat_template"],
        boot=_this_boot() if found["gpu"] else None,
    )


def _python(code: str, *arguments: Path) -> subprocess.CompletedProcess[str]:
    argv = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, errors="replace")


def _stderr_lines(done: subprocess.CompletedProcess[str]) -> list[str]:
    return done.stderr.strip().splitlines() or [f"exit code {done.returncode}"]


def _broken_engine(done: subprocess.CompletedProcess[str]) -> SkillbenchError:
    cause = one_line(_stderr_lines(done)[-1])
    return SkillbenchError(f"llama-cpp-python can't run ({cause}). {_REBUILD}")


def _broken_file(done: subprocess.CompletedProcess[str], path: Path) -> SkillbenchError:
    lines = _stderr_lines(done)
    errors = [line for line in lines if re.search(r"error|failed|invalid", line, re.IGNORECASE)]
    cause = one_line(errors[0] if errors else lines[-1])
    return SkillbenchError(
        f"The GGUF {path} can't be loaded ({cause}). If it is damaged or cut short, download it "
        "again; if it is new, upgrade llama-cpp-python."
    )


def _build_sha256(system_info: str, gpus: list[str]) -> str:
    """Covers what can change a logit apart from the pin, and so no path, host or thread count."""
    contents = sorted(set(map(file_sha256, _libraries())))
    switches = {name: value for name, value in _variables().items() if name.startswith("GGML_")}
    return digest(contents, _platform(), switches, system_info, gpus)


def _installation_key() -> str:
    """Needs no load, and changes whenever `_build_sha256` might, short of a swapped GPU."""
    files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in _libraries()]
    return digest(files, _platform(), _variables())


def _this_boot() -> str:
    return f"{platform.node()} {psutil.boot_time():.0f}"


def _libraries() -> list[Path]:
    spec = find_spec("llama_cpp")
    if spec is None or spec.origin is None:
        return []
    folder = Path(os.environ.get("LLAMA_CPP_LIB_PATH") or Path(spec.origin).with_name("lib"))
    return sorted(path for path in folder.glob("*") if path.is_file())


def _platform() -> list[object]:
    """The C library affects rounding, and picks its routines by the processor's features."""
    features: set[str] = set()
    with suppress(OSError):
        cpuinfo = Path("/proc/cpuinfo").read_text()
        for line in set(re.findall(r"(?m)^(?:flags|Features)\s*:(.*)", cpuinfo)):
            features.update(filter(_ARITHMETIC_FEATURES.search, line.split()))
    return [platform.machine(), platform.libc_ver(), platform.mac_ver()[0], sorted(features)]


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _ENGINE_VARIABLES.match(name)}
