"""Compiling llama.cpp again: for a server, and for a GPU.

A real build takes minutes, so pip and uv are given a source package whose build is a stand-in.
"""

import json
import os
import platform
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
from miniatures import engine_for, write_miniature

import skillbench
from skillbench import SkillbenchError
from skillbench.models import gpu, installer
from skillbench.models.server import PROGRAM_VARIABLE, find_server, tuning_flags

from helpers import write

VERSION = version("llama-cpp-python")
NAME = f"llama_cpp_python-{VERSION}"
# Its `llama-server` holds the settings that the build was given.
BACKEND = f"""
import json, os, sys, zipfile
def build_wheel(folder, *others, **more):
    if "FAIL" in os.environ:
        sys.exit("CMake Error at CMakeLists.txt:3 (project):\\n  No CMAKE_CXX_COMPILER")
    given = {{key: value for key, value in os.environ.items() if key.startswith("SKBUILD")}}
    files = {{
        "data/scripts/llama-server": json.dumps(given),
        "dist-info/METADATA": "Metadata-Version: 2.1\\nName: llama-cpp-python\\nVersion: {VERSION}",
        "dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "dist-info/RECORD": "",
    }}
    with zipfile.ZipFile(folder + "/{NAME}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr("{NAME}." + name, text)
    return "{NAME}-py3-none-any.whl"
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
CPU = SimpleNamespace(backend="cpu-x86_64", build="one machine")


def program(path, script=""):
    write(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)
    return str(path)


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    write(tmp_path / NAME, {"backend.py": BACKEND, "pyproject.toml": PROJECT})
    shutil.make_archive(tmp_path / "index" / NAME, "gztar", tmp_path, NAME)
    for name in ("PIP_FIND_LINKS", "UV_FIND_LINKS"):
        monkeypatch.setenv(name, str(tmp_path / "index"))
    for name in ("PIP_NO_INDEX", "UV_OFFLINE"):
        monkeypatch.setenv(name, "1")
    for name in (PROGRAM_VARIABLE, "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("SKILLBENCH_CACHE", str(tmp_path / "cache"))


def settings_of(server):
    defines = json.loads(Path(server).read_text())["SKBUILD_CMAKE_DEFINE"].split(";")
    return dict(define.split("=", 1) for define in defines)


def test_a_server_is_compiled_once_for_each_build_of_the_engine(monkeypatch):
    server = find_server(CPU)
    assert [Path(file).is_file() for file in settings_of(server).values()] == [True, True]
    assert tuning_flags(server) == (["--no-repack"] if platform.machine() == "x86_64" else [])

    monkeypatch.setattr(installer, "find_spec", lambda name: None)  # no pip, so uv does it
    assert settings_of(find_server(SimpleNamespace(backend="cuda", build="a")))["GGML_CUDA"] == "ON"

    monkeypatch.setenv("FAIL", "1")
    assert find_server(CPU) == server
    with pytest.raises(SkillbenchError, match=r"compiled \(CMake Error.*No CMAKE_CXX") as error:
        find_server(SimpleNamespace(backend=CPU.backend, build="another machine"))
    log = Path(re.search(r"(\S+) says more", str(error.value))[1])
    assert list(log.parent.iterdir()) == [log]


@pytest.mark.quick
def test_the_users_own_server_comes_first(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    on_path = program(tmp_path / "bin/llama-server")
    assert (find_server(CPU), tuning_flags(on_path), caplog.text) == (on_path, [], "")
    write(tmp_path, {"conda-meta/llama.cpp-9222-cpu_mkl_h261e0c4_0.json": "{}"})
    assert find_server(CPU) == on_path
    assert "several times slower" in caplog.text
    monkeypatch.setenv(PROGRAM_VARIABLE, chosen := program(tmp_path / "own"))
    assert find_server(CPU) == chosen
    os.unlink(chosen)
    with pytest.raises(SkillbenchError, match="own is not installed"):
        find_server(CPU)


@pytest.mark.skipif(platform.system() == "Darwin", reason="the engine always has Metal there")
def test_an_unused_gpu_draws_one_notice_with_its_command(tmp_path, monkeypatch, caplog):
    write_miniature("llama", tmp_path / "mini.gguf")
    model = skillbench.pin(tmp_path / "mini.gguf", root=tmp_path)
    if not model.backend.startswith("cpu"):
        pytest.skip("the engine uses a GPU here")
    assert gpu.unused_gpu() is None
    program(tmp_path / "bin/nvidia-smi", "echo NVIDIA-SMI has failed; exit 9")
    assert gpu.unused_gpu() is None

    program(tmp_path / "bin/nvidia-smi", "echo 'GPU 0: NVIDIA L4 (UUID: GPU-1f)'")
    gpu.warn_of_unused_gpu.cache_clear()
    monkeypatch.setattr(installer, "find_spec", lambda name: None)  # uv starts sooner than pip
    for _ in range(2):
        with engine_for(model) as engine:
            engine.load()
    (notice,) = caplog.messages
    assert "has a GPU (NVIDIA L4)" in notice
    assert "CMAKE_ARGS=-DGGML_CUDA=ON " in notice
    # A shell can run the command. It is sent elsewhere, to spare the real engine.
    command = f"{notice.partition(': ')[2]} --target replaced"
    subprocess.run(["/bin/sh", "-c", command], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "replaced/bin/llama-server").exists()

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu.unused_gpu() is None
