"""Run a harness once, in the sandbox, and record its requests and the files that it changes."""

import hashlib
import os
import re
import shlex
import stat
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Condition, Event

from skillbench.agents.base import OUT_OF_TOKENS
from skillbench.agents.external.adapter import HarnessOutput, fill
from skillbench.agents.external.briefing import HarnessInput
from skillbench.agents.external.program import InstalledHarness
from skillbench.agents.workdir import Workdir
from skillbench.config import Access
from skillbench.errors import SkillbenchError, TrialError
from skillbench.models import client
from skillbench.models.answers import thinking_tokens
from skillbench.models.apis import Exchange, Prompt
from skillbench.models.client import RequestError
from skillbench.models.providers import ModelServer
from skillbench.models.proxy import Proxy
from skillbench.stopwatch import MIN_INTERVAL, Stopwatch
from skillbench.storage import MB, write_bytes
from skillbench.tasks.trace import Setback
from skillbench.text import clip, one_line, printable
from skillbench.workspace.process import KEPT_BYTES, Finished
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.sandbox import Scratch
from skillbench.workspace.trees import LITTER, MAX_DEPTH

CUSTOM_AGENT_NAME = "benched"  # its own name might be that of one of the harness's agents
CLOSING_SECONDS = 2  # a harness may exit on a stream's last event, before the proxy has closed it
MAX_HASHED_BYTES = 8 * MB  # a larger file is compared by its size and date


@dataclass(frozen=True)
class Checkpoint:
    """A request from the harness, or its end: the moments at which we look at the files."""

    exchange: Exchange  # at the end, it is empty or holds the request that we refused
    changed: list[str]  # since the last checkpoint
    time: float


@dataclass(frozen=True)
class HarnessProcess:
    """The record of one run of a harness."""

    requests: list[Checkpoint]
    end: Checkpoint
    stopped_by: Setback | None  # why we stopped it, if we did
    finished: Finished
    output: HarnessOutput
    last_message: str  # its error, or else the end of what it printed
    log: str

    @property
    def exchanges(self) -> list[Exchange]:
        return [request.exchange for request in self.requests]


def run_harness(
    program: InstalledHarness,
    briefing: HarnessInput,
    workdir: Workdir,
    access: Access,
    monitor: "RequestMonitor",
) -> HarnessProcess:
    adapter, scratch = program.adapter, workdir.scratch
    upstream = replace(monitor.server.upstream, is_watched=monitor.server.endpoint is None)
    # The proxy puts the real name back, so this one need only be safe in any config file.
    model = re.sub(r"[^\w.:/@+-]", "-", upstream.model, flags=re.ASCII)
    with Proxy() as proxy, proxy.serving(upstream, monitor, {"id": model, "object": "model"}):
        values = _placeholder_values(briefing, scratch, proxy) | {"model": model}
        _write_files(program, briefing, scratch, values)
        env = {name: fill(text, values) for name, text in adapter.env.items()}
        if monitor.server.endpoint and "max_tokens" not in upstream.imposed:  # it keeps its own
            env = {name: env[name] for name in env if adapter.env[name] != "{max_tokens}"}
        # An edit can leave a file's size and date the same, and stale bytecode would then run.
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        script = _shell_script(program, briefing, scratch, values)
        access = access.model_copy(update={"ports": [*access.ports, proxy.port]})
        finished = workdir.testbed.run(
            script,
            scratch,
            access,
            env,
            read=program.read,
            hidden=program.hidden,
            until=monitor.stopped,
            is_served=monitor.server.llama is not None,
            excused=upstream.waiting.read,
        )
        if finished.limit is None:
            monitor.wait_for_answers(CLOSING_SECONDS)
        elif monitor.server.llama is None:  # only an answer tells a slow endpoint from a dead one
            per_try = max(client.REQUEST_SECONDS, access.timeout)
            monitor.wait_for_answers((client.RETRIES + 2) * per_try)
        end = monitor.finish()

    def read(name: str) -> str:
        return plain_file(scratch.host / "io" / name).decode(errors="replace")

    stdout, stderr = read("stdout"), read("stderr")
    output = adapter.output.read(read(adapter.output.file))
    printed = finished.output.strip() or stderr.strip() or stdout
    return HarnessProcess(
        requests=monitor.requests,
        end=end,
        stopped_by=monitor.setback,
        finished=finished,
        output=output,
        last_message=one_line(output.error or printed[-300:], 300),
        log=printable(clip(stdout, 2 * KEPT_BYTES) + clip(stderr, KEPT_BYTES)),
    )


