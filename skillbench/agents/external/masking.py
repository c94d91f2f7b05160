"""Hide a harness's own copy of the project under test, which may already hold a task's fix."""

import glob
import shutil
from dataclasses import replace
from pathlib import Path

from skillbench.agents.external.program import InstalledHarness
from skillbench.workspace.environments.cache import run_tool
from skillbench.workspace.python.interpreters import Interpreter, copies_under
from skillbench.workspace.testbed import Testbed

_START = (
    "import runpy, sys; sys.path.insert(0, sys.argv[1]); del sys.argv[:2]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def masked(harness: InstalledHarness, testbed: Testbed) -> InstalledHarness:
    names, python = list(testbed.environment.packages), harness.python
    if python is None:
        return replace(
            harness, hidden=[*_node_copies(harness, names), *copies_under(harness.read, names)]
        )
    if not (copies := python.copies_of(names)):
        return harness
    # The harness may need the package, as aider needs click. So it gets one with no source.
    files = (file for copy in copies for file in (copy, *copy.rglob("*.py")))
    key = ["compiled", str(python.python), {str(f): f.stat().st_mtime_ns for f in files}]
    compiled = testbed.host.environments.folder(key, lambda to: _compile(python, copies, to))
    *start, program = harness.argv
    argv = [*start, "-c", _START, str(compiled), program]
    return replace(harness, argv=argv, read=[*harness.read, compiled], hidden=copies)


def _compile(python: Interpreter, copies: list[Path], folder: Path) -> None:
    for site in reversed(python.sites):  # so that the one it would import is copied last
        for copy in (path for path in copies if path.is_relative_to(site)):
            target = folder / copy.relative_to(site)
            if copy.is_dir():
                shutil.copytree(copy, target, dirs_exist_ok=True)
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(copy, target)
    code = "import compileall; compileall.compile_dir('.', quiet=2, legacy=True, optimize=2)"
    run_tool([str(python.python), "-I", "-c", code], folder)
    for source in list(folder.rglob("*.py")):
        source.unlink()
    for cache in list(folder.rglob("__pycache__")):  # which keeps docstrings
        shutil.rmtree(cache)


def _node_copies(harness: InstalledHarness, names: list[str]) -> list[Path]:
    folders = [path for path in harness.read if path.name == "node_modules"]
    patterns = [p + glob.escape(name) for name in names for p in ("", "**/node_modules/")]
    found = (path for folder in folders for pattern in patterns for path in folder.glob(pattern))
    return [path for path in found if not Path(harness.argv[-1]).is_relative_to(path)]
