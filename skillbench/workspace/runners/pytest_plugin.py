"""Selects tests and reports on them from inside a task's pytest process.

This file is copied into the sandbox and runs on the task's Python, so it keeps to old syntax
and imports nothing from skillbench.
"""

import json
import os
import sys
from typing import Any

import pytest

# Taken out of the environment so that a pytest started by a test doesn't report as well.
with open(os.environ.pop("SKILLBENCH_REQUEST"), encoding="utf-8") as _file:
    _request = json.load(_file)
_report = os.open(_request["report"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
_write, _dumps, _getpid = os.write, json.dumps, os.getpid  # tests may mock the originals
_pid = _getpid()
_MAX_TEXT = 20000


def _emit(event: str, **fields: object) -> None:
    if _getpid() == _pid:
        _write(_report, (_dumps(dict(fields, event=event)) + "\n").encode())


_emit("loaded")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Any:
    if hasattr(config.option, "numprocesses"):  # xdist's order differs from run to run
        config.option.numprocesses, config.option.dist = 0, "no"
    yield


def pytest_sessionstart() -> None:
    _emit("session")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: Any) -> None:
    only, skip = set(_request["only"]), set(_request["skip"])
    items[:] = [i for i in items if (not only or i.nodeid in only) and i.nodeid not in skip]


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        _emit("uncollected", id=report.nodeid, text=str(report.longrepr)[-_MAX_TEXT:])
    elif report.skipped:
        _emit("skipped", id=report.nodeid, text=_why_skipped(report))


def _why_skipped(report: Any) -> str:
    return str(report.longrepr[-1]) if isinstance(report.longrepr, tuple) else "expected to fail"


def pytest_runtest_logstart(nodeid: str) -> None:
    _emit("start", id=nodeid)


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        _emit("failed", id=report.nodeid, text=str(report.longrepr)[-_MAX_TEXT:])
    elif hasattr(report, "context"):  # a subtest speaks for its test only by failing
        return
    elif report.skipped or hasattr(report, "wasxfail"):
        _emit("skipped", id=report.nodeid, text=_why_skipped(report))
    elif report.when == "call":
        _emit("passed", id=report.nodeid)


def pytest_runtest_logfinish(nodeid: str) -> None:
    _emit("end", id=nodeid)


def pytest_sessionfinish(exitstatus: int) -> None:
    tree = os.path.realpath(_request["tree"]) + os.sep
    for name in _request["packages"]:
        path = getattr(sys.modules.get(name), "__file__", None)
        stdlib = path and os.path.dirname(os.__file__) in path and "-packages" not in path
        if path and not stdlib and not os.path.realpath(path).startswith(tree):
            _emit("foreign", id=name, text=path)
    if exitstatus in (0, 1, 5):  # all passed, some failed, none collected
        _emit("finished")
