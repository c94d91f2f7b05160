"""Notices when a test leaves something behind that a later test could meet. PYTEST_DONT_REWRITE"""

import contextvars
import gc
import io
import locale
import os
import pickle
import signal
import sys
import threading
import time
import weakref
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import chain
from operator import is_
from types import BuiltinFunctionType, CodeType, GeneratorType, GetSetDescriptorType, ModuleType
from typing import Any

MAX_OBJECTS = 200_000  # watched at once
MAX_WORK = 100_000_000  # references compared in a run, which takes about ten seconds
SLOW_WORK = 200  # what an object costs when Python code examines it, in the same unit
BATCH = 100  # objects that are compared in one step

# What Python notes in a module or a class for its own use.
_BOOKKEEPING = {"__builtins__", "__loader__", "__spec__", "__warningregistry__", "__slotnames__"}
_BOOKKEEPING |= {"__annotations__", "_abc_impl"}
# What pytest notes in `sys` when a test fails.
_LAST_ERROR = {"last_exc", "last_type", "last_value", "last_traceback"}
_LITTER = ("pytest-of-", "__pycache__", ".pytest_cache", ".hypothesis", ".coverage")
_LEAVES = {str, bytes, int, float, bool, type(None), CodeType}
_IMMUTABLE = {tuple, frozenset, BuiltinFunctionType, GetSetDescriptorType, weakref.ref}
# Modules whose compiled types never change, or hold only what the garbage collector lists.
_PLAIN_MODULES = {"builtins", "collections", "functools", "operator", "re", "types", "typing"}
_PLAIN_MODULES |= {"weakref", "_contextvars", "_thread", "_struct", "_json", "datetime", "decimal"}
_RUNNER = ("pytest.", "_pytest.", "_skillbench", "pluggy.", "py.")
_GETTERS = ("random", "getstate"), ("socket", "getdefaulttimeout"), ("csv", "field_size_limit")
_SIGNALS = signal.valid_signals()
_HEAP_TYPE, _SEALED_TYPE = 1 << 9, 1 << 8 | 1 << 7  # bits of a type's `__flags__`
_SEPARATOR = (object(),)
_BUILTINS = vars(sys.modules["builtins"])
_STDLIB = os.path.dirname(os.__file__) + os.sep


def is_standard(path: str) -> bool:
    return path.startswith("<frozen ") or (path.startswith(_STDLIB) and "-packages" not in path)


def is_litter(path: str) -> bool:
    """Whether it is a tool's cache, or in a folder that pytest gives to just one test."""
    return any(part.startswith(_LITTER) for part in path.split(os.sep))


def is_in_runner(module: object) -> bool:
    return f"{module}.".startswith(_RUNNER)


def is_runners(value: object) -> bool:
    return is_in_runner(vars(type(value)).get("__module__"))


class _Batch:
    """Some objects, and what each held at the last look."""

    def __init__(self, objects: "list[Any]") -> None:
        self._objects, self._contents = objects, list(map(_contents, objects))
        # Without the separator, an item that moves to the next object would go unnoticed.
        self._separated = [part for each in objects for part in (each, _SEPARATOR)]
        self._dicts = [each for each in objects if issubclass(type(each), dict)]
        self.held = self._glance()

    def changed(self) -> "list[Any]":
        """The objects that hold something else than at the last look."""
        earlier, self.held = self.held, self._glance()
        if _same(earlier, self.held):
            return []
        earlier_contents, self._contents = self._contents, list(map(_contents, self._objects))
        sames = map(_same, earlier_contents, self._contents)
        return [each for each, is_same in zip(self._objects, sames) if not is_same]  # noqa: B905

    def _glance(self) -> "list[object]":
        """All that they hold, bookkeeping included. It is quick, since no Python code loops."""
        held = gc.get_referents(*self._separated)
        held += chain.from_iterable(map(dict.keys, self._dicts))  # which it omits if they are text
        return held


