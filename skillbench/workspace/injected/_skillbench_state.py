"""Notices when a test leaves something behind that a later test could meet. PYTEST_DONT_REWRITE"""

import contextvars
import gc
import locale
import os
import sys
import threading
from operator import is_
from types import CodeType, ModuleType
from typing import Any

MAX_OBJECTS = 200_000  # watched at once
MAX_VISITS = 2_000_000  # in all, since each change means finding the objects again

# What Python notes in a module or a class for its own use.
_BOOKKEEPING = {"__builtins__", "__loader__", "__spec__", "__warningregistry__", "__slotnames__"}
_BOOKKEEPING |= {"__annotations__", "_abc_impl"}
_LITTER = ("pytest-of-", "__pycache__", ".pytest_cache", ".hypothesis", ".coverage")
_LEAVES = {str, bytes, int, float, bool, type(None), CodeType}
_STDLIB = os.path.dirname(os.__file__) + os.sep


def is_standard(path: str) -> bool:
    return path.startswith("<frozen ") or (path.startswith(_STDLIB) and "-packages" not in path)


def is_litter(path: str) -> bool:
    """Whether it is a tool's cache, or in a folder that pytest gives to just one test."""
    return any(part.startswith(_LITTER) for part in path.split(os.sep))


class State:
    """All that the project's modules and shared fixtures hold, the process's settings, and files.

    Of a package that those modules import, it covers the data in its globals.
    """

    def __init__(self, tree: str) -> None:
        self.fixtures: dict[object, object] = {}  # the values that several tests share
        self._tree, self._visits = tree, 0
        self._folders = [tree, os.environ["HOME"], os.environ["TMPDIR"]]
        self._settings: list[Any] = []
        self._files: set[tuple[str, int]] = set()
        self._first: list[Any] = []  # the objects from which the others were found
        self._objects: list[Any] = []
        self._contents: list[list[object]] = []  # of each
        self._all_held: list[object] = []
        self._module_count = 0

    def has_changed(self, may_have_written: bool) -> bool:
        """Since the last call. It is true from then on if there is too much to watch."""
        if self._visits >= MAX_VISITS:
            return True
        before = self._settings, self._files
        try:
            self._settings = _settings()
            if may_have_written:
                self._files = self._list_files()
            return self._have_objects_changed() or before != (self._settings, self._files)
        except Exception:  # as when a test deletes the folder that it is in
            self._visits += MAX_VISITS
            return True

    def _have_objects_changed(self) -> bool:
        if len(sys.modules) != self._module_count or not _same(self._held(), self._all_held):
            is_same = _same(self._roots()[0], self._first) and all(
                map(_same, map(_contents, self._objects), self._contents)
            )
            if not is_same:
                self._find_objects()
                return True
            self._module_count, self._all_held = len(sys.modules), self._held()
        return False

    def _held(self) -> "list[object]":
        """A quick look at every object at once, which bookkeeping can upset."""
        return gc.get_referents(*self._objects) + self._loose()

    def _loose(self) -> "list[object]":
        return [*self.fixtures.values(), *contextvars.copy_context().values()]

    def _roots(self) -> "tuple[list[Any], list[Any]]":
        """The objects to search from, and the globals of the standard modules that they import."""
        own = [names for names in _namespaces() if _file(names).startswith(self._tree)]
        modules = (x for names in own for x in list(names.values()) if type(x) is ModuleType)
        imported = list({id(module): vars(module) for module in modules}.values())
        standard = [names for names in imported if is_standard(_file(names) or _STDLIB)]
        others = [names for names in imported if not is_standard(_file(names) or _STDLIB)]
        return [*own, *others, *self._loose()], standard

    def _find_objects(self) -> None:
        self._first, standard = self._roots()
        modules = {root.get("__name__") for root in self._first if type(root) is dict}
        seen = {id(sys.modules), *map(id, _namespaces())}
        self._objects, self._contents = list(self._first), []
        for each in self._objects:  # which grows meanwhile
            self._contents.append(_contents(each))
            for inner in self._contents[-1]:
                if type(inner) not in _LEAVES and id(inner) not in seen:
                    seen.add(id(inner))
                    if _is_watched(inner, modules):
                        self._objects.append(inner)
            if len(self._objects) > MAX_OBJECTS:
                self._visits = MAX_VISITS
                break
        self._objects += standard
        self._contents += map(_contents, standard)
        self._visits += len(self._objects)
        self._module_count, self._all_held = len(sys.modules), self._held()

    def _list_files(self) -> "set[tuple[str, int]]":
        found = set()
        for top in self._folders:
            for folder, folders, files in os.walk(top):
                folders[:] = [name for name in folders if not name.startswith(_LITTER)]
                found.add((folder, 0))
                paths = [os.path.join(folder, x) for x in files if not x.startswith(_LITTER)]
                found.update((path, os.lstat(path).st_mtime_ns) for path in paths)
        return found


def _namespaces() -> "list[dict[str, Any]]":
    """Every module's globals, read in a way that doesn't wake a lazy module."""
    modules = [x for x in list(sys.modules.values()) if issubclass(type(x), ModuleType)]
    return [object.__getattribute__(module, "__dict__") for module in modules]


def _file(names: "dict[str, Any]") -> str:
    return str(names.get("__file__") or "")


def _is_watched(value: object, modules: "set[object]") -> bool:
    if issubclass(type(value), type):
        return vars(value).get("__module__") in modules
    home = str(vars(type(value)).get("__module__"))
    is_pytests = home.startswith(("_pytest.", "pluggy.")) and not home.startswith("_pytest.mark")
    return not (is_pytests or issubclass(type(value), ModuleType))


def _contents(value: Any) -> "list[object]":
    if type(value) is not dict:
        return gc.get_referents(value)
    items = [x for x in list(value.items()) if type(x[0]) is not str or x[0] not in _BOOKKEEPING]
    return [part for item in items for part in item]


def _same(first: "list[object]", second: "list[object]") -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


def _settings() -> "list[Any]":
    """What the standard library keeps for the whole process."""
    found = [dict(os.environ), os.getcwd(), list(sys.path), sys.getrecursionlimit(), gc.isenabled()]
    found += [locale.setlocale(locale.LC_ALL), threading.active_count()]
    if "logging" in sys.modules:
        root = sys.modules["logging"].root
        found += [root.level, root.manager.disable, len(root.handlers)]
    if "decimal" in sys.modules:
        context = sys.modules["decimal"].getcontext()
        found += [context.prec, context.rounding, dict(context.traps)]
    return found
