"""Selects tests and reports on them from inside a task's pytest process. PYTEST_DONT_REWRITE"""

import gc
import json
import os
import signal
import sys
import time
from importlib import import_module
from types import FunctionType
from typing import Any

import pytest

# Taken out of the environment so that a pytest started by a test doesn't report as well.
with open(os.environ.pop("SKILLBENCH_REQUEST"), encoding="utf-8") as _file:
    _request = json.load(_file)
_report = os.open(_request["report"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
_write, _dumps, _getpid = os.write, json.dumps, os.getpid  # tests may mock the originals
_clock, _set_timer = time.process_time, signal.setitimer
_pid = _getpid()
_MAX_TEXT = 20000


def _emit(event: str, **fields: object) -> None:
    if _getpid() == _pid:
        _write(_report, (_dumps(dict(fields, event=event)) + "\n").encode())


_emit("loaded")
_bytecode = import_module("_skillbench_bytecode")
_tree = os.path.realpath(_request["tree"]) + os.sep
_only, _skip = set(_request["only"]), set(_request["skip"])
_only_text = "\n".join(_only)
_parsed: "dict[str, Any]" = {}  # syntax trees, by their source
_ranges: "dict[tuple[str, int], Any]" = {}
_started = _slowest = 0.0
_watch: Any = None
if _request["watch"] or _request["watch_state"]:
    _watch = import_module("_skillbench_watch").Watch(_tree, set(_request["watch_state"]))


def _parse_each_file_once(code: Any) -> None:
    """Cache for `_pytest._code.code`, which parses a whole file again for every failure."""
    parameters = ("lineno", "source", "assertion", "astnode")
    if not _bytecode.has_signature(code, "getstatementrange_ast", *parameters):
        return
    original = code.getstatementrange_ast

    def statement_range(
        lineno: int, source: Any, assertion: bool = False, astnode: Any = None
    ) -> Any:
        text = str(source)
        if (text, lineno) not in _ranges:
            _ranges[text, lineno] = original(lineno, source, assertion, _parsed.get(text, astnode))
            _parsed[text] = _ranges[text, lineno][0]
        return _ranges[text, lineno]

    code.getstatementrange_ast = statement_range


if not os.path.realpath(pytest.__file__).startswith(_tree):  # or pytest is the code under test
    _bytecode.serve_pytest(sys.modules.get("_pytest.assertion.rewrite"))
    _parse_each_file_once(sys.modules.get("_pytest._code.code"))


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Any:
    if hasattr(config.option, "numprocesses"):  # xdist's order differs from run to run
        config.option.numprocesses, config.option.dist = 0, "no"
    if hasattr(config.option, "randomly_seed"):  # it stays loaded, since settings may name it
        config.option.randomly_reorganize = False
        if config.option.randomly_seed in ("default", "last"):
            config.option.randomly_seed, config.option.randomly_reset_seed = 0, False
    yield


def pytest_sessionstart(session: Any) -> None:
    if _watch:
        session.config.pluginmanager.register(_watch)
    _emit("session")


def pytest_pycollect_makeitem(collector: Any, name: str, obj: object) -> "list[object] | None":
    """Don't collect a function that no selected test comes from: it may have thousands of cases.

    It is collected if its name occurs anywhere in a selected id, which errs on the safe side.
    """
    is_unwanted = isinstance(obj, FunctionType) and _only and name not in _only_text
    return [] if is_unwanted and not _may_be_relabelled(collector.config) else None


def _may_be_relabelled(config: Any) -> bool:
    """Whether a plugin or a conftest gets to change tests' ids before they are chosen."""
    names = ["pycollect_makeitem", "make_collect_report", "generate_tests", "itemcollected"]
    names += ["collection_modifyitems"]
    hooks = [getattr(config.hook, "pytest_" + name) for name in names]
    modules = {one.function.__module__ for hook in hooks for one in hook.get_hookimpls()}
    return any(name != __name__ and not name.startswith("_pytest.") for name in modules)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: Any) -> None:
    for item in items:  # a doctest that was moved keeps its id; see `miners/doctests.py`
        item._nodeid = item.nodeid.replace(".__test__.skillbench.", ".")
    items[:] = [i for i in items if (not _only or i.nodeid in _only) and i.nodeid not in _skip]


def pytest_collection_finish() -> None:
    gc.collect()  # so that later collections don't depend on how much was compiled


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        _emit("uncollected", id=report.nodeid, text=str(report.longrepr)[-_MAX_TEXT:])
    elif report.skipped:
        _emit("skipped", id=report.nodeid, text=_why_skipped(report))


def _why_skipped(report: Any) -> str:
    return str(report.longrepr[-1]) if isinstance(report.longrepr, tuple) else "expected to fail"


def pytest_runtest_logstart(nodeid: str) -> None:
    global _started
    _emit("start", id=nodeid)
    _started = _clock()
    if _request["cpu_limit"]:  # the signal ends the process, even in a loop in compiled code
        _set_timer(signal.ITIMER_PROF, _request["cpu_limit"])


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        _emit("failed", id=report.nodeid, text=str(report.longrepr)[-_MAX_TEXT:])
    elif hasattr(report, "context"):  # a subtest counts only if it fails
        return
    elif report.skipped or hasattr(report, "wasxfail"):
        _emit("skipped", id=report.nodeid, text=_why_skipped(report))
    elif report.when == "call":
        _emit("passed", id=report.nodeid)


def pytest_runtest_logfinish(nodeid: str) -> None:
    global _slowest
    if _request["cpu_limit"]:
        _set_timer(signal.ITIMER_PROF, 0)
    _slowest = max(_slowest, _clock() - _started)
    _emit("end", id=nodeid)


def pytest_sessionfinish(exitstatus: int) -> None:
    _emit("slowest", text=_slowest)
    if _watch:
        _emit("notes", text=_dumps(_watch.notes()))
    _parsed.clear()
    _ranges.clear()
    _bytecode.save_notes()
    for name in _request["packages"]:
        path = getattr(sys.modules.get(name), "__file__", None)
        stdlib = path and os.path.dirname(os.__file__) in path and "-packages" not in path
        if path and not stdlib and not os.path.realpath(path).startswith(_tree):
            _emit("foreign", id=name, text=path)
    if exitstatus in (0, 1, 5):  # all passed, some failed, none collected
        _emit("finished")
    getattr(gc, "freeze", gc.collect)()  # speeds up the exit
