"""Where a proxy gets its answers: a `llama-server` that we start, or the user's endpoint."""

import json
import os
import platform
import re
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import openai

from skillbench.cpus import model_threads
from skillbench.errors import SkillbenchError
from skillbench.models.address import Address
from skillbench.models.apis import SYSTEM_ROLES, Prompt
from skillbench.models.chat import EngineError
from skillbench.models.client import ApiClient
from skillbench.models.endpoint import Endpoint
from skillbench.models.memory import require_memory
from skillbench.models.pinning import Model
from skillbench.models.proxy import HOST
from skillbench.models.server import INSTALL_ADVICE, find_server, tuning_flags
from skillbench.models.template import other_thinking_switches
from skillbench.models.upstream import Upstream
from skillbench.text import one_line
from skillbench.workspace.temporary import temporary_folder

START_SECONDS = 600

# Runs "$@" beside a subshell that kills it when stdin closes. We hold the other end of that pipe,
# so the server ends when we do, even by SIGKILL.
_DIE_WITH_PARENT = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null'


@dataclass(frozen=True)
class LlamaInstallation:
    """The llama-server on this machine."""

    program: str
    engine: str  # its name and version
    backend: str  # such as `cpu-x86_64` or `cuda`

    @classmethod
    def find(cls, model: Model) -> "LlamaInstallation":
        program = find_server(model)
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

    def __init__(self, client: ApiClient, process: subprocess.Popen[bytes], log: Path) -> None:
        self.client, self._process, self._log = client, process, log
        self._origin = client.address.url.removesuffix("/v1")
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
                return self.client.sdk.get(url, cast_to=object, options={"timeout": 5})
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
            found: Any = self.client.sdk.post(url, body=body, cast_to=object)
        except openai.APIStatusError:  # then it will refuse a real request too, and say why
            return False, False
        except openai.OpenAIError as error:
            raise EngineError(self.exit_message or one_line(str(error), 400)) from None
        return "marked_message" not in found["prompt"], "marked_tool" not in found["prompt"]


@contextmanager
def _start_server(llama: LlamaInstallation, model: Model, seed: int) -> Iterator[LlamaServer]:
    """Run it until the block ends. Raises `EngineError` if it can't load the model."""
    require_memory(replace(model, backend=llama.backend))
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    key = secrets.token_hex(16)  # so that only the proxy can call it
    with temporary_folder() as home:
        template, log = home / "template.jinja", home / "log"
        template.write_bytes(model.chat_template.encode())
        flags = _flags(model, seed, llama.backend)
        flags |= {"host": HOST, "port": port, "chat-template-file": template}
        argv = [llama.program, "--jinja", "--offline", "--no-webui", "--no-warmup"]
        argv += tuning_flags(llama.program)
        for name, value in flags.items():
            argv += [f"--{name}", str(value)]
        env = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(model_threads()))
        env |= {"HOME": str(home), "XDG_CONFIG_HOME": str(home), "LLAMA_API_KEY": key}
        address = Address(f"http://{HOST}:{port}/v1", None)
        with (
            closing(ApiClient(address, key, is_ours=True)) as client,
            _process(argv, env, log) as process,
        ):
            yield LlamaServer(client, process, log)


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
        "chat-template-kwargs": json.dumps(other_thinking_switches(settings.thinking)),
    }


@dataclass(frozen=True)
class ModelServer:
    """A model that is ready for a proxy's requests."""

    upstream: Upstream
    llama: LlamaServer | None = None
    endpoint: Endpoint | None = None  # if there is no `llama`

    @property
    def exit_message(self) -> str | None:
        """Why our server ended, if it has."""
        return self.llama.exit_message if self.llama else None

    def why_unsuited(self, prompt: Prompt) -> str | None:
        """Why the model would not see all of `prompt`. An endpoint's template can't be checked."""
        if self.llama is None:
            return None
        if self.llama.drops_system and any(part.role in SYSTEM_ROLES for part in prompt.parts):
            lost = "system message"
        elif self.llama.drops_tools and prompt.tools:
            lost = "tools"
        else:
            return None
        return (
            f"The chat template of {self.upstream.model} leaves out the harness's {lost}. "
            "Choose another model, or give `skillbench pin` a --chat-template."
        )


@dataclass(frozen=True)
class LocalProvider:
    """Serves a pinned model with llama-server."""

    installation: LlamaInstallation
    model: Model
    free_memory: Callable[[], None]  # unloads the models that are in this process

    @contextmanager
    def open(self, seed: int, timeout: float = 0) -> Iterator[ModelServer]:
        """A new server each time: its cache would make a reply depend on what came before."""
        self.free_memory()
        name, settings = self.model.name, self.model.pin.settings
        with _start_server(self.installation, self.model, seed) as server:
            if server.context < settings.context:
                raise EngineError(
                    f"llama-server gives {name} only the {server.context:,} tokens of context "
                    f"that it was trained for, and not {settings.context:,}. Lower --context"
                )
            upstream = Upstream(server.client, name, settings, seed, timeout)
            yield ModelServer(upstream, server)


@dataclass(frozen=True)
class RemoteProvider:
    """Serves an endpoint's model."""

    endpoint: Endpoint

    @contextmanager
    def open(self, seed: int, timeout: float = 0) -> Iterator[ModelServer]:
        yield ModelServer(self.endpoint.upstream(seed, timeout), endpoint=self.endpoint)


Provider = LocalProvider | RemoteProvider
