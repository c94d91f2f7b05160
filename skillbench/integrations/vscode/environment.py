"""A trial's own copy of the test environment.

VS Code's agent has no sandbox. If it installed a package in the environment that grades, that
would change the verdicts of other trials.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from shlex import quote

from skillbench.storage import MB, cache_dir
from skillbench.workspace.environments.base import Environment
from skillbench.workspace.sandbox import Scratch

COPIES = "environment"  # in a trial's folder


def populate_with_copy(environment: Environment, folder: Path) -> dict[str, str]:
    """Add the environment to `folder`, and return the variables for the agent's terminal."""
    shared = _shared_folders(environment)
    moved = {str(old): str(folder / COPIES / str(n)) for n, old in enumerate(shared, start=1)}
    hidden = set(environment.hidden)

    def left_out(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name) in hidden]

    for old, new in moved.items():
        shutil.copytree(old, new, symlinks=True, ignore=left_out)
    scratch = Scratch(folder, folder)  # there is no sandbox, so paths are the same inside
    environment.populate(scratch)
    _redirect(folder, moved)

    env = environment.variables(scratch)
    path = [env.get("PATH"), *environment.programs, "${env:PATH}"]
    env["PATH"] = os.pathsep.join(map(str, filter(None, path)))
    return {name: _renamed(value, moved) for name, value in env.items()}


def _shared_folders(environment: Environment) -> list[Path]:
    """What we installed, or the user's virtual environment, but no compiler or interpreter."""
    ours = cache_dir() / "environments"
    return [p for p in environment.read if p.is_relative_to(ours) or (p / "pyvenv.cfg").exists()]


def _redirect(folder: Path, moved: Mapping[str, str]) -> None:
    """Make the links, scripts and settings that name a shared folder name its copy."""
    for path in list(_entries(folder)):
        if path.is_symlink():
            if (target := _renamed(os.readlink(path), moved)) != os.readlink(path):
                path.unlink()
                path.symlink_to(target)
        elif path.parent.name in ("bin", ".bin", ".cargo") and path.stat().st_size < MB:
            text = os.fsdecode(path.read_bytes())
            if "\0" not in text and (new := _renamed_script(text, moved)) != text:
                path.write_bytes(os.fsencode(new))


def _entries(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())


def _renamed_script(text: str, moved: Mapping[str, str]) -> str:
    """A first line can't hold a path with a space, so the script takes the Python on the PATH."""
    first, _, rest = text.partition("\n")
    if first.startswith("#!") and "python" in first and _renamed(first, moved) != first:
        return f"#!/usr/bin/env python\n{rest}"
    return _renamed(_renamed(text, {f" {a}": f" {quote(b)}" for a, b in moved.items()}), moved)


def _renamed(text: str, moved: Mapping[str, str]) -> str:
    for old, new in moved.items():
        text = text.replace(old, new)
    return text
