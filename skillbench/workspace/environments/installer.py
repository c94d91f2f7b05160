"""Run a package manager in the sandbox, since what it installs may have a build script.

It gets the network, the user's programs and the settings that lead to an index. It doesn't get the
rest of the home folder, or the user's other variables.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from miners.tree import Blob
from skillbench.config import InstallSettings
from skillbench.workspace.environments.cache import SetupError, failure
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.secrets import Redactor
from skillbench.workspace.trees import write_tree

# The variables of package managers, proxies, certificates and compilers.
_SETTING = re.compile(
    r"(?i)(UV_(?!PUBLISH_)|PIP_|NPM_CONFIG_|CMAKE_|PKG_CONFIG_|SSL_|OPENSSL_|RUSTUP_)\w+"
    r"|(HTTPS?|ALL|NO)_PROXY|\w+_CA_(BUNDLE|CERTS)|GIT_SSL_CAINFO|CARGO_HTTP_\w+"
    r"|CC|CXX|FC|(C|CXX|CPP|LD|F|ARCH|MAKE)FLAGS|CPATH|(LD_)?LIBRARY_PATH|JAVA_HOME|CUDA_HOME"
    r"|SDKROOT|MACOSX_DEPLOYMENT_TARGET"
)
_PATH = re.compile(r"""(?:file://|(?<![^\s=,"'])|(?<=:)(?!//))(/[^\s,:"'#?]+)""")
_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include", "etc/npmrc")
_SYSTEM_SETTINGS = [Path("/etc", name) for name in ("uv", "npmrc", "gitconfig", "ca-certificates")]
_SHUT_OUT = re.compile(
    r"publickey|Host key|could not read Username|Read-only file|No such file|not found at|\b401\b"
)
_REMEDY = " It ran in the sandbox: `[install]` in .bench/config.toml can open more to it."
_SCRIPT = 'io=$1; cd "$2" || exit; shift 2; exec "$@" >"$io/stdout"'


@dataclass(frozen=True)
class Installer:
    sandbox: Sandbox
    settings: InstallSettings
    redactor: Redactor

    def run(
        self,
        argv: Sequence[str],
        folder: Path,
        *,
        env: Mapping[str, str] | None = None,
        home: Mapping[str, str] | None = None,
        read: Sequence[Path] = (),
        write: Sequence[Path] = (),
        first_on_path: Sequence[Path] = (),
        noise: re.Pattern[str] | None = None,
    ) -> str:
        """Run `argv` in `folder`, which it may change, and return its output.

        `home` holds the user's own settings files, so the paths that they name are opened too.
        `noise` finds what to leave out of an error, so that its cause comes first.
        """
        name, home = Path(argv[0]).name, home or {}
        search = os.pathsep.join([*map(str, first_on_path), *os.get_exec_path()])
        if not shutil.which(argv[0], path=search):
            raise SetupError(f"{name} is not on the PATH. Install it.")
        variables = _users_variables()
        named = [path for text in (*variables.values(), *home.values()) for path in paths_in(text)]
        programs = [Path(os.path.realpath(p)) for p in os.get_exec_path() if os.path.isabs(p)]
        programs = list(dict.fromkeys([*first_on_path, *programs]))
        variables["PATH"] = os.pathsep.join(map(str, programs))
        libraries = [place.parent / part for place in programs for part in _BESIDE_PROGRAMS]
        for path in write:
            path.mkdir(parents=True, exist_ok=True)
        writable = [*self.settings.write, *map(str, [folder, *write])]
        access = self.settings.model_copy(update={"network": True, "write": writable})
        with self.sandbox.scratch() as scratch:
            write_tree(
                {p: Blob.of(t.encode()) for p, t in home.items() if t}, scratch.host / "home"
            )
            finished = self.sandbox.run(
                ["/bin/sh", "-c", _SCRIPT, "sh", str(scratch.inside / "io"), str(folder), *argv],
                scratch,
                access,
                env=variables | dict(env or {}),
                read=_outermost([*read, *named, *_SYSTEM_SETTINGS, *programs, *libraries]),
            )
            output = plain_file(scratch.host / "io/stdout").decode(errors="replace")
        if finished.limit:
            raise SetupError(f"{name} reached the {finished.limit} limit. Raise it in `[install]`.")
        if finished.exit_code:
            said = self.redactor.redact(finished.output.strip() or output)
            said = (noise and noise.sub("", said).strip()) or said
            raise failure(name, said, folder, _REMEDY if _SHUT_OUT.search(said) else "")
        return output


def paths_in(text: str) -> Iterator[Path]:
    """The absolute paths and `file:` addresses in a setting."""
    return (Path(os.path.normpath(unquote(path))) for path in _PATH.findall(text))


def users_file(*paths: str | Path | None) -> str:
    """The text of the first of these files that exists."""
    found = next((Path(path) for path in paths if path and os.path.isfile(path)), None)
    return found.read_text(errors="replace") if found else ""


def _users_variables() -> dict[str, str]:
    variables = {"RUSTUP_HOME": str(Path.home() / ".rustup")}  # for packages written in Rust
    for name, value in os.environ.items():
        if _SETTING.fullmatch(name) and name.isascii():
            is_file = os.path.isabs(value) and os.path.isfile(value)
            variables[name] = os.path.realpath(value) if is_file else value
    return variables


def _outermost(paths: Sequence[Path]) -> list[Path]:
    """Those that exist and are in no other, but none that would open the whole home folder."""
    home = Path.home().resolve()
    found = {path for path in paths if os.path.isfile(path) or os.path.isdir(path)}
    found = {path for path in found if not home.is_relative_to(path.resolve())}
    return sorted(path for path in found if found.isdisjoint(path.parents))
