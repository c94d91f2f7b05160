"""Grades an exported task in its container, where there is no skillbench and Python may be 3.6.

Run as a program, this puts the tests in place, runs them, and exits with 0 if they all pass. It
also loads itself into pytest as a plugin, to learn each test's result.

PYTEST_DONT_REWRITE
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any

_REPORT = "SKILLBENCH_REPORT"
_OPTIONS = ["-p", "_skillbench_verifier", "--rootdir=.", "--maxfail=0"]
_OPTIONS += ["--continue-on-collection-errors", "--tb=short", "--color=no", "-q"]

_report = os.open(os.environ.get(_REPORT, os.devnull), os.O_WRONLY | os.O_APPEND)
_write, _dumps = os.write, json.dumps  # tests may mock the originals


def pytest_cmdline_main(config: Any) -> None:
    """Keep pytest-randomly from changing the order, or from picking a seed."""
    if hasattr(config.option, "randomly_seed"):
        config.option.randomly_reorganize = False
        if config.option.randomly_seed in ("default", "last"):
            config.option.randomly_seed, config.option.randomly_reset_seed = 0, False


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        passed = False
    elif hasattr(report, "context"):  # a subtest that passes doesn't make its test pass
        return
    elif report.skipped or hasattr(report, "wasxfail"):
        passed = False
    elif report.when == "call":
        passed = True
    else:
        return
    _write(_report, (_dumps([report.nodeid, passed]) + "\n").encode())


def _restore(request: "dict[str, Any]", here: str) -> None:
    unwanted = list(request["remove"])
    for folder, _, names in os.walk("."):
        unwanted += [os.path.join(folder, n) for n in names if n in request["config_files"]]
    for path in unwanted:
        with suppress(FileNotFoundError):
            os.remove(path)
    # -m gives the files today's date, so that Python can't mistake old bytecode for theirs.
    subprocess.check_call(["tar", "--no-same-owner", "-xmf", os.path.join(here, "files.tar")])


def _passing(request: "dict[str, Any]", here: str) -> "set[str]":
    prefix = request["folder"] and request["folder"] + "/"
    files = sorted({"./" + test[len(prefix) :].partition("::")[0] for test in request["tests"]})
    command = " ".join([request["command"], *map(shlex.quote, _OPTIONS + files)])
    with tempfile.NamedTemporaryFile() as report:
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), here]))
        env = {**os.environ, "PYTHONPATH": path, _REPORT: report.name}
        process = subprocess.Popen(
            command, shell=True, cwd=prefix or ".", env=env, start_new_session=True
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(request["timeout"])
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        events = [json.loads(line) for line in report if line.endswith(b"\n")]
    failed = {name for name, passed in events if not passed}
    return {prefix + name for name, _ in events if name not in failed}


def main() -> int:
    here = os.path.dirname(os.path.abspath(__file__))
    with open(os.path.join(here, "request.json")) as file:
        request = json.load(file)
    _restore(request, here)
    passing = _passing(request, here)
    for test in request["tests"]:
        verdict = "PASSED" if test in passing else "FAILED"
        os.write(1, f"\n[{verdict}] {test}".encode(errors="backslashreplace"))
    os.write(1, b"\n")
    return 0 if passing.issuperset(request["tests"]) else 1


if __name__ == "__main__":
    sys.exit(main())
