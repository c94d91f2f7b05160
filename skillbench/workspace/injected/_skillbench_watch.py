"""A pytest plugin that notes what each test runs, reads and leaves behind. PYTEST_DONT_REWRITE

`coverage.py` reads the notes. What happens outside any one test is put down to the id "".
"""

import linecache
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from types import CodeType
from typing import Any

import pytest

_state = import_module("_skillbench_state")
_STARTS = {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn"}
_WRITES = {"os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "sqlite3.connect"}
_EVENTS = {"open", "sys.settrace", "sys.setprofile", *_STARTS, *_WRITES}
_MONITOR = 4  # a tool's id that Python reserves for nobody
_clock = time.process_time  # tests may mock the original


class _MonitoredCalls:
    """From Python 3.12, a function can report its first call and then run at full speed."""

    def __init__(self) -> None:
        self._codes: list[CodeType] = []
        self._monitoring = monitoring = vars(sys)["monitoring"]
        monitoring.use_tool_id(_MONITOR, "skillbench")
        events = monitoring.events.PY_START, monitoring.events.PY_RESUME
        for event in events:
            monitoring.register_callback(_MONITOR, event, self._note)
        monitoring.set_events(_MONITOR, sum(events))

    def _note(self, code: CodeType, offset: int) -> object:
        self._codes.append(code)
        return self._monitoring.DISABLE

    def start(self) -> None:
        self._monitoring.restart_events()

    def stop(self) -> "list[CodeType]":
        codes, self._codes = self._codes, []
        return codes


class _ProfiledCalls:
    """The profiler is quicker than a trace function, and leaves that free for coverage.py."""

    def __init__(self) -> None:
        self._profiler = import_module("_lsprof").Profiler()
        self._in_threads: dict[int, CodeType] = {}
        threading.setprofile(self._note)

    def _note(self, frame: Any, event: str, argument: object) -> None:
        if event == "call":
            self._in_threads[id(frame.f_code)] = frame.f_code

    def start(self) -> None:
        self._profiler.enable(subcalls=False, builtins=False)

    def stop(self) -> "list[CodeType]":
        self._profiler.disable()
        others, self._in_threads = self._in_threads, {}
        codes = [entry.code for entry in self._profiler.getstats()]
        self._profiler.clear()
        return [*codes, *others.values()]


class Watch:
    """Given `only`, it just finds which of those tests leave something behind, and costs less."""

    def __init__(self, tree: str, only: "set[str]") -> None:
        self._tree, self._only = tree, only
        self._paths: dict[str, str | None] = {}  # in the tree, by the name that Python knows
        # A place is a path and the first line of a function, or 0 for the file's text.
        self._places: dict[tuple[str, int], int] = {}  # each one's bit
        self._reached: dict[str, int] = defaultdict(int)
        self._seconds: dict[str, float] = {}
        self._opaque: set[str] = set()  # tests that may have run anything, unseen
        self._stateful: set[str] = set()
        self._groups: list[list[str]] = []  # the tests that shared each value of a fixture
        self._users: dict[Any, list[str]] = {}  # those groups whose fixture is still set up
        self._state = _state.State(tree)
        self._has_looked = False  # at the state, since the last test
        self._owner: str | None = ""  # who what happens is put down to; None for our own work
        self._may_have_written, self._has_spawned = True, False
        self._was_a_plugins = False  # a process that a plugin started, as to ask git a question
        self._child_times = os.times()[2:4]
        for module in list(sys.modules.values()):  # we missed whatever their import ran
            self._reach(self._path(str(getattr(module, "__file__", ""))), 0)
        calls = _MonitoredCalls if hasattr(sys, "monitoring") else _ProfiledCalls
        self._calls = None if only else calls()
        if self._calls:
            self._calls.start()
        sys.addaudithook(self._audit)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Any:
        self._turn_to(None)
        is_wanted = not self._only or item.nodeid in self._only
        if is_wanted and not self._has_looked:
            self._has_state_changed()
        self._turn_to(item.nodeid)
        started = _clock()
        yield
        self._seconds[item.nodeid] = _clock() - started
        self._turn_to(None)
        self._may_have_written |= item.nodeid in self._opaque
        if is_wanted and self._has_state_changed():
            self._stateful.add(item.nodeid)
        self._has_looked = is_wanted
        for name in list(filter(self._path, list(linecache.cache))):  # or the next read is unseen
            del linecache.cache[name]
        self._turn_to("")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Any:
        if fixturedef.scope == "function":
            yield
            return
        test = self._owner
        self._turn_to("")
        yield
        self._turn_to(test)
        if _may_hold_state(fixturedef):
            self._users[fixturedef] = []
            self._groups.append(self._users[fixturedef])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: Any) -> None:
        # The request also knows the fixtures that the test asked for as it ran.
        names = getattr(getattr(item, "_request", None) or item, "fixturenames", ())
        for fixturedef, users in self._users.items():
            if fixturedef.argname in names:
                users.append(item.nodeid)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._users.pop(fixturedef, None)

    def notes(self) -> "dict[str, object]":
        self._turn_to(None)
        return {
            "places": list(self._places),
            "reached": {test: format(bits, "x") for test, bits in self._reached.items()},
            "seconds": self._seconds,
            "opaque": sorted(self._opaque),
            "stateful": sorted(self._stateful),
            "groups": [group for group in self._groups if len(group) > 1],
        }

    def _has_state_changed(self) -> bool:
        with_files, self._may_have_written = self._may_have_written, False
        return bool(self._state.has_changed(with_files))

    def _turn_to(self, owner: "str | None") -> None:
        codes = self._calls.stop() if self._calls else []
        if self._owner is not None:
            for code in codes:
                if self._path(code.co_filename) and code.co_name != "<module>":
                    self._reach(self._paths[code.co_filename], code.co_firstlineno)
            earlier, self._child_times = self._child_times, os.times()[2:4]
            has_waited = earlier != self._child_times and not self._was_a_plugins
            if has_waited or self._has_children():
                self._opaque.add(self._owner)
            self._was_a_plugins = False
        self._owner = owner
        if self._calls and owner is not None:
            self._calls.start()

    def _has_children(self) -> bool:
        if not hasattr(os, "waitid"):  # as on macOS before Python 3.13
            return self._has_spawned or "multiprocessing.popen_fork" in sys.modules
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True

    def _audit(self, event: str, facts: "tuple[Any, ...]") -> None:
        if event not in _EVENTS or self._owner is None:
            return
        if event in _STARTS:
            if self._owner or any(self._path(frame.f_code.co_filename) for frame in _stack()):
                self._has_spawned = True
                self._opaque.add(self._owner)
            else:
                self._was_a_plugins = True
        elif event.startswith("sys."):  # which can replace our profiler, or hide from it
            is_rival = event == "sys.setprofile" or self._path(_caller()[1])
            if is_rival and not _state.is_in_runner(_caller()[0]):
                self._opaque.add(self._owner)
        elif isinstance(facts[0], (str, bytes, os.PathLike)):
            name = os.fsdecode(facts[0])
            if event in _WRITES or facts[2] & (os.O_WRONLY | os.O_RDWR):
                self._may_have_written |= not _state.is_litter(name)
            elif not (_state.is_litter(name) or _state.is_in_runner(_caller()[0])):
                self._paths.pop(name, None)  # it may be relative to another folder by now
                self._reach(self._path(name), 0)

    def _reach(self, path: "str | None", line: int) -> None:
        if path and self._owner is not None:
            bit = self._places.setdefault((path, line), len(self._places))
            self._reached[self._owner] |= 1 << bit

    def _path(self, name: str) -> "str | None":
        if name not in self._paths:
            try:
                real = "" if name.startswith("<") else os.path.realpath(name)
            except (OSError, ValueError):
                real = ""
            self._paths[name] = real[len(self._tree) :] if real.startswith(self._tree) else None
        return self._paths[name]


def _may_hold_state(fixturedef: Any) -> bool:
    """Whether tests could pass things on through it unseen, as in a database or a folder.

    Many plugins give every test a fixture that lasts the session and has no value of its own.
    """
    value = (getattr(fixturedef, "cached_result", None) or [None])[0]
    has_value = value is not None and not _state.is_runners(value)
    has_folder = not {"tmp_path_factory", "tmpdir_factory"}.isdisjoint(fixturedef.argnames)
    return has_value or has_folder or fixturedef.scope != "session"


def _stack() -> "Iterator[Any]":
    """The frames that led to an audit event, innermost first."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "_audit":
        frame = frame.f_back
    while frame and frame.f_back:
        frame = frame.f_back
        yield frame


def _caller() -> "tuple[str, str]":
    """The module and the file of the code that caused an event, past any standard helpers."""
    for frame in _stack():
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if not _state.is_standard(file):
            return module, file
        if frame.f_code.co_name == "get_code":  # an import, whose functions we see run
            break
    return "_skillbench", ""  # or a new thread, taking up our profiler
