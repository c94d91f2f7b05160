"""An installed harness: how to start it in the sandbox, and which version it is."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from skillbench.agents.external.adapter import Adapter, fill
from skillbench.config import Access
from skillbench.errors import SkillbenchError
from skillbench.storage import located
from skillbench.text import one_line
from skillbench.workspace.consent import require_trusted_python
from skillbench.workspace.python import interpreters
from skillbench.workspace.python.interpreters import Interpreter
from skillbench.workspace.sandbox import Sandbox

_VERSION = re.compile(r"\d+(\.\d+)+([-+]?[0-9A-Za-z]+(\.[0-9A-Za-z]+)*)*+")
# The second form is what installers write when the interpreter's path is long or has a space.
_PYTHON_SHEBANG = re.compile(
    r"""#! ?(/\S*/python[\d.]*)\s|#!/bin/sh\n'''exec' ["']?(/.+?)["']? "\$0\""""
)
_ENV_SHEBANG = re.compile(r"#! ?/usr/bin/env +(?:-S +)?([\w.-]+) *(.*)")


@dataclass(frozen=True)
class InstalledHarness:
    adapter: Adapter
    argv: list[str]
    read: list[Path]  # what the sandbox must show for it to run
    helpers: dict[str, Path]  # other programs to put on its PATH
    version: str
    python: Interpreter | None = None  # that runs it, if it is a Python script
    hidden: Sequence[Path] = ()  # inside `read`

    @classmethod
    def find(
        cls, name: str, adapter: Adapter, root: Path, sandbox: Sandbox, access: Access
    ) -> "InstalledHarness":
        """Asks it for its version inside the sandbox, which also proves that it can run there."""
        table = f"[harness.{name}] in .bench/config.toml"
        wanted = str(located(adapter.program, root)) if "/" in adapter.program else adapter.program
        if not (found := shutil.which(wanted)):
            install = f"Install it with `{adapter.install}`" if adapter.install else "Install it"
            raise SkillbenchError(
                f"{name} needs {wanted}, which is not installed. {install}, or set `program` "
                f"under {table}."
            )
        argv, read, python = _command_and_files(Path(found).resolve(), root)
        for path in (located(path, root) for path in adapter.read):
            if not path.exists():
                raise SkillbenchError(f"`read` under {table} names {path}, which does not exist.")
            read.append(path)
        helpers = {}
        for helper in adapter.needs:
            if not (helper_path := shutil.which(helper)):
                raise SkillbenchError(f"{name} needs the program `{helper}`. Install it.")
            helpers[helper] = Path(helper_path).resolve()
            read += _with_libraries(helpers[helper])

        with sandbox.scratch() as scratch:
            folders = {folder: str(scratch.inside / folder) for folder in ("home", "tree", "io")}
            env = {key: fill(value, folders) for key, value in adapter.env.items()}
            arguments = [fill(argument, folders) for argument in adapter.version]
            finished = sandbox.run([*argv, *arguments], scratch, access, env=env, read=read)
        # Warnings are searched last, since they may give another version, such as Python's.
        lines = sorted(finished.output.splitlines(), key=lambda line: "warn" in line.lower())
        if finished.exit_code or not (version := _VERSION.search("\n".join(lines))):
            said = one_line(finished.output[-300:], 300) or f"exit code {finished.exit_code}"
            raise SkillbenchError(
                f"{found} did not give its version ({said}). If it is a shim, or needs other "
                f"files, set `program` or `read` under {table}."
            )
        return cls(adapter, argv, read, helpers, version[0][:60], python)


def _command_and_files(
    program: Path, root: Path
) -> tuple[list[str], list[Path], Interpreter | None]:
    """A script's interpreter is looked up now, because the PATH in the sandbox is the task's."""
    with program.open("rb") as file:
        head = file.read(2048).decode(errors="replace")
    packages = [folder for folder in program.parents if folder.name == "node_modules"]
    files = [packages[-1] if packages else program]
    python = None
    if shebang := _PYTHON_SHEBANG.match(head):
        python = shebang[1] or shebang[2]
    elif (shebang := _ENV_SHEBANG.match(head)) and (runner := shutil.which(shebang[1])):
        if not shebang[1].startswith("python"):
            real = Path(runner).resolve()
            argv = [str(real), *shebang[2].split(), str(program)]
            return argv, files + _with_libraries(real), None
        python = runner
    if python is None or not os.path.exists(python):
        return [str(program)], files, None
    require_trusted_python(Path(python).absolute(), root)
    interpreter = interpreters.describe(Path(python))
    files += interpreter.folders([Path.home(), root.resolve()])
    # Without -I it could import the task's own copy of a package, such as click, from PYTHONPATH.
    return [str(interpreter.python), "-I", str(program)], files, interpreter


def _with_libraries(program: Path) -> list[Path]:
    """Some builds, such as conda's, keep their shared libraries in `../lib`."""
    folder = program.parent.parent / "lib"
    return [program, folder] if any(folder.glob("*.so*")) else [program]
