"""pytest, through a plugin of ours."""

import json
import shlex

from skillbench.workspace import guest
from skillbench.workspace.process import Finished
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Job

_PLUGIN = "_skillbench_plugin"
_OPTIONS = ["-p", _PLUGIN, "-p", "no:randomly", "--rootdir=.", "--maxfail=0"]
_OPTIONS += ["--continue-on-collection-errors", "--tb=short", "--color=no", "-q"]


def script(job: Job) -> str:
    request = {
        "report": str(job.report_path),
        "tree": str(job.scratch.inside / "tree"),
        "packages": job.packages,
        "only": sorted(job.selection.only),
        "skip": sorted(job.selection.skip),
    }
    path = job.support("request.json", json.dumps(request).encode())
    for name, module in guest.modules().items():
        job.support(name, module.read())
    arguments = shlex.join([*_OPTIONS, *(f"./{file}" for file in job.selection.files)])
    command = job.command or '"$SKILLBENCH_PYTHON" -m _skillbench_main'
    return f"export SKILLBENCH_REQUEST={shlex.quote(str(path))}\n{command} {arguments}"


def read(job: Job, finished: Finished) -> Report:
    return Report.parse(job.report_text().split("\n"))
