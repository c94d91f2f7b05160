"""llama.cpp's `llama-server`, on a pinned model."""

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

VARIABLE = "SKILLBENCH_LLAMA_SERVER"
START_SECONDS = 600
INSTALL = (
    "Install llama.cpp with `brew install llama.cpp` or `conda install -c conda-forge llama.cpp`, "
    f"or from its releases on GitHub. {VARIABLE} can name the program."
)

# The pipe closes however we end, even by SIGKILL, and takes the server with it.
_TETHERED = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null'


@dataclass(frozen=True)
class Installation:
    program: str
    engine: str
    backend: str

    @classmethod
    def find(cls) -> "Installation":
        name = os.environ.get(VARIABLE) or "llama-server"
        if not (program := shutil.which(os.path.expanduser(name))):
            raise SkillbenchError(f"{name} is not installed. {INSTALL}")
        said = _output(program, "--version")
        if not (version := re.search(r"(?m)^version: *(.+)", said)):
            raise SkillbenchError(f"{program} doesn't run ({one_line(said)}). {INSTALL}")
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
    """The server takes any of its flags from there."""
    return {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}


class Server:
    """Making one waits until the model has loaded."""

    def __init__(self, link: Link, process: subprocess.Popen[bytes], log: Path) -> None:
        self.link, self._process, self._log = link, process, log
        self._origin = link.address.url.removesuffix("/v1")
        self.context = self._context()
        self.drops = self._drops()

    @property
    def death(self) -> str | None:
        """Why it ended, if it has."""
        if (code := self._process.poll()) is None:
            return None
        lines = self._log.read_text(errors="replace").strip().splitlines()
        errors = [line for line in lines[-30:] if re.search(r"\b(error|failed)\b", line)]
        said = one_line(" ".join(errors or lines[-1:]), 400)
        return f"llama-server ended with code {code}: {said}"

    def _context(self) -> int:
        deadline = time.monotonic() + START_SECONDS
        while self.death is None and time.monotonic() < deadline:
            with suppress(openai.OpenAIError):
                found: Any = self.link.client.get(
                    f"{self._origin}/props", cast_to=object, options={"timeout": 5}
                )
                return int(found["default_generation_settings"]["n_ctx"])
            time.sleep(0.05)
        raise EngineError(self.death or f"llama-server took over {START_SECONDS} s to start")

    def _drops(self) -> list[str]:
        """What the chat template leaves out of a prompt, which the server does without a word."""
        marks = {"system message": "marked_message", "tools": "marked_tool"}
        tool = {"name": marks["tools"], "description": "A tool.", "parameters": {"type": "object"}}
        system = {"role": "system", "content": marks["system message"]}
        body = {
            "messages": [system, {"role": "user", "content": "Hello."}],
            "tools": [{"type": "function", "function": tool}],
        }
        try:
            found: Any = self.link.client.post(
                f"{self._origin}/apply-template", body=body, cast_to=object
            )
        except openai.APIStatusError:  # then it will refuse such a request too, and say why
            return []
        except openai.OpenAIError as error:
            raise EngineError(self.death or one_line(str(error), 400)) from None
        return [name for name, mark in marks.items() if mark not in found["prompt"]]


@contextmanager
def running(installation: Installation, model: Model, seed: int) -> Iterator[Server]:
    """Its port has a key of its own, so that only the proxy can call. Raises `EngineError`."""
    with socket.create_server((HOST, 0)) as free:
        port, key = free.getsockname()[1], secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="skillbench-") as home:
        template, log = Path(home, "template.jinja"), Path(home, "log")
        template.write_bytes(model.chat_template.encode())
        flags = _flags(model, seed, installation.backend) | {
            "host": HOST,
            "port": port,
            "chat-template-file": template,
        }
        argv = [installation.program, "--jinja", "--offline", "--no-webui", "--no-warmup"]
        argv += [word for name, value in flags.items() for word in (f"--{name}", str(value))]
        env = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(model_threads()))
        env |= {"HOME": home, "XDG_CONFIG_HOME": home, "LLAMA_API_KEY": key}
        with (
            log.open("wb") as output,
            closing(Link(Address(f"http://{HOST}:{port}/v1", None), key, is_ours=True)) as link,
            subprocess.Popen(
                ["/bin/sh", "-c", _TETHERED, "sh", *argv],
                env=_environment() | env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as process,
        ):
            try:
                server, wanted = Server(link, process, log), model.pin.settings.context
                if server.context < wanted:
                    raise EngineError(
                        f"llama-server gives {model.name} only the {server.context:,} tokens of "
                        f"context that it was trained for, and not {wanted:,}. Lower --context"
                    )
                yield server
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
        # Naming them all keeps out any that the GGUF asks for.
        "samplers": "top_k;top_p;min_p;temperature",
        "mirostat": 0,
        "temp": settings.temperature,
        "top-k": settings.top_k,
        "top-p": settings.top_p,
        "min-p": settings.min_p,
        "reasoning": "on" if settings.thinking else "off",
        "reasoning-budget": settings.thinking_tokens,
    }
