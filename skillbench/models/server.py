"""Find llama.cpp's `llama-server`, or compile one from the same source as our engine.

Ready-made builds for Linux suit every processor, and so read a prompt several times more slowly.
"""

import logging
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from skillbench.activity import activity
from skillbench.errors import SkillbenchError
from skillbench.models.installer import ENGINE_ONLY, GPU_OPTIONS, compile_command
from skillbench.models.pinning import Model
from skillbench.storage import DATA, cache_dir, digest, file_sha256, replacing
from skillbench.text import one_line
from skillbench.workspace.temporary import temporary_folder

log = logging.getLogger(__name__)

PROGRAM = "llama-server"
PROGRAM_VARIABLE = "SKILLBENCH_LLAMA_SERVER"
INSTALL_ADVICE = (
    "You can also get llama.cpp from Homebrew or from its releases on GitHub, and put "
    f"{PROGRAM} on the PATH or in {PROGRAM_VARIABLE}."
)
_SETTINGS = DATA / "server.cmake"


def find_server(model: Model) -> str:
    """The path of the user's own server. Failing that, of ours, for `model`'s back end."""
    if chosen := os.environ.get(PROGRAM_VARIABLE):
        if not (program := shutil.which(os.path.expanduser(chosen))):
            raise SkillbenchError(
                f"{chosen} is not installed. Correct {PROGRAM_VARIABLE}, or unset it."
            )
        return program
    if not (program := shutil.which(PROGRAM)):
        return str(_compiled(model))
    if _is_slow(Path(program)):
        log.warning(
            "%s is conda's build for any x86 processor, which is several times slower than one "
            "for yours. Take it off the PATH, and skillbench will compile one.",
            program,
        )
    return program


def tuning_flags(program: str) -> list[str]:
    """For our own build alone, since they would change the replies of a server that is in use."""
    # As for the engine: on x86, repacked weights are slower to read a prompt, and a second copy.
    is_ours = Path(program).is_relative_to(_servers_dir())
    return ["--no-repack"] if is_ours and platform.machine() == "x86_64" else []


def _servers_dir() -> Path:
    return cache_dir() / "servers"


def _is_slow(program: Path) -> bool:
    installed = program.resolve().parent.parent / "conda-meta"
    return platform.machine() == "x86_64" and any(installed.glob("llama.cpp-*-cpu*.json"))


def _compiled(model: Model) -> Path:
    defines = [ENGINE_ONLY, f"CMAKE_PROJECT_llama.cpp_INCLUDE={_SETTINGS}"]
    if gpu := GPU_OPTIONS.get(model.backend):
        defines.append(f"{gpu}=ON")
    # The engine's `build` covers its version and the processor, since machines may share a cache.
    key = digest(model.build, os.environ.get("CMAKE_ARGS"), file_sha256(_SETTINGS))
    target = _servers_dir() / key[:16] / PROGRAM
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with activity(f"compiling {PROGRAM}"), FileLock(f"{target.parent}.lock"):
            if not target.exists():  # another process may have made it meanwhile
                _compile(defines, target)
    return target


def _compile(defines: list[str], target: Path) -> None:
    log.info("Compiling %s for this machine, which takes minutes and is done only once.", PROGRAM)
    output = target.with_name("build.log")
    with temporary_folder() as folder, output.open("wb") as file:
        env = {
            "SKBUILD_CMAKE_DEFINE": ";".join(defines),
            "SKBUILD_INSTALL_COMPONENTS": "server",
            "TMPDIR": str(folder),
        }
        done = subprocess.run(
            compile_command("--target", str(folder / "built")),
            cwd=folder,  # or the repository under test could supply modules and settings
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
        built = folder / "built/bin" / PROGRAM
        if done.returncode or not built.exists():
            raise SkillbenchError(
                f"{PROGRAM} can't be compiled ({_first_error(output)}). That needs a C++ compiler "
                f"and the network, and {output} says more. {INSTALL_ADVICE}"
            )
        with replacing(target) as temporary:
            shutil.copy(built, temporary)


def _first_error(output: Path) -> str:
    """CMake's or the compiler's, if there is one. The installer's says only that they failed."""
    text = output.read_text(errors="replace")
    patterns = (r"CMake Error|\S+:\d+: (?:fatal )?error:", r"(?i:error):")
    found = (re.search(rf"(?:{pattern}).*(?:\n.*){{0,2}}", text) for pattern in patterns)
    return next((one_line(error[0], 300) for error in found if error), "the build made no program")
