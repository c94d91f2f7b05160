"""What only the user can allow, and never a file that came with a repository."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from miners.git import Git, HistoryError
from skillbench.config import CONFIG, Config
from skillbench.errors import SkillbenchError, explained
from skillbench.storage import digest, file_sha256, located, write_bytes
from skillbench.text import StrPath, one_line

UNSANDBOXED = "SKILLBENCH_UNSANDBOXED"  # at 1, a model's code may run with no sandbox
TRUST_CONFIG = "SKILLBENCH_TRUST_CONFIG"  # at 1, any config counts as accepted

_OPENINGS = ("network", "ports", "sockets", "read", "write", "pass_env", "files", "reset")
_PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*[td]?")


class Unconfined(SkillbenchError):
    """A model's code would run with no sandbox, and the user has not allowed that."""


def is_given(variable: str) -> bool:
    return os.environ.get(variable) == "1"


@explained()
def trust(root: StrPath = ".") -> list[str]:
    """Accept `.bench/config.toml` as it is now, and return the settings that needed that."""
    root = Path(root)
    if asked := requests(Config.load(root), root):
        write_bytes(_config_record(root), b"")
    return asked


def require_trusted(config: Config, root: Path) -> None:
    asked = requests(config, root)
    if asked and not (is_given(TRUST_CONFIG) or _config_record(root).exists()):
        settings = "".join(f"\n  {one_line(setting, 400)}" for setting in asked)
        raise SkillbenchError(
            f"{root / CONFIG} reaches outside the sandbox, and you have not accepted it as it is:"
            f"{settings}\nRead it, and then run `skillbench trust`. In CI, give --trust-config."
        )


def requests(config: Config, root: Path) -> list[str]:
    """The settings that run a command on this machine, or open a part of it to the sandbox."""
    return [f"{key} = {json.dumps(value, default=str)}" for key, value in _requests(config, root)]


def _requests(config: Config, root: Path) -> Iterator[tuple[str, object]]:
    for table in ("tests", "agent", "install"):
        settings = getattr(config, table).model_dump()
        yield from ((f"{table}.{key}", settings[key]) for key in _OPENINGS if settings.get(key))
    if not config.sandbox.enabled:
        yield "sandbox.enabled", False
    for name, harness in config.harness.items():
        if harness.get("read"):
            yield f"harness.{name}.read", harness["read"]
        program = str(harness.get("program", ""))
        if "/" in program and not _is_inside(located(program, root), root):
            yield f"harness.{name}.program", program


def trust_python(python: Path, root: Path) -> None:
    """Remember that the user named `python`, so that tasks mined with it may name it too."""
    if python.is_file() and not _is_users_python(python, root):
        write_bytes(_python_record(python), b"")


def require_trusted_python(python: Path, root: Path) -> None:
    """A Python runs outside the sandbox to describe itself, and its folders are then opened."""
    if not (_is_users_python(python, root) or _python_record(python).exists()):
        raise SkillbenchError(
            f"{python} would run outside the sandbox, and may not be a Python of your own. "
            "If it is, name it once with --python. If not, name another."
        )


def _is_users_python(python: Path, root: Path) -> bool:
    """Whether it has a Python's name, and can't have come with a clone."""
    if not _PYTHON_NAME.fullmatch(python.name):
        return False
    folder = python.parent.resolve()
    is_inside = _is_inside(folder, root)
    try:
        git = Git(root if is_inside else folder)
        return bool(git.run("ls-files", "--others", "--", f":(literal){folder / python.name}"))
    except HistoryError:
        return not is_inside


def _is_inside(path: Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root.resolve())


def _config_record(root: Path) -> Path:
    """The folder counts too, since the same command runs other scripts in another clone."""
    return _record(str(root.resolve()), file_sha256(root / CONFIG))


def _python_record(python: Path) -> Path:
    return _record(str(python), file_sha256(python))


def _record(*accepted: str) -> Path:
    """Not in the cache, which CI restores from other runs."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(state, "skillbench/trusted", digest(accepted))
