"""How to get a sandbox on this system."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_INSTALLERS = {
    "apt": "apt install",
    "dnf": "dnf install",
    "pacman": "pacman -S",
    "zypper": "zypper install",
    "apk": "apk add",
}
_CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))
_SETTINGS = Path("/proc/sys")
# Each kernel setting that withholds user namespaces: the value that does, and one that doesn't.
_NAMESPACE_SETTINGS = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}
_MACOS = "macOS has it in /usr/bin, and it can't start inside another sandbox: use a plain terminal"


def for_missing() -> str:
    if sys.platform == "darwin":
        return _MACOS
    install = next((how for name, how in _INSTALLERS.items() if shutil.which(name)), "apt install")
    sudo = "sudo " if os.geteuid() else ""  # a container's root seldom has it
    return ". ".join([f"Run `{sudo}{install} bubblewrap`", *_for_namespaces()])


def for_refused() -> str:
    """For a sandbox that is installed, and can't start."""
    if sys.platform == "darwin":
        return _MACOS
    return ". ".join(_for_namespaces()) or (
        "It needs user namespaces, which AppArmor, SELinux or a container such as Docker's may "
        "withhold: see docs/configuration.md"
    )


def _for_namespaces() -> list[str]:
    """Each thing here that withholds user namespaces, with its remedy."""
    remedies = []
    if any(map(Path.exists, _CONTAINER_MARKS)):
        remedies.append(
            "A container withholds user namespaces by default: in Docker, start it with "
            "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined`"
        )
    for name, (withheld, allowed) in _NAMESPACE_SETTINGS.items():
        with suppress(OSError):
            if (_SETTINGS / name.replace(".", "/")).read_text().strip() == withheld:
                who = "AppArmor" if "apparmor" in name else "The kernel"
                remedies.append(
                    f"{who} withholds user namespaces: run `sudo sysctl -w {name}={allowed}`"
                )
    return remedies
