"""Run untrusted code in a throwaway folder, confined where the machine allows."""

import errno
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Lock

from skillbench.config import Access, SandboxSettings
from skillbench.errors import SkillbenchError, TrialError
from skillbench.storage import MB, cache_dir, located, trials_dir
from skillbench.text import one_line
from skillbench.workspace import confinement, process, remedies
from skillbench.workspace.services import forwarding
from skillbench.workspace.temporary import remove_abandoned, temporary_folder

log = logging.getLogger(__name__)

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
MIN_FREE_BYTES = 8 * MB

# Printed before the command runs. It tells a sandbox that failed from a command that did.
_LAUNCHED = "[launched]\n"
_LAUNCHER = (
    "{exports}ulimit -c 0; ulimit -d {kilobytes} 2>/dev/null; ulimit -f {blocks} 2>/dev/null; "
    f'echo "{_LAUNCHED.strip()}"; exec "$@"'
)

# Variables travel under this prefix until they are inside. One such as LD_PRELOAD would otherwise
# act on the sandbox's own program, which is outside.
_IN_TRANSIT = "SKILLBENCH_SET_"


class LaunchError(TrialError):
    """The sandbox itself failed, so the command never ran."""

    failure_mode = "sandbox failed"


@dataclass(frozen=True)
class Scratch:
    """A throwaway folder: `tree` to work in, `home`, `io` for reports, and read-only `support`."""

    host: Path
    inside: Path  # the same folder, as the sandboxed command sees it


class Sandbox:
    """The best confinement that works here. `name` is `bubblewrap`, `sandbox-exec` or `none`.

    Commands never see the home folder, our caches, `root` or the paths in `private`.
    """

    def __init__(self, settings: SandboxSettings, root: Path, private: Sequence[Path] = ()) -> None:
        remove_abandoned()
        self.settings, self._root = settings, root
        self._private = [Path.home(), cache_dir(), trials_dir(), root.resolve()]
        self._private += [path.resolve() for path in private]
        self._cancelled = Event()
        self._lock = Lock()
        self.timeouts = 0  # how many commands have reached their time limit
        self.name = "sandbox-exec" if sys.platform == "darwin" else "bubblewrap"
        self._program = shutil.which("bwrap" if self.name == "bubblewrap" else self.name) or ""
        self.problem = self._find_problem()
        if self.problem is None:
            return
        if settings.require:
            raise SkillbenchError(f"A sandbox is required, but {self.problem}.")
        self.name = "none"
        log.warning("No sandbox, so tests run with your access to files: %s.", self.problem)

    def _find_problem(self) -> str | None:
        """Why there is no sandbox, and the remedy."""
        if not self.settings.enabled:
            return "`sandbox.enabled` is false. Take that out of .bench/config.toml"
        if not self._program:
            return f"{self.name} is not installed. {remedies.for_missing()}"
        try:
            with self.scratch() as scratch:
                self.run(["true"], scratch, Access())
        except LaunchError as error:
            return f"{error} {remedies.for_refused()}"
        return None

    def cancel(self) -> None:
        """Stop the commands that other threads are running."""
        self._cancelled.set()

    @contextmanager
    def scratch(self) -> Iterator[Scratch]:
        with temporary_folder() as host:
            for folder in (*confinement.WRITABLE, "support", "tmp", "shm"):
                (host / folder).mkdir()
            (host / confinement.RESOLVER).write_text("nameserver 127.0.0.1\n")
            yield Scratch(host, confinement.INSIDE if self.name == "bubblewrap" else host)

    def run(
        self,
        argv: Sequence[str],
        scratch: Scratch,
        access: Access,
        *,
        env: Mapping[str, str] | None = None,
        read: Sequence[Path] = (),
        private: Sequence[Path] = (),
        timeout: float | None = None,
        until: Event | None = None,
        is_served: bool = False,
        excused: Callable[[], float] = float,
    ) -> process.Finished:
        """Run `argv` in `scratch`'s tree, with the limits and the openings that `access` gives.

        It also sees the paths in `read`, but not those in `private`. See `process.run` too.
        """
        is_bubblewrap = self.name == "bubblewrap"
        variables = self._variables(scratch, access, env or {})
        launcher = _LAUNCHER.format(
            exports="".join(
                f'export {name}="${_IN_TRANSIT}{name}"; unset {_IN_TRANSIT}{name}; '
                for name in variables
            ),
            kilobytes=access.memory_mb * 1024,
            blocks=access.file_mb * 2048,
        )
        argv = ["/bin/sh", "-c", launcher, "sh", *argv]
        inherit = []
        with ExitStack() as stack:
            if is_bubblewrap and access.ports and not access.network:
                relay = stack.enter_context(forwarding(access.ports))
                argv = [*relay.prefix, *argv]
                read = [*read, *relay.read]
                inherit.append(relay.descriptor)
            visible = confinement.Visibility(
                read=[*read, *self._existing(access.read)],
                write=self._existing(access.write),
                private=[path for path in [*self._private, *private] if path != Path("/")],
                network=access.network,
                ports=access.ports,
                sockets=self._existing(access.sockets),
            )
            if self.name != "none":
                confine = confinement.bubblewrap if is_bubblewrap else confinement.sandbox_exec
                argv = [*confine(self._program, scratch.host, visible), *argv]
            finished = process.run(
                argv,
                cwd=scratch.host / "tree",
                env={_IN_TRANSIT + name: value for name, value in variables.items()},
                timeout=timeout or access.timeout,
                output_limit=access.output_mb * MB,
                cancelled=self._cancelled,
                contained=is_bubblewrap,
                inherit=inherit,
                until=until,
                is_served=is_served,
                excused=excused,
            )
        if finished.limit == "time":
            with self._lock:
                self.timeouts += 1
        # Tests fail in odd ways on a full disk, and that must not read as a verdict.
        if shutil.disk_usage(scratch.host).free < MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(scratch.host.parent))
        _, launched, output = finished.output.partition(_LAUNCHED)
        if not launched and finished.limit is None:
            raise LaunchError(f"{self.name} could not start: {one_line(finished.output)}.")
        return replace(finished, output=output)

    def _variables(
        self, scratch: Scratch, access: Access, env: Mapping[str, str]
    ) -> dict[str, str]:
        return {
            "PATH": SYSTEM_PATH,
            "HOME": str(scratch.inside / "home"),
            "TMPDIR": "/tmp" if self.name == "bubblewrap" else str(scratch.host / "tmp"),
            "USER": "sandbox",
            "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
            "TZ": "UTC",
            **env,
            **{name: os.environ[name] for name in access.pass_env if name in os.environ},
            **access.env,
        }

    def _existing(self, names: Sequence[str]) -> list[Path]:
        paths = [located(name, self._root) for name in names]
        for path in paths:
            if not path.exists():
                raise SkillbenchError(
                    f"The config opens {path} to the sandbox, but it does not exist. "
                    "Create it, or take it out of `read` or `write`."
                )
        return paths