def _placeholder_values(briefing: HarnessInput, scratch: Scratch, proxy: Proxy) -> dict[str, str]:
    settings = proxy.upstream.settings
    return {name: str(scratch.inside / name) for name in ("home", "tree", "io")} | {
        "url": f"{proxy.origin}/v1",
        "origin": proxy.origin,
        "context": str(settings.context),
        "max_tokens": str(settings.context - settings.prompt_room),
        "prompt_tokens": str(settings.prompt_room),
        "prompt": briefing.prompt,
        "prompt_file": str(scratch.inside / "support/prompt.md"),
        "agent": CUSTOM_AGENT_NAME,
    }


def _write_files(
    program: InstalledHarness, briefing: HarnessInput, scratch: Scratch, values: dict[str, str]
) -> None:
    write_bytes(scratch.host / "support/prompt.md", briefing.prompt.encode())
    files = {path: fill(text, values) for path, text in program.adapter.files.items()}
    for path, text in (files | briefing.custom_file(CUSTOM_AGENT_NAME)).items():
        write_bytes(scratch.host / "home" / fill(path, values), text.encode())
    (scratch.host / "support/helpers").mkdir()
    for name, target in program.helpers.items():
        (scratch.host / "support/helpers" / name).symlink_to(target)


def _shell_script(
    program: InstalledHarness, briefing: HarnessInput, scratch: Scratch, values: dict[str, str]
) -> str:
    adapter, arguments = program.adapter, list(program.adapter.arguments)
    if briefing.custom and adapter.custom_agent:
        arguments += adapter.custom_agent.arguments
    arguments += adapter.extra_arguments
    command = shlex.join([*program.argv, *(fill(argument, values) for argument in arguments)])
    here = shlex.quote(str(scratch.inside))
    has_prompt_already = {"prompt", "prompt_file"} & adapter.placeholders
    stdin = "/dev/null" if has_prompt_already else f"{here}/support/prompt.md"
    return (
        f"PATH=$PATH:{here}/support/helpers\n"
        f"exec {command} <{stdin} >{here}/io/stdout 2>{here}/io/stderr"
    )


