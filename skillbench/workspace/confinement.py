"""Build the command lines that confine a process: bubblewrap's, and macOS's sandbox-exec's."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from glob import glob
from pathlib import Path

# Where bubblewrap shows a scratch folder. It is fixed, so that paths in test output repeat.
INSIDE = Path("/sandbox")
WRITABLE = ("tree", "home", "io")
RESOLVER = "resolv.conf"  # in a scratch folder, to stand in for the system's

_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"]
_ETC = [
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release"),
    *("passwd", "group", "hosts", "nsswitch.conf", "services", "protocols", "mime.types"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
    *("fonts", "terminfo", "crypto-policies"),
]
# Settings without which a system's toolchain can't start. Maven's settings.xml may hold passwords.
_TOOLCHAINS = ["java", "java-*", "m2.conf", "maven/m2.conf", "maven/logging", "php/*/cli"]
_TOOLCHAINS += ["php/*/mods-available"]
_MACOS_SYSTEM = ["/usr", "/bin", "/sbin", "/System", "/Library/Developer", "/opt/homebrew"]
_MACOS_SYSTEM += ["/private/etc", "/private/var/db/timezone", "/private/var/select", "/dev"]


@dataclass(frozen=True)
class Visibility:
    """What a process sees, beyond the system's programs and its own scratch folder."""

    read: list[Path]
    write: list[Path]
    private: list[Path]  # hidden even when a visible folder holds them
    network: bool
    ports: Sequence[int] = ()  # on localhost
    sockets: Sequence[Path] = ()


def bubblewrap(program: str, scratch: Path, visible: Visibility) -> list[str]:
    argv = [program, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    argv += ["--hostname", "localhost", "--proc", "/proc", "--dev", "/dev"]
    argv += ["--bind", str(scratch / "tmp"), "/tmp", "--bind", str(scratch / "shm"), "/dev/shm"]
    if visible.network:
        argv += ["--share-net", "--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
    else:  # some libraries can't be imported without this file
        argv += ["--ro-bind", str(scratch / RESOLVER), "/etc/resolv.conf"]
    for name in [*_ETC, *_toolchain_settings()]:
        argv += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]

    system = [path for path in map(Path, _SYSTEM) if path.exists()]
    for link in filter(Path.is_symlink, system):
        argv += ["--symlink", os.readlink(link), str(link)]
    mounts = {path: "--ro-bind" for path in system if not path.is_symlink()}
    for path in [*visible.read, *visible.sockets]:
        is_in_system = any(map(path.is_relative_to, system))
        if not is_in_system or any(map(path.is_relative_to, visible.private)):
            mounts[path] = "--ro-bind"
    mounts |= dict.fromkeys(visible.write, "--bind")
    masks = {alias for path in visible.private for alias in _aliases(path, list(mounts))}
    # Outer paths first, so that a folder can be opened inside a hidden one and the reverse.
    for path in sorted(mounts.keys() | masks, key=lambda path: path.parts):
        if path in mounts:
            argv += [mounts[path], str(path), str(path)]
        elif path.is_dir():
            argv += ["--tmpfs", str(path)]
        else:
            argv += ["--ro-bind", os.devnull, str(path)]
    for path in sorted(filter(Path.is_dir, masks - mounts.keys())):
        argv += ["--remount-ro", str(path)]

    argv += ["--ro-bind", str(scratch / "support"), str(INSIDE / "support")]
    for name in WRITABLE:
        argv += ["--bind", str(scratch / name), str(INSIDE / name)]
    return [*argv, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(INSIDE / "tree")]


@cache
def _toolchain_settings() -> list[str]:
    return sorted(name for pattern in _TOOLCHAINS for name in glob(pattern, root_dir="/etc"))


def _aliases(path: Path, mounts: list[Path]) -> list[Path]:
    """Where `path` would show through `mounts`."""
    if not path.exists():
        return []
    real = path.resolve()
    return [
        mount / real.relative_to(mount.resolve())
        for mount in mounts
        if real.is_relative_to(mount.resolve())
    ]


def sandbox_exec(program: str, scratch: Path, visible: Visibility) -> list[str]:
    # The last rule that matches wins, so outer paths come first here too.
    rules = dict.fromkeys(map(Path.resolve, visible.private), "deny file-read-data")
    for path in [*map(Path, _MACOS_SYSTEM), *visible.read]:
        rules[path.resolve()] = "allow file-read*"
    for path in [scratch, *visible.write]:
        rules[path.resolve()] = "allow file-read* file-write*"
    profile = [
        '(version 1) (deny default) (import "system.sb")',
        "(allow process-exec process-fork sysctl-read file-read-metadata file-ioctl ipc-posix*)",
        "(allow signal (target same-sandbox))",
        '(allow file-write-data (literal "/dev/null"))',
        "(allow network* system-socket mach-lookup)" if visible.network else "(deny network*)",
        *(f'(allow network-outbound (remote ip "localhost:{port}"))' for port in visible.ports),
        *(f"(allow network-outbound (literal {_quoted(p.resolve())}))" for p in visible.sockets),
        *(
            f"({rule} (subpath {_quoted(path)}))"
            for path, rule in sorted(rules.items(), key=lambda item: item[0].parts)
        ),
    ]
    return [program, "-p", "\n".join(profile)]


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
