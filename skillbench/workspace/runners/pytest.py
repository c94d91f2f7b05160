"""pytest, through a plugin of ours that picks the tests and reports on them. Ids are pytest's."""

import json
import shlex

from skillbench.workspace import injected
from skillbench.workspace.runners.base import Invocation

_MODULES = ["_skillbench_plugin.py", "_skillbench_main.py", "_skillbench_bytecode.py"]
_WATCHING = ["_skillbench_watch.py", "_skillbench_state.py"]
_OPTIONS = ["-p", "_skillbench_plugin", "--rootdir=."]
_OPTIONS += ["--continue-on-collection-errors", "--tb=short", "--color=no", "-q"]


def script(run: Invocation) -> str:
    request = {
        "report": str(run.report_path),
        "tree": str(run.scratch.inside / "tree"),
        "packages": run.packages,
        "only": sorted(run.selection.only),
        "skip": sorted(run.selection.skip),
        "cpu_limit": run.selection.cpu_limit,
        "watch": run.selection.watch,
        "watch_state": sorted(run.selection.watch_state),
    }
    path = run.add_file("request.json", json.dumps(request).encode())
    for name in _MODULES + (_WATCHING if run.selection.watch or run.selection.watch_state else []):
        run.add_file(name, injected.source(name))
    options = [*_OPTIONS, f"--maxfail={run.selection.max_failures}"]
    arguments = shlex.join([*options, *(f"./{file}" for file in run.selection.files)])
    command = run.command or '"$SKILLBENCH_PYTHON" -m _skillbench_main'
    return f"export SKILLBENCH_REQUEST={shlex.quote(str(path))}\n{command} {arguments}"