class RequestMonitor:
    """The proxy's `Listener` for a trial. It records requests, and stops the harness at a limit."""

    def __init__(
        self, server: ModelServer, tracker: "FileChangeTracker", max_steps: int, max_tokens: int
    ) -> None:
        self.server, self._tracker = server, tracker
        self._max_steps, self._max_tokens = max_steps, max_tokens
        self._lock = Condition()
        self._end: Checkpoint | None = None  # once this is set, every request is refused
        self.requests: list[Checkpoint] = []
        self.setback: Setback | None = None
        self.fatal: SkillbenchError | None = None  # why the whole run must stop
        self.stopped = Event()

    def opened(self, exchange: Exchange) -> None:
        with self._lock:
            if self._end is None and (setback := self._reason_to_stop(exchange.prompt)):
                self._stop(setback, exchange.prompt)
            if self._end is not None:
                raise RequestError(400, "The trial is over.")
            self.requests.append(Checkpoint(exchange, self._tracker.changed(), time.monotonic()))

    def closed(self, exchange: Exchange) -> None:
        with self._lock:
            is_servers_doing = exchange.ending == "answered"
            if exchange.ending == "failed" and self._end is None:  # the proxy has already retried
                self._stop(setback := self._setback_for(exchange), Prompt([]))
                is_servers_doing = setback.outcome == "error"
            if is_servers_doing and self.server.endpoint:
                error = self.server.endpoint.error_for(exchange)
                self.fatal = self.fatal or (None if isinstance(error, TrialError) else error)
            self._lock.notify_all()

    def wait_for_answers(self, seconds: float) -> None:
        stopwatch = Stopwatch()
        with self._lock:
            while not all(r.exchange.ending for r in self.requests) and stopwatch.read() < seconds:
                if self.server.upstream.client.is_cancelled:
                    raise KeyboardInterrupt
                self._lock.wait(MIN_INTERVAL)

    def finish(self) -> Checkpoint:
        """The last checkpoint. Call this once the harness has exited."""
        with self._lock:
            end = self._end or Checkpoint(Exchange(Prompt([])), [], time.monotonic())
            self._end = replace(end, changed=self._tracker.changed())
            return self._end

    def _reason_to_stop(self, prompt: Prompt) -> Setback | None:
        exchanges = [request.exchange for request in self.requests]
        if objection := self.server.why_unsuited(prompt):
            return Setback("error", "model unsuited", objection)
        if sum(exchange.ending != "abandoned" for exchange in exchanges) >= self._max_steps:
            return Setback("limit", "out of steps", f"It had {self._max_steps}.")
        said = sum(exchange.answer.output_tokens or 0 for exchange in exchanges)
        if self.server.endpoint:  # whose thinking we can't cap
            said -= sum(thinking_tokens(exchange.answer) for exchange in exchanges)
        return OUT_OF_TOKENS if said >= self._max_tokens else None

    def _setback_for(self, failed: Exchange) -> Setback:
        """It is the model's fault if the server refuses a history that holds its malformed call."""
        answers = [r.exchange.answer for r in self.requests if r.exchange.ending == "answered"]
        if failed.status == 400 and any(each.uses and not each.is_usable for each in answers):
            return Setback("failed", "unreadable reply", failed.detail)
        return Setback("error", "engine failed", self.server.exit_message or failed.detail)

    def _stop(self, setback: Setback, prompt: Prompt) -> None:
        self.setback, self._end = setback, Checkpoint(Exchange(prompt), [], time.monotonic())
        self.stopped.set()


class FileChangeTracker:
    """Tells which files change in a folder. The harness isn't trusted, so no link is followed."""

    def __init__(
        self, folder: Path, at_start: Collection[str], is_ignored: Callable[[str], bool]
    ) -> None:
        self._folder, self._is_ignored = folder, is_ignored
        # Caches and dependencies are skipped, unless the task itself has something by that name.
        names_in_task = {name for path in at_start for name in path.split("/")}
        self._skipped_names = {".git"} | (LITTER - names_in_task)
        self._states = self._scan()

    def changed(self) -> list[str]:
        """The paths that have changed since the last call."""
        old, self._states = self._states, self._scan()
        return sorted({path for path, _ in old.items() ^ self._states.items()})

    def _scan(self) -> dict[str, tuple[object, ...]]:
        states = {}
        with suppress(OSError):
            for here, folders, files, descriptor in os.fwalk(self._folder):
                prefix = f"{here}/".removeprefix(f"{self._folder}/")
                is_virtualenv = prefix and "pyvenv.cfg" in files
                if is_virtualenv or prefix.count("/") > MAX_DEPTH:
                    folders.clear()
                    continue
                folders[:] = self._tracked(prefix, folders)
                for name in folders + self._tracked(prefix, files):  # a "folder" may be a link
                    with suppress(OSError):
                        if state := _file_state(name, descriptor):
                            states[prefix + name] = state
        return states

    def _tracked(self, prefix: str, names: list[str]) -> list[str]:
        return [n for n in names if not (n in self._skipped_names or self._is_ignored(prefix + n))]


def _file_state(name: str, folder: int) -> tuple[object, ...] | None:
    """A value that changes when a file or a link does. None for anything else."""
    status = os.lstat(name, dir_fd=folder)
    if stat.S_ISLNK(status.st_mode):
        return (os.readlink(name, dir_fd=folder),)
    if not stat.S_ISREG(status.st_mode):
        return None
    is_executable = status.st_mode & stat.S_IXUSR
    if status.st_size > MAX_HASHED_BYTES:
        return is_executable, status.st_size, status.st_mtime_ns
    # The harness is still running, and may have made it a link or a pipe by now.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(name, flags, dir_fd=folder), "rb") as file:
        return is_executable, hashlib.sha256(file.read(MAX_HASHED_BYTES) or b"").digest()
