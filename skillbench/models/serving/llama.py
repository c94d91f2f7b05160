"""Find llama.cpp's `llama-server`, and run it on a pinned model."""

import os
import platform
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai

from skillbench.cpus import model_threads
from skillbench.errors import SkillbenchError
from skillbench.models.address import Address
from skillbench.models.chat import EngineError
from skillbench.models.link import Link
from skillbench.models.pinning import Model
from skillbench.models.serving.proxy import HOST
from skillbench.text import one_line

PROGRAM_VARIABLE = "SKILLBENCH_LLAMA_SERVER"
START_SECONDS = 600
INSTALL_ADVICE = (
    "Install llama.cpp with `brew install llama.cpp` or `conda install -c conda-forge llama.cpp`, "
    f"or from its releases on GitHub. {PROGRAM_VARIABLE} can name the program."
)

# Runs "$@" beside a subshell that kills it when stdin closes. We hold the other end of that pipe,
# so the server ends when we do, even by SIGKILL.
_DIE_WITH_PARENT = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null'


@dataclass(frozen=True)
class Installation:
    """The llama-server on this machine."""

    program: str
    engine: str  # its name and version
    backend: str  # such as `cpu-x86_64` or `cuda`

    @classmethod
    def find(cls) -> "Installation":
        name = os.environ.get(PROGRAM_VARIABLE) or "llama-server"
        if not (program := shutil.which(os.path.expanduser(name))):
            raise SkillbenchError(f"{name} is not installed. {INSTALL_ADVICE}")
        output = _output(program, "--version")
        if not (version := re.search(r"(?m)^version: *(.+)", output)):
            raise SkillbenchError(f"{program} doesn't run ({one_line(output)}). {INSTALL_ADVICE}")
        devices = re.findall(r"(?m)^ +([A-Za-z]+)\d*: ", _output(program, "--list-devices"))
        gpus = [name.lower() for name in devices if name not in ("CPU", "BLAS")]
        backend = gpus[0] if gpus else f"cpu-{platform.machine()}"
        return cls(os.path.abspath(program), f"llama-server {one_line(version[1])}", backend)


def _output(*argv: str) -> str:
    try:
        done = subprocess.run(
            argv, env=_environment(), stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stdout + done.stderr).decode(errors="replace")


def _environment() -> dict[str, str]:
    """Ours, less the variables that llama-server would read as flags."""
    return {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}


class LlamaServer:
    """A running server. Making one waits until the model has loaded."""

    def __init__(self, link: Link, process: subprocess.Popen[bytes], log: Path) -> None:
        self.link, self._process, self._log = link, process, log
        self._origin = link.address.url.removesuffix("/v1")
        self.context = int(self._wait_for_properties()["default_generation_settings"]["n_ctx"])
        self.drops_system, self.drops_tools = self._try_template()

    @property
    def exit_message(self) -> str | None:
        """Why it ended, if it has."""
        code = self._process.poll()
        if code is None:
            return None
        lines = self._log.read_text(errors="replace").strip().splitlines()
        errors = [line for line in lines[-30:] if re.search(r"\b(error|failed)\b", line)]
        cause = one_line(" ".join(errors or lines[-1:]), 400)
        return f"llama-server ended with code {code}: {cause}"

    def _wait_for_properties(self) -> Any:
        url, deadline = f"{self._origin}/props", time.monotonic() + START_SECONDS
        while self.exit_message is None and time.monotonic() < deadline:
            with suppress(openai.OpenAIError):
                return self.link.client.get(url, cast_to=object, options={"timeout": 5})
            time.sleep(0.05)
        raise EngineError(self.exit_message or f"llama-server took over {START_SECONDS} s to start")

    def _try_template(self) -> tuple[bool, bool]:
        """Whether the chat template drops a system message, and tools. The server never says."""
        tool = {"name": "marked_tool", "description": "A tool.", "parameters": {"type": "object"}}
        body = {
            "messages": [
                {"role": "system", "content": "marked_message"},
                {"role": "user", "content": "Hello."},
            ],
            "tools": [{"type": "function", "function": tool}],
        }
        url = f"{self._origin}/apply-template"
        try:
            found: Any = self.link.client.post(url, body=body, cast_to=object)
        except openai.APIStatusError:  # then it will refuse a real request too, and say why
            return False, False
        except openai.OpenAIError as error:
            raise EngineError(self.exit_message or one_line(str(error), 400)) from None
        return "marked_message" not in found["prompt"], "marked_tool" not in found["prompt"]


@contextmanager
def start_llama_server(
    installation: Installation, model: Model, seed: int
) -> Iterator[LlamaServer]:
    """Run it until the block ends. Raises `EngineError` if it can't serve the model as pinned."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    key = secrets.token_hex(16)  # so that only the proxy can call it
    with tempfile.TemporaryDirectory(prefix="skillbench-") as home:
        template, log = Path(home, "template.jinja"), Path(home, "log")
        template.write_bytes(model.chat_template.encode())
        flags = _flags(model, seed, installation.backend)
        flags |= {"host": HOST, "port": port, "chat-template-file": template}
        argv = [installation.program, "--jinja", "--offline", "--no-webui", "--no-warmup"]
        for name, value in flags.items():
            argv += [f"--{name}", str(value)]
        env = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(model_threads()))
        env |= {"HOME": home, "XDG_CONFIG_HOME": home, "LLAMA_API_KEY": key}
        address = Address(f"http://{HOST}:{port}/v1", None)
        with closing(Link(address, key, is_ours=True)) as link, _process(argv, env, log) as process:
            server = LlamaServer(link, process, log)
            wanted = model.pin.settings.context
            if server.context < wanted:
                raise EngineError(
                    f"llama-server gives {model.name} only the {server.context:,} tokens of "
                    f"context that it was trained for, and not {wanted:,}. Lower --context"
                )
            yield server


@contextmanager
def _process(argv: list[str], env: dict[str, str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        log.open("wb") as output,
        subprocess.Popen(
            ["/bin/sh", "-c", _DIE_WITH_PARENT, "sh", *argv],
            env=_environment() | env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _flags(model: Model, seed: int, backend: str) -> dict[str, object]:
    settings = model.pin.settings
    return {
        "model": model.path.absolute(),
        "alias": model.name.replace(",", "-"),
        "ctx-size": settings.context,
        "parallel": 1,  # requests that share a batch change each other's logits
        "threads": model_threads(),
        # On a CPU its logits depend on the number of threads, and it can be several times slower.
        "flash-attn": "off" if backend.startswith("cpu-") else "auto",
        "seed": seed,
        # A full list, so that the GGUF can't add samplers of its own.
        "samplers": "top_k;top_p;min_p;temperature",
        "mirostat": 0,
        "temp": settings.temperature,
        "top-k": settings.top_k,
        "top-p": settings.top_p,
        "min-p": settings.min_p,
        "reasoning": "on" if settings.thinking else "off",
        "reasoning-budget": settings.thinking_tokens,
    }