class State:
    """All that the project and the packages beside it hold, the process's settings, and files."""

    def __init__(self, tree: str) -> None:
        self._tree, self._work = tree, 0
        self._folders = [tree, os.environ["HOME"], os.environ["TMPDIR"]]
        self._settings: list[Any] = []
        self._files: set[tuple[str, int]] = set()
        self._outermost: list[object] = []  # the modules, and the values of context variables
        self._roots: list[Any] = []  # the objects from which the others were found
        self._standard = _Batch([])  # modules' globals that are watched, but not searched
        self._batches: list[_Batch] = []
        self._watched = 0  # how many objects are in them
        self._compiled: list[object] = []  # such as arrays, whose contents only a pickle shows
        self._pickles: list[bytes] = []
        self._seen: dict[int, object] = {}  # by id, with the objects where the search ends

    def has_changed(self, may_have_written: bool) -> bool:
        """Since the last call. It stays true once something turns up that can't be watched."""
        if self._work >= MAX_WORK:
            return True
        before = self._settings, self._files, self._pickles
        try:
            self._settings = _settings()
            if may_have_written:
                self._files = self._list_files()
            has_changed = self._have_objects_changed()
            self._pickles = list(map(_pickled, self._compiled))
            self._work += sum(SLOW_WORK + len(each) // 100 for each in self._pickles)
            return has_changed or before != (self._settings, self._files, self._pickles)
        except Exception:  # as for a C library, a deleted folder or an object that has no pickle
            self._work = MAX_WORK
            return True

    def _have_objects_changed(self) -> bool:
        changed = [each for batch in self._batches for each in batch.changed()]
        has_changed = bool(self._standard.changed() or changed)
        self._work += sum(len(batch.held) for batch in self._batches) + SLOW_WORK * len(changed)
        earlier, self._outermost = self._outermost, [*sys.modules.values(), *_in_context()]
        if has_changed or not _same(earlier, self._outermost):
            if any(map(_is_c_library, _namespaces())):
                raise NotImplementedError
            roots, standard = self._find_roots()
            self._standard = _Batch(standard)
            if not _same(roots, self._roots):
                self._start_from(roots)
                return True
            self._seen.update((id(names), names) for names in _namespaces())
            self._watch(self._found_from(changed))
        return has_changed

    def _start_from(self, roots: "list[Any]") -> None:
        self._roots, self._batches, self._compiled, self._watched = roots, [], [], 0
        self._seen = {id(each): each for each in [sys.modules, *_namespaces(), *roots]}
        self._watch(roots + self._found_from(roots))

    def _watch(self, objects: "list[Any]") -> None:
        self._compiled += (x for x in objects if _hides_data(type(x)) and not _is_code(x))
        objects = [each for each in objects if type(each) not in _IMMUTABLE]
        self._batches += (_Batch(objects[at : at + BATCH]) for at in range(0, len(objects), BATCH))
        self._watched += len(objects)

    def _find_roots(self) -> "tuple[list[Any], list[Any]]":
        """Where the search starts, and the globals of the project's standard imports."""
        own = [names for names in _namespaces() if _file(names).startswith(self._tree)]
        modules = (x for names in own for x in list(names.values()) if type(x) is ModuleType)
        imported = {id(module): vars(module) for module in modules}.values()
        standard = [names for names in imported if is_standard(_file(names) or _STDLIB)]
        installed = [
            names
            for names in _namespaces()
            if not (is_standard(_file(names) or _STDLIB) or _file(names).startswith(self._tree))
            and not (is_in_runner(names.get("__name__")) or names.get("__name__") == "__main__")
        ]
        return [*own, *installed, *_in_context()], standard

    def _found_from(self, starts: "list[Any]") -> "list[Any]":
        """All the objects that these lead to, and that were not seen before."""
        modules = {root.get("__name__") for root in self._roots if type(root) is dict}
        found = list(starts)
        for each in found:  # which grows meanwhile
            for inner in _contents(each):
                if type(inner) not in _LEAVES and id(inner) not in self._seen:
                    self._seen[id(inner)] = inner
                    if _is_watched(inner, modules):
                        found.append(inner)
            if self._watched + len(found) > MAX_OBJECTS:
                raise OverflowError
        self._work += SLOW_WORK * len(found)
        return found[len(starts) :]

    def _list_files(self) -> "set[tuple[str, int]]":
        found = set()
        for top in self._folders:
            for folder, folders, files in os.walk(top):
                folders[:] = [name for name in folders if not name.startswith(_LITTER)]
                found.add((folder, 0))
                paths = [os.path.join(folder, x) for x in files if not x.startswith(_LITTER)]
                found.update((path, os.lstat(path).st_mtime_ns) for path in paths)
        self._work += SLOW_WORK * len(found)
        return found


def _namespaces() -> "list[dict[str, Any]]":
    """Every module's globals, read in a way that doesn't wake a lazy module."""
    modules = [x for x in list(sys.modules.values()) if issubclass(type(x), ModuleType)]
    return [object.__getattribute__(module, "__dict__") for module in modules]


def _in_context() -> "list[object]":
    """The values of context variables. `_settings` covers the one that `decimal` makes itself."""
    values = contextvars.copy_context().values()
    return [value for value in values if type(value).__module__ != "decimal"]


def _file(names: "dict[str, Any]") -> str:
    return str(names.get("__file__") or "")


def _is_c_library(names: "dict[str, Any]") -> bool:
    """Whether the module may keep state in C variables. coverage.py's tracer affects no test."""
    name, file = names.get("__name__"), _file(names)
    is_extension = file.endswith(tuple(EXTENSION_SUFFIXES)) and not is_standard(file)
    return name == "ctypes" or (is_extension and name != "coverage.tracer")


def _is_watched(value: object, modules: "set[object]") -> bool:
    if issubclass(type(value), type):
        return vars(value).get("__module__") in modules
    return not (is_runners(value) or issubclass(type(value), ModuleType))


def _hides_data(kind: Any) -> bool:
    """Whether compiled code keeps data in its objects that the garbage collector doesn't list."""
    base = next(filter(_is_compiled, kind.__mro__))
    if base.__module__ == "_io":  # the others stand for files, which are watched apart
        return base in (io.BytesIO, io.StringIO)
    return base is bytearray or hasattr(base, "__next__") or base.__module__ not in _PLAIN_MODULES


def _is_code(value: object) -> bool:
    """As a compiled function or parser is. An SQLite connection can be called too, but closes."""
    return callable(value) and not hasattr(type(value), "close")


def _is_compiled(kind: Any) -> bool:
    is_sealed = kind.__flags__ & (_HEAP_TYPE | _SEALED_TYPE) != _HEAP_TYPE
    return is_sealed or type(vars(kind).get("__new__")) is BuiltinFunctionType


def _pickled(value: Any) -> bytes:
    if isinstance(value, GeneratorType):
        value = value.gi_frame and value.gi_frame.f_lasti
    return b"" if isinstance(value, io.IOBase) and value.closed else pickle.dumps(value)


def _contents(value: Any) -> "list[object]":
    if type(value) is not dict:
        keys = dict.keys(value) if issubclass(type(value), dict) else ()
        return [*gc.get_referents(value), *keys]
    items = [x for x in list(value.items()) if type(x[0]) is not str or x[0] not in _BOOKKEEPING]
    if value is _BUILTINS:  # where a doctest leaves its last result
        items = [x for x in items if x[0] != "_" or callable(x[1])]
    elif value is vars(sys):
        items = [x for x in items if x[0] not in _LAST_ERROR]
    return [part for item in items for part in item]


def _same(first: "list[object]", second: "list[object]") -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


def _settings() -> "list[Any]":
    """What the standard library keeps for the whole process."""
    found = [dict(os.environ), os.getcwd(), list(sys.path), sys.getrecursionlimit(), gc.isenabled()]
    found += [locale.setlocale(locale.LC_ALL), threading.active_count(), time.tzname, _umask()]
    found += [sys.getswitchinterval(), list(map(signal.getsignal, _SIGNALS))]
    found += (
        getattr(sys.modules[name], getter)() for name, getter in _GETTERS if name in sys.modules
    )
    if "logging" in sys.modules:
        root = sys.modules["logging"].root
        found += [root.level, root.manager.disable, len(root.handlers)]
    if "decimal" in sys.modules:
        context = sys.modules["decimal"].getcontext()
        found += [context.prec, context.rounding, dict(context.traps)]
    return found


def _umask() -> int:
    mask = os.umask(0o077)  # it can't be read without being set
    os.umask(mask)
    return mask
