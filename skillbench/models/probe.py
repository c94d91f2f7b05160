"""Try a GGUF in a child process: a bad file or a bad build can abort instead of raising."""

import json
import platform
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from skillbench.errors import SkillbenchError
from skillbench.models.build import build, installation
from skillbench.storage import Stored, cache_dir, digest
from skillbench.text import one_line

_CHILD = """
import json, sys
import llama_cpp
print("imported", flush=True)
model = llama_cpp.Llama(sys.argv[1], n_ctx=256, n_batch=32, n_threads=1, verbose=True)
architecture = model.metadata["general.architecture"]
print(json.dumps({
    "engine": "llama-cpp-python " + llama_cpp.__version__,
    "gpu": bool(llama_cpp.llama_supports_gpu_offload()),
    "system": llama_cpp.llama_print_system_info().decode(),
    "trained_context": int(model.metadata.get(architecture + ".context_length", 0)),
    "chat_template": model.metadata.get("tokenizer.chat_template"),
}))
"""
_REBUILD = (
    "Build it for this machine: pip install --force-reinstall --no-cache-dir "
    "--no-binary llama-cpp-python llama-cpp-python"
)


class Facts(Stored):
    engine: str
    backend: str  # such as `cpu-x86_64` or `cuda`
    build: str
    trained_context: int
    chat_template: str | None
    boot: str | None  # with a GPU, which may be another after a restart


def engine_version() -> str:
    """Loads the engine's library, but no model."""
    code = "import llama_cpp; llama_cpp.llama_backend_init(); print(llama_cpp.__version__)"
    done = _python(code)
    if done.returncode != 0:
        raise _unusable(done)
    return f"llama-cpp-python {done.stdout.strip()}"


def _python(code: str, *arguments: Path) -> subprocess.CompletedProcess[str]:
    argv = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, errors="replace")


def _complaints(done: subprocess.CompletedProcess[str]) -> list[str]:
    return done.stderr.strip().splitlines() or [f"exit code {done.returncode}"]


def _unusable(done: subprocess.CompletedProcess[str]) -> SkillbenchError:
    said = one_line(_complaints(done)[-1])
    return SkillbenchError(f"llama-cpp-python can't run ({said}). {_REBUILD}")


def probe(path: Path, sha256: str) -> Facts:
    """Remembered in the cache, so that only the first run on these weights pays for a load."""
    memo = cache_dir() / "probes" / f"{digest(sha256, installation(), _CHILD)[:32]}.json"
    with suppress(SkillbenchError, OSError):  # missing or damaged
        if (known := Facts.read(memo)).boot in (None, _boot()):
            return known
    facts = _try(path)
    with suppress(OSError):  # a read-only cache only costs time
        facts.write(memo)
    return facts


def _boot() -> str:
    return f"{platform.node()} {psutil.boot_time():.0f}"


def _try(path: Path) -> Facts:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise SkillbenchError(
                f"{path} is not a GGUF file. Download it again: a web page or a Git LFS pointer "
                "is often saved in a model's place."
            )
    done = _python(_CHILD, path)
    if done.returncode != 0:
        lines = _complaints(done)
        if "imported" not in done.stdout or done.returncode == -signal.SIGILL:
            raise _unusable(done)
        errors = [line for line in lines if re.search(r"error|failed|invalid", line, re.IGNORECASE)]
        raise SkillbenchError(
            f"The GGUF {path} can't be loaded ({one_line((errors or lines[-1:])[0])}). If it is "
            "damaged or cut short, download it again; if it is new, upgrade llama-cpp-python."
        )
    found = json.loads(done.stdout.splitlines()[-1])
    backend = f"cpu-{platform.machine()}"
    if found["gpu"]:
        names = re.findall(r"(\w+) : ", found["system"])
        backend = next((name.lower() for name in names if name not in ("CPU", "BLAS")), "gpu")
    gpus = re.findall(r"using device \S+ \((.*?)\) [(-]", done.stderr)
    return Facts(
        engine=found["engine"],
        backend=backend,
        build=build(found["system"], gpus),
        trained_context=found["trained_context"],
        chat_template=found["chat_template"],
        boot=_boot() if found["gpu"] else None,
    )
