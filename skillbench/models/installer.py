"""How to compile llama-cpp-python again, from the source of the version that is installed."""

import shlex
import sys
from importlib.metadata import version
from importlib.util import find_spec

from skillbench.storage import DATA

PACKAGE = "llama-cpp-python"
# The build's setting that has it compile only what we load.
ENGINE_ONLY = f"CMAKE_PROJECT_llama_cpp_INCLUDE={DATA / 'engine.cmake'}"
# By the back end's name in a row. Metal is always compiled on macOS.
GPU_OPTIONS = {"cuda": "GGML_CUDA", "rocm": "GGML_HIP"}


def compile_command(*options: str) -> list[str]:
    """With no cache, which would give back a wheel that was built with other settings."""
    # An environment that uv made has no pip.
    pip = ["pip"] if find_spec("pip") else ["uv", "pip"]
    from_source = ["--no-deps", "--no-cache-dir", "--no-binary", PACKAGE]
    package = f"{PACKAGE}=={version(PACKAGE)}"
    return [sys.executable, "-m", *pip, "install", *options, *from_source, package]


def reinstall_command(backend: str) -> str:
    """For a shell. It replaces the engine with one that runs on `backend`."""
    variables = f"CMAKE_ARGS=-D{GPU_OPTIONS[backend]}=ON " if backend in GPU_OPTIONS else ""
    return variables + shlex.join(compile_command("--force-reinstall"))
